"""Who did what, told from the journal's events."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime

from labtide_campaign.views import Action
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.lab import Lab

MOST = 10_000


def subjects(lab: Lab, about: str) -> set[str]:
    """A campaign stands for its experiments too, and an experiment's id may be in any case."""
    own = lab.campaigns[about].experiments if about in lab.campaigns else ()
    return {about, about.upper(), *own} - {""}


def history(events: Iterable[ev.Event], about: set[str], last: int) -> list[Action]:
    """The last actions that concern any of these names or ids, or were taken by one. Without any, all of them."""
    actions: deque[Action] = deque(maxlen=min(last, MOST))
    for event in events:
        what, concerns = told(event)
        if what and (not about or event.by in about or not about.isdisjoint(concerns)):
            actions.append(Action(at=event.at, by=event.by, what=what))
    return list(actions)


def told(event: ev.Event) -> tuple[str, Sequence[str]]:
    """What happened, and to what. Nothing for the lab's bookkeeping and an LLM's work."""
    match event:
        case ev.Started(experiments=ids, instrument=name):
            return f"started {_listed(ids)} on {name}", [*ids, name]
        case ev.Moved(experiment=id):
            return _joined(f"{id} is {event.state}", _values(event.results or {}), event.detail), [id]
        case ev.Advanced(experiment=id):
            return _joined(f"{id} finished a step", _values(event.outputs)), [id]
        case ev.Planned(campaign=name) | ev.Queued(campaign=name) | ev.Imported(campaign=name) if event.experiments:
            ids = [experiment.id for experiment in event.experiments]
            return f"{type(event).__name__.lower()} {_listed(ids)} in {name}", [*ids, name]
        case ev.Approved(campaign=name, experiments=ids):
            return f"approved {_listed(ids)} in {name}", [*ids, name]
        case ev.Edited(experiment=id):
            return f"edited {id}: {_values(event.parameters)}", [id]
        case ev.Doubted(campaign=name, experiments=ids, reason=reason):
            return _joined(f"{'put in doubt' if reason else 'accepted'} {_listed(ids)}", reason), [*ids, name]
        case ev.Attached(file=file):
            return f"attached {file.name} to {file.experiment}", [file.experiment]
        case ev.Stray(outcomes=outcomes):
            told = "; ".join(_joined(f"{o.experiment} {o.state}", _values(o.results)) for o in outcomes[:8])
            return f"a report was kept aside: {told}"[:2000], [outcome.experiment for outcome in outcomes]
        case ev.Defined(campaign=name):
            return f"submitted or changed {name}", [name]
        case ev.StatusSet(campaign=name):
            return _joined(f"{name} is {event.status}", event.reason), [name]
        case ev.Advised(campaign=name):
            return f"advised {name}, as {event.adviser}", [name]
        case ev.Registered(equipment=equipment):
            return f"connected {equipment.name}", [equipment.name]
        case ev.Held(instrument=name, reason=reason):
            return _joined(f"{'drained' if event.drain else 'held' if reason else 'released'} {name}", reason), [name]
        case ev.Reserved(instrument=name, campaign=""):
            return f"ended the reservation of {name}", [name]
        case ev.Reserved(instrument=name, campaign=campaign):
            until = datetime.fromtimestamp(event.until, UTC)
            return f"reserved {name} for {campaign} until {until:%Y-%m-%d %H:%M} UTC", [name, campaign]
        case ev.Noted(campaign=""):
            return f"added knowledge from {event.notes[0].source}", []
        case ev.NotesRemoved():
            return f"removed the notes {_listed(event.notes)}", []
        case ev.TokenIssued(name=name):
            return f"issued a token for {name}, as {event.role}", [name]
        case ev.TokenRevoked(name=name):
            return f"revoked the token of {name}", [name]
        case ev.Restored():
            return "restored the lab from a backup", []
    return "", []


def _listed(ids: Sequence[str]) -> str:
    return ", ".join(ids[:8]) + (f" and {len(ids) - 8} more" if len(ids) > 8 else "")


def _values(values: Mapping[str, object]) -> str:
    return ", ".join(f"{n} {v + 0.0:.10g}" if isinstance(v, float) else f"{n} {v}" for n, v in values.items())[:500]


def _joined(*parts: str) -> str:
    return ": ".join(filter(None, parts))
