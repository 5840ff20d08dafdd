"""Commands on a campaign as a whole: submit, change, pause, resume, cancel and advise."""

import hashlib
import random

import msgspec

from labtide_campaign.advice import Advice
from labtide_campaign.campaign import TABLES, Campaign
from labtide_campaign.errors import InvalidInput, Refused
from labtide_campaign.experiments import State
from labtide_campaign.tables import rows_of
from labtide_campaign.views import Status
from labtide_scheduler.core import events as ev
from labtide_scheduler.core import records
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
    imported = _import_earlier(lab, campaign, now, rng) if "earlier" in differing else []
    return [*withdraw_proposals(state, now), *_define(lab, campaign, now), *imported]


def pause(lab: Lab, name: str, now: float) -> list[ev.Event]:
    """Nothing new starts. What is running goes on."""
    return _switch(lab.campaign(name), Status.PAUSED, now)


def resume(lab: Lab, name: str, now: float) -> list[ev.Event]:
    return _switch(lab.campaign(name), Status.RUNNING, now)


def cancel(lab: Lab, name: str, now: float) -> list[ev.Event]:
    """For good. Instruments are asked to stop, and results that still arrive are kept."""
    state = lab.campaign(name)
    if not (switched := _switch(state, Status.CANCELLED, now)):
        return []
    stopped = [
        ev.Moved(at=now, experiment=id, state=State.CANCELLED, detail="campaign cancelled") for id in state.running
    ]
    return [*withdraw_proposals(state, now), *stopped, *switched]


def advise(lab: Lab, name: str, adviser: str, advice: Advice, now: float) -> list[ev.Event]:
    """It replaces the same adviser's advice on the same region, so a confidence of 0 takes that back."""
    state = lab.campaign(name)
    document = state.campaign.checked(advice).model_dump(mode="json", exclude_none=True)
    return [ev.Advised(at=now, campaign=name, adviser=adviser, advice=document)]


def withdraw_proposals(state: CampaignState, now: float) -> list[ev.Event]:
    """One that is waiting to be tried again stays on record, as faulted."""
    untried = [id for id, experiment in state.proposed.items() if not experiment.attempts]
    events: list[ev.Event] = [ev.Withdrawn(at=now, campaign=state.name, experiments=untried)] if untried else []
    retries = (experiment for experiment in state.proposed.values() if experiment.attempts)
    return [*events, *(ev.Moved(at=now, experiment=e.id, state=State.FAULTED, detail=e.detail) for e in retries)]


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
    events, verdicts = records.import_rows(lab, campaign, rows_of(campaign.earlier), now, rng)
    for verdict in verdicts:
        if verdict.outcome == "refused":
            raise InvalidInput(f"{campaign.name}: earlier: result {verdict.row}: {verdict.detail}")
    return events


def _differences(old: Campaign, new: Campaign) -> list[str]:
    if old.digest == new.digest:
        return []
    before, after = old.document(), new.document()
    return [key for key in before | after if before.get(key) != after.get(key)]


def _meanings(campaign: Campaign) -> dict[str, dict[str, object]]:
    return {
        "parameters": {
            name: (parameter.choices is None, parameter.unit) for name, parameter in campaign.parameters.items()
        },
        "objectives": {name: objective.unit for name, objective in campaign.objectives.items()},
        "label": {campaign.label: True} if campaign.label else {},
    }
