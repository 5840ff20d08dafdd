"""Drives the core through any order of commands, timeouts and restarts, beside a ledger of what the hardware did."""

import contextlib
from collections import Counter

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from labtide import LabtideError
from labtide_campaign.experiments import State
from labtide_campaign.sheets import EXPERIMENT
from labtide_campaign.worksheet import OUTCOME, RUN
from labtide_scheduler.core import (
    campaigns,
    decisions,
    operating,
    proposals,
    quality,
    recovery,
    runs,
    views,
    worksheets,
)
from labtide_scheduler.core import events as ev
from tests.support.campaigns import scheduled
from tests.support.world import World

CONTROLS = [{"parameters": {"x": 0.5, "y": 0.5}, "expect": {"result": [0, 5]}, "every": 2}]
SECURED = {"kind": "bench", "secure_next": True}
CAMPAIGNS = [
    scheduled(name, **{"budget": 7, "instrument": None if "workflow" in keys else "bench"} | keys)
    for name, keys in {
        "single": {"max_running": 2, "owner": "a"},
        "plates": {"plate_size": 3, "priority": 1},
        "limited": {"workflow": ["bench", {"kind": "hplc", "max_waiting": 1}], "max_running": 3},
        "plate steps": {"workflow": ["bench", "hplc"], "plate_size": 2},
        "inline": {"workflow": [SECURED, "hplc"], "controls": CONTROLS},
        "inline plates": {"workflow": [SECURED, "hplc"], "plate_size": 2},
        "reversed": {"workflow": [{"kind": "hplc", "secure_next": True}, SECURED, "bench"]},
        "checked": {"controls": CONTROLS, "approval": "required", "max_running": 2},
        "by hand": {"workflow": ["person", "hplc"], "max_running": 2},
    }.items()
]
INSTRUMENTS = {"bench": {"slots": 2}, "spare": {}, "hplc": {"kind": "hplc"}}
OUTCOMES = [
    *[{"results": {"result": 1.0}}] * 5,
    {"results": {"result": 9.0}},
    {"state": State.INFEASIBLE},
    {"state": State.FAULTED, "retry": True},
    {"state": State.FAULTED, "retry": True},
    {"state": State.FAULTED},
    {"notes": {"result": "nan"}},
]

instruments, positions = st.sampled_from(list(INSTRUMENTS)), st.integers(0, 7)


def pick(items, position):
    items = list(items)
    return items[-1 - position % len(items)] if items else None


