"""Commands for when the lab's own software has failed: a campaign that crashes the planner, and a restored backup."""

from labtide_campaign.experiments import State
from labtide_campaign.views import Status
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.lab import Lab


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
            for id in (*state.running, *state.proposed)
        ]
    return events
