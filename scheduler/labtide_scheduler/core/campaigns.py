"""Commands on a campaign as a whole: submit, change, pause, resume, cancel and advise."""

import hashlib
import random
from collections.abc import Iterable

import msgspec

from labtide_campaign.advice import Advice
from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput, Refused
from labtide_campaign.experiments import Experiment, Origin, State
from labtide_campaign.table_keys import TABLES
from labtide_campaign.tables import rows_of
from labtide_campaign.views import Status
from labtide_scheduler.core import events as ev
from labtide_scheduler.core import imports
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.lab import Lab, parsed_campaigns


def submit(lab: Lab, campaign: Campaign, now: float, rng: random.Random) -> list[ev.Event]:
    """Submitting the same campaign again changes nothing."""
    if (state := lab.campaigns.get(campaign.name)) is None:
        return [*_define(lab, campaign, now), *_import_earlier(lab, campaign, now, rng)]
    if differing := _differences(state.campaign, campaign):
        raise Refused(
            f"a campaign named {campaign.name!r} exists, with other {', '.join(differing)}; "
            "give this one another name, or apply the change with `labtide update`"
        )
    return []


def change(lab: Lab, campaign: Campaign, now: float, rng: random.Random) -> list[ev.Event]:
    """Results stay, proposals are planned again, and a finished campaign reopens if it now has more to do."""
    state = lab.campaign(campaign.name)
    if state.status is Status.CANCELLED:
        raise Refused(f"{state.name} was cancelled")
    if not (differing := _differences(state.campaign, campaign)):
        return []
    for (key, old), new in zip(_meanings(state.campaign).items(), _meanings(campaign).values(), strict=True):
        if changed := sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name)):
            raise Refused(
                f"{state.name}: {key}.{changed[0]} can't be added, removed, or given another kind or unit, "
                "because the results so far would lose their meaning; start a new campaign and import them"
            )
    if _route(state.campaign) != _route(campaign) and (state.under_way or state.unknown):
        raise Refused(f"{state.name}: its workflow's steps can't change while samples are under way; pause it first")
    imported = _import_earlier(lab, campaign, now, rng) if "earlier" in differing else []
    dropped = [e for e in state.proposed.values() if e.origin is not Origin.OPERATOR or not allows(campaign, e)]
    return [*withdraw(state, dropped, "the campaign was changed", now), *_define(lab, campaign, now), *imported]


def pause(lab: Lab, name: str, now: float) -> list[ev.Event]:
    """Nothing new starts. Samples that are under way go on through their steps."""
    return _switch(lab.campaign(name), Status.PAUSED, now)


def resume(lab: Lab, name: str, now: float) -> list[ev.Event]:
    return _switch(lab.campaign(name), Status.RUNNING, now)


def cancel(lab: Lab, name: str, now: float) -> list[ev.Event]:
    """For good. Instruments are asked to stop, and results that still arrive are kept."""
    state = lab.campaign(name)
    if not (switched := _switch(state, Status.CANCELLED, now)):
        return []
    why = "campaign cancelled"
    stopped = [
        ev.Moved(at=now, experiment=id, state=State.CANCELLED, detail=why) for id in (*state.running, *state.waiting)
    ]
    return [*withdraw(state, state.proposed.values(), why, now), *stopped, *switched]


def advise(lab: Lab, name: str, adviser: str, advice: Advice, now: float) -> list[ev.Event]:
    """It replaces the same adviser's advice on the same region, so a confidence of 0 takes that back."""
    state = lab.campaign(name)
    document = state.campaign.checked(advice).model_dump(mode="json", exclude_none=True)
    return [ev.Advised(at=now, campaign=name, adviser=adviser, advice=document)]


def withdraw(state: CampaignState, proposals: Iterable[Experiment], why: str, now: float) -> list[ev.Event]:
    """One that waits to be tried again stays on record as faulted, and one that a person approved as cancelled."""
    events: list[ev.Event] = []
    dropped = []
    for proposal in proposals:
        if proposal.attempts:
            events.append(ev.Moved(at=now, experiment=proposal.id, state=State.FAULTED, detail=proposal.detail))
        elif proposal.approved:
            events.append(ev.Moved(at=now, experiment=proposal.id, state=State.CANCELLED, detail=why))
        else:
            dropped.append(proposal.id)
    return [*events, ev.Withdrawn(at=now, campaign=state.name, experiments=dropped)] if dropped else events


def allows(campaign: Campaign, experiment: Experiment) -> bool:
    """Whether an experiment from before a change lies in today's space."""
    return bool(campaign.space.allows(campaign.space.encode([experiment.parameters]))[0])


def _switch(state: CampaignState, status: Status, now: float) -> list[ev.Event]:
    if state.status is status:
        return []
    if state.status in (Status.FINISHED, Status.CANCELLED):
        raise Refused(f"{state.name} is {state.status}" + (f": {state.reason}" if state.reason else ""))
    return [ev.StatusSet(at=now, campaign=state.name, status=status)]


def _define(lab: Lab, campaign: Campaign, now: float) -> list[ev.Event]:
    parsed_campaigns[campaign.digest] = campaign
    document, digests = campaign.document(), {}
    events: list[ev.Event] = []
    for key in TABLES:
        if (table := document.pop(key, None)) is not None:
            digests[key] = digest = hashlib.sha256(msgspec.json.encode(table)).hexdigest()
            if digest not in lab.tables:
                events.append(ev.TableStored(at=now, digest=digest, table=table))
    return [
        *events,
        ev.Defined(at=now, campaign=campaign.name, digest=campaign.digest, document=document, tables=digests),
    ]


def _import_earlier(lab: Lab, campaign: Campaign, now: float, rng: random.Random) -> list[ev.Event]:
    if campaign.earlier is None:
        return []
    events, verdicts = imports.record(lab, campaign, imports.read(campaign, rows_of(campaign.earlier)), now, rng)
    for verdict in verdicts:
        if verdict.outcome == "refused":
            raise InvalidInput(f"{campaign.name}: earlier: result {verdict.row}: {verdict.detail}")
    return events


def _differences(old: Campaign, new: Campaign) -> list[str]:
    if old.digest == new.digest:
        return []
    before, after = old.document(), new.document()
    return [key for key in before | after if before.get(key) != after.get(key)]


def _route(campaign: Campaign) -> list[str]:
    """A campaign with one step can move to another instrument at any time."""
    return [step.kind for step in campaign.workflow] if len(campaign.workflow) > 1 else []


def _meanings(campaign: Campaign) -> dict[str, dict[str, object]]:
    return {
        "parameters": {
            name: (parameter.choices is None, parameter.unit) for name, parameter in campaign.parameters.items()
        },
        "objectives": {name: objective.unit for name, objective in campaign.objectives.items()},
        "label": {campaign.label: True} if campaign.label else {},
    }
