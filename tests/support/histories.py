"""Long journals, made quickly: the real core, with random points in the planner's place."""

import random
from contextlib import closing

from labtide_campaign.equipment import Equipment
from labtide_campaign.experiments import Origin
from labtide_scheduler.core import campaigns, decisions, runs
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.step import advance
from labtide_scheduler.journal import open_journal
from labtide_workers.planning.requests import Plan
from tests.support.campaigns import scheduled


def write_history(home, store, experiments, each=100):
    """Finished campaigns of six parameters, with an entry for every command, as in a lab that is never busy."""
    lab, rng, entries = Lab(), random.Random(0), [ev.encode([ev.Opened(at=0, format=ev.FORMAT)])]
    names, now = [f"x{n}" for n in range(1, 7)], 1e9

    def do(events):
        entries.append(ev.encode(advance(lab, events, now)[0]))

    do(runs.register(lab, Equipment(name="old", kind="bench"), "old", (), now))
    for number in range(experiments // each):
        campaign = scheduled(f"old-{number}", parameters={name: {"range": [0, 1]} for name in names}, budget=each)
        do(campaigns.submit(lab, campaign, now, rng))
        state = lab.campaign(campaign.name)
        for _ in range(each):
            point, run = {name: rng.random() for name in names}, rng.randbytes(6).hex()
            plan = Plan([point], [Origin.MODEL], [{}], hyperparameters=[[rng.random() for _ in range(9)]])
            do(decisions.commit(lab, decisions.decide(state, 1), plan, now, rng))
            (id,) = state.proposed
            do(runs.start(lab, "old", run, [id], now))
            outcome = ev.Outcome(experiment=id, results={"result": rng.random()}, parameters=point)
            do(runs.report(lab, run, [outcome], now))
    home.folder()
    with closing(open_journal(home, store)) as journal:
        journal.lead()
        journal.replace(entries)
