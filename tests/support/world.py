"""The pure core, with a clock that moves only when told to, and random points in place of a planner."""

import random

from labtide_campaign.equipment import Equipment
from labtide_campaign.experiments import Origin
from labtide_scheduler.core import campaigns, decisions, runs, views
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.step import advance
from labtide_scheduler.core.work_queue import WorkQueue
from labtide_workers.planning.requests import Plan


def plan_of(points):
    return Plan(points, [Origin.MODEL] * len(points), [{}] * len(points))


class World:
    """It begins with one instrument, called bench."""

    def __init__(self, *submitted, slots=1):
        self.journal, self.now, self.rng, self.due = [], 0.0, random.Random(0), {}
        self.restart()
        for campaign in submitted:
            self.do(campaigns.submit, campaign, rng=True)
        self.register(slots=slots)

    def do(self, command, *arguments, rng=False):
        events = command(self.lab, *arguments, self.now, *[self.rng] * rng)
        recorded, touched = advance(self.lab, events, self.now)
        self.journal.append(ev.encode(recorded))
        self.queue.refresh(touched)
        self.due |= dict.fromkeys(touched)
        return events

    def restart(self):
        self.lab = Lab(event for entry in self.journal for event in ev.decode(entry, "journal"))
        self.queue, self.due = WorkQueue(self.lab, self.rng), dict.fromkeys(self.lab.campaigns.values())

    def register(self, name="bench", accounted=(), kind="bench", **keys):
        self.queue.revoke(lambda grant: grant.instrument == name)
        self.do(runs.register, Equipment(name, kind, **keys), f"c{len(self.journal)}", accounted)
        return name

    def connection(self, name="bench"):
        return self.lab.instruments[name].connection

    def decide(self, state, replaces=()):
        count = decisions.wanted(state, self.now) + len(replaces)
        decision = decisions.decide(state, count, replaces)
        axes = state.campaign.space.axes
        points = [
            {name: self.rng.uniform(axis.low, axis.high) for name, axis in axes.items()}
            for _ in range(decision.request.count)
        ]
        return decision, plan_of(points)

    def plan(self):
        while self.due:
            due, self.due = self.due, {}
            for state in due:
                if decisions.wanted(state, self.now):
                    self.do(decisions.commit, *self.decide(state), rng=True)

    def grant(self, name="bench"):
        self.plan()
        return self.queue.grant(self.lab.instruments[name], self.now)

    def begin(self, grant):
        if grant.run in self.queue.grants:
            self.queue.take(grant.run)
        try:
            self.do(runs.start, grant.connection, grant.run, grant)
        finally:
            self.queue.refresh([self.lab.campaigns[grant.job.state.name]])
        return grant.run, self.lab.experiments[grant.job.experiments[0].id]

    def start(self, name="bench"):
        """The run and its first experiment, or None if the instrument gets nothing."""
        return (grant := self.grant(name)) and self.begin(grant)

    def report(self, run, **outcome):
        outcomes = [
            ev.Outcome(experiment=id, **outcome or {"results": {"result": 1.0}})
            for id in self.lab.runs[run].experiments
        ]
        return self.do(runs.report, run, outcomes)

    def finish(self, name="bench", **outcome):
        """Starts the instrument's next run, reports it, and returns its first experiment."""
        run, experiment = self.start(name)
        self.report(run, **outcome)
        return experiment

    def view(self, name="bowl"):
        return views.campaign_view(self.lab, self.lab.campaigns[name], views.Live(self.now))

    def instrument(self, name="bench"):
        return views.instrument_view(self.lab, self.lab.instruments[name], views.Live(self.now))

    def simulate(self, seconds, until):
        """Every instrument works whenever it can, for `seconds(run)` at a time. Returns the runs, as they ended."""
        ends, done = {}, []
        while self.now < until:
            while started := next(filter(None, map(self.start, list(self.lab.instruments))), None):
                ends[started[0]] = self.now + seconds(self.lab.runs[started[0]])
            if not ends:
                break
            self.now = ends.pop(run := min(ends, key=ends.get))
            self.report(run)
            done.append(self.lab.runs[run])
        return done

    def campaign_of(self, run):
        return self.lab.experiments[run.experiments[0]].campaign