class AnyOrder(RuleBasedStateMachine):
    world = None

    @initialize(chosen=st.lists(st.sampled_from(CAMPAIGNS), min_size=1, max_size=3, unique_by=id))
    def open(self, chosen):
        self.world = World(*chosen)
        for name, keys in INSTRUMENTS.items():
            self.world.register(name, **keys)
        self.grants, self.plans, self.reports = [], [], []
        self.physical = []
        """Runs that the hardware has begun, and hasn't reported."""
        self.doses, self.leave = Counter(), Counter()
        """By experiment and step: how often it was done, and how often a driver or an operator allowed a repeat."""
        self.measured = {}

    @property
    def lab(self):
        return self.world.lab

    def attempt(self, command, *arguments, **options):
        with contextlib.suppress(LabtideError):
            return self.world.do(command, *arguments, **options)

    def experiment(self, position, *states):
        return pick((e for e in self.lab.experiments.values() if e.state in states), position)

    def begin(self, grant):
        resent = grant.run in self.lab.runs
        with contextlib.suppress(LabtideError):
            self.world.begin(grant)
            if not resent:
                self.begun(self.lab.runs[grant.run])

    def begun(self, run):
        self.physical.append(run.id)
        instrument = self.lab.instruments[run.instrument]
        assert not instrument.held or instrument.draining
        for experiment in map(self.lab.experiments.get, run.experiments):
            state = self.lab.state_of(experiment)
            self.doses[experiment.id, run.step] += 1
            assert self.doses[experiment.id, run.step] <= 1 + self.leave[experiment.id, run.step]
            assert experiment.approved or state.campaign.approval == "none"
            assert state.status != "cancelled"
            if state.campaign.steps[run.step].secure_next:
                assert run.step + 1 in self.lab.bookings[experiment.id]
            if run.step == 0:
                assert state.status == "running"
                assert state.spent <= state.campaign.budget
                assert state.under_way <= state.campaign.in_flight

    def deliver(self, id, outcomes):
        run = self.lab.runs[id]
        self.physical.remove(id)
        outcomes = [ev.Outcome(experiment=e, **keys) for e, keys in zip(run.experiments, outcomes, strict=False)]
        current = {experiment.id for experiment in runs.members(self.lab, run)}
        events = self.world.do(runs.report, id, outcomes)
        self.reports.append((id, outcomes))
        for outcome in outcomes:
            self.leave[outcome.experiment, run.step] += outcome.retry
            last = run.step == len(self.lab.campaigns[self.world.campaign_of(run)].campaign.steps) - 1
            if outcome.results and last and outcome.experiment in current:
                self.measured[outcome.experiment] = outcome.results["result"]
            elif outcome.results and outcome.experiment not in current:
                assert outcome in events[-1].outcomes

    @rule(name=instruments)
    def claim(self, name):
        self.grants += filter(None, [self.world.grant(name)])

    @rule(position=positions)
    def start_or_send_a_start_again(self, position):
        if grant := pick(self.grants, position):
            self.begin(grant)

    @rule(meanwhile=st.sampled_from(["start", "work", "pause", "change", "hold", "restart"]), position=positions)
    def start_late(self, meanwhile, position):
        late = list(filter(None, map(self.world.grant, INSTRUMENTS)))
        self.let_time_pass_and_grants_lapse(100)
        {
            "start": self.start_everything,
            "work": lambda: self.work_well(2),
            "hold": lambda: self.steer_an_instrument(pick(INSTRUMENTS, position), "hold"),
            "restart": self.restart,
        }.get(meanwhile, lambda: self.steer_a_campaign(position, meanwhile))()
        for grant in late:
            self.begin(grant)

    @rule()
    def start_everything(self):
        for name in INSTRUMENTS:
            if grant := self.world.grant(name):
                self.begin(grant)
        while "by hand" in self.lab.campaigns and (events := self.world.do(worksheets.hand_out, "by hand", rng=True)):
            self.begun(self.lab.runs[events[-1].run])

    @rule(position=positions, outcomes=st.lists(st.sampled_from(OUTCOMES), min_size=3, max_size=3))
    def report(self, position, outcomes):
        if run := pick(self.physical, position):
            self.deliver(run, outcomes)

    @rule(rounds=st.integers(1, 3))
    def work_well(self, rounds):
        for _ in range(rounds):
            for run in list(self.physical):
                self.deliver(run, OUTCOMES[:3])
            self.start_everything()

    @rule(position=positions)
    def send_a_report_again(self, position):
        if report := pick(self.reports, position):
            assert self.world.do(runs.report, *report) == []

    @rule(position=positions)
    def hand_in(self, position):
        if run := pick((id for id in self.physical if not self.lab.runs[id].connection), position):
            self.physical.remove(run)
            row = {EXPERIMENT: self.lab.runs[run].experiments[0], RUN: run, OUTCOME: "done"}
            assert self.world.do(lambda lab, now: worksheets.hand_in(lab, "by hand", [row], False, now)[0])
            assert not self.world.do(lambda lab, now: worksheets.hand_in(lab, "by hand", [row], False, now)[0])

    @rule(seconds=st.sampled_from([1, 100, 10_000]))
    def let_time_pass_and_grants_lapse(self, seconds):
        self.world.now += seconds
        self.world.queue.revoke(lambda grant: seconds > 1)

    @rule(name=instruments, heard=st.booleans())
    def lose_or_regain_contact(self, name, heard):
        for run in list(self.lab.instruments[name].runs.values()):
            self.world.do(runs.regain, run) if heard else self.world.do(runs.lose, run, "silent")

    @rule(name=instruments, remembers=st.booleans())
    def connect_again(self, name, remembers):
        self.world.register(name, self.physical if remembers else (), **INSTRUMENTS[name])

    @rule()
    def restart(self):
        before = self.snapshot()
        self.world.restart()
        self.plans = []
        assert self.snapshot() == before

    @rule(position=positions)
    def restore_a_backup_of_this_moment(self, position):
        if position == 7:
            self.world.do(recovery.restored)
            self.restart()

    def snapshot(self):
        accounts = {
            (kind, rank): (share.usage, share.level)
            for kind, pool in self.lab.pools.items()
            for rank, share in pool.shares.items()
            if share.usage
        }
        booked = {id: {step: b.instrument.name for step, b in own.items()} for id, own in self.lab.bookings.items()}
        return views.lab_view(self.lab, views.Live(self.world.now)), self.lab.experiments, accounts, booked

    @rule(position=positions)
    def plan_slowly(self, position):
        if self.plans:
            self.world.do(decisions.commit, *self.plans.pop(), rng=True)
        elif replaces := decisions.outdated(state := pick(self.lab.campaigns.values(), position)):
            self.plans.append(self.world.decide(state, replaces))

    @rule(position=positions, verb=st.sampled_from(["pause", "resume", "resume", "resume", "change", "cancel"]))
    def steer_a_campaign(self, position, verb):
        campaign = pick(self.lab.campaigns.values(), position).campaign
        if verb == "change":
            self.attempt(campaigns.change, campaign.changed(seed=campaign.seed + 1), rng=True)
        elif verb != "cancel" or position == 7:
            self.attempt(getattr(campaigns, verb), campaign.name)

    @rule(name=instruments, verb=st.sampled_from(["hold", "drain", "reserve", "release", "release", "release"]))
    def steer_an_instrument(self, name, verb):
        if verb == "release":
            self.attempt(operating.release, name)
        elif verb == "reserve":
            self.attempt(operating.reserve, name, next(iter(self.lab.campaigns)), self.world.now + 1000)
        else:
            self.attempt(operating.hold, name, "service", verb == "drain")

    @rule(position=positions, state=st.sampled_from([State.COMPLETED, State.FAULTED, State.CANCELLED]))
    def settle(self, position, state):
        if lost := self.experiment(position, State.UNKNOWN):
            self.world.do(operating.settle, ev.Outcome(experiment=lost.id, state=state, results={"result": 2.0}))

    @rule(position=positions)
    def retry(self, position):
        if (stuck := self.experiment(position, State.UNKNOWN, State.FAULTED)) and self.attempt(
            operating.retry, stuck.id, ""
        ):
            self.leave[stuck.id, stuck.step] += 1

    @rule(position=positions, verb=st.sampled_from(["approve", "approve", "reject", "edit", "queue", "accept"]))
    def oversee(self, position, verb):
        if proposal := self.experiment(position, State.PROPOSED):
            name, point = proposal.campaign, {"x": position / 10, "y": 0.25}
            {
                "approve": lambda: self.attempt(proposals.approve, name, [proposal.id]),
                "reject": lambda: self.attempt(proposals.reject, name, [proposal.id], ""),
                "edit": lambda: self.attempt(proposals.edit, proposal.id, point),
                "queue": lambda: self.attempt(proposals.queue, name, [point], False, rng=True),
                "accept": lambda: self.attempt(quality.accept, name, []),
            }[verb]()

    @invariant()
    def no_slot_is_exceeded_and_no_result_is_lost(self):
        for instrument in self.lab.instruments.values():
            assert instrument.free_slots >= 0
        for id, result in self.measured.items():
            assert (self.lab.experiments[id].state, self.lab.experiments[id].results["result"]) == ("completed", result)
        assert all(view.reason for view in self.snapshot()[0].campaigns if view.status == "running")

    def teardown(self):
        """With an operator's help and working hardware, every campaign ends."""
        if self.world is None:
            return
        for _ in range(60):
            self.let_time_pass_and_grants_lapse(10_000)
            for name in list(self.lab.instruments):
                self.world.do(operating.release, name)
            for name, state in self.lab.campaigns.items():
                self.attempt(campaigns.resume, name)
                for id in [id for id, lost in state.unknown.items() if lost.run not in self.physical]:
                    self.world.do(operating.settle, ev.Outcome(experiment=id, state=State.FAULTED))
                self.world.do(proposals.approve, name, list(state.proposed))
            self.work_well(1)
            if all(view.ended for view in self.snapshot()[0].campaigns) and not self.physical:
                break
        assert [view.reason for view in self.snapshot()[0].campaigns if not view.ended] == []
        assert not self.lab.bookings
        assert not any(instrument.runs for instrument in self.lab.instruments.values())
        self.no_slot_is_exceeded_and_no_result_is_lost()
        self.restart()


TestAnyOrder = AnyOrder.TestCase
TestAnyOrder.settings = settings(
    max_examples=250,
    stateful_step_count=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
