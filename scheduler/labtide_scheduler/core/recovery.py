"""Commands for when the lab's own software has failed: a campaign that crashes the planner, and a restored backup."""

from collections.abc import Sequence

from labtide_campaign.errors import InvalidInput
from labtide_campaign.experiments import Experiment, Origin, State
from labtide_campaign.views import Status
from labtide_scheduler.core import events as ev
from labtide_scheduler.core import records
from labtide_scheduler.core.campaign_state import MEASURED, CampaignState
from labtide_scheduler.core.lab import Lab

_WITHOUT_RESULT = (State.PROPOSED, State.WAITING, State.UNKNOWN, State.FAULTED, State.CANCELLED)


def set_aside(lab: Lab, name: str, reason: str, now: float) -> list[ev.Event]:
    """Pauses a campaign, as one that needs an operator. Resuming it tries again."""
    if lab.campaign(name).status is not Status.RUNNING:
        return []
    return [ev.StatusSet(at=now, campaign=name, status=Status.PAUSED, reason=reason)]


def restored(lab: Lab, now: float) -> list[ev.Event]:
    """The lab has lived on since the backup, so even what was only proposed then may have been run."""
    events: list[ev.Event] = [ev.Restored(at=now)]
    for state in lab.campaigns.values():
        events += set_aside(lab, state.name, "restored from a backup; settle what is unknown, then resume it", now)
        events += [
            ev.Moved(at=now, experiment=id, state=State.UNKNOWN, detail="it was unfinished in the restored backup")
            for id in (*state.running, *state.waiting, *state.proposed)
        ]
    return events


def adopt(lab: Lab, campaign: str, step: int, outcomes: Sequence[ev.Outcome], now: float) -> list[ev.Event]:
    """A restored lab takes the final results of a run that began after the backup. `step` is counted from 1."""
    if not lab.restored or (state := lab.campaigns.get(campaign)) is None:
        return []
    events: list[ev.Event] = []
    for outcome in {outcome.experiment: outcome for outcome in outcomes}.values():
        experiment = lab.experiments.get(outcome.experiment) or _recovered(state, outcome)
        if experiment is None or experiment.campaign != campaign or experiment.state not in _WITHOUT_RESULT:
            continue
        moved = records.judge(lab, experiment, outcome, now, last=True)
        assert isinstance(moved, ev.Moved)
        if moved.state is State.INFEASIBLE or (moved.state in MEASURED and max(step, 1) == len(state.campaign.steps)):
            new = [] if experiment.id in lab.experiments else [experiment]
            events += [ev.Queued(at=now, campaign=campaign, experiments=new)] if new else []
            events.append(moved)
    return events


def _recovered(state: CampaignState, outcome: ev.Outcome) -> Experiment | None:
    id = outcome.experiment
    try:
        parameters = state.campaign.space.read(outcome.parameters)
    except InvalidInput:
        return None
    if not (id.isalnum() and id.isupper() and len(id) <= 20):
        return None
    is_control = any(parameters == conditions for conditions, _ in state.campaign.references)
    origin = Origin.CONTROL if is_control else Origin.RECOVERED
    return Experiment(id=id, parameters=parameters, origin=origin, campaign=state.name)
