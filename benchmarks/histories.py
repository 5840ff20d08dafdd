"""Long journals, made quickly: the real core, with random points in the planner's place."""

from contextlib import closing

from labtide_scheduler.core import campaigns
from labtide_scheduler.core import events as ev
from labtide_scheduler.journal import open_journal
from tests.support.campaigns import scheduled
from tests.support.world import World


class _World(World):
    def decide(self, state, replaces=()):
        decision, plan = super().decide(state, replaces)
        plan.conditions = [{name: self.rng.random() for name in state.campaign.parameters}]
        plan.hyperparameters = [[self.rng.random() for _ in range(9)]]
        return decision, plan


def write_history(home, store, experiments, each=100):
    """Finished campaigns of six parameters, with an entry for every command, as in a lab that is never busy."""
    world, parameters = _World(), {f"x{n}": {"range": [0, 1]} for n in range(1, 7)}
    for number in range(experiments // each):
        world.do(campaigns.submit, scheduled(f"old-{number}", parameters=parameters, budget=each), rng=True)
        for _ in range(each):
            world.finish(results={"result": world.rng.random()})
    home.folder()
    with closing(open_journal(home, store)) as journal:
        journal.lead()
        journal.replace([ev.encode([ev.Opened(at=0, format=ev.FORMAT)]), *world.journal])
