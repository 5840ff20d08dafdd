"""Results from elsewhere. An import takes all of its rows or none, and a second try adds nothing."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from labtide_campaign import sheets
from labtide_campaign.campaign import Campaign
from labtide_campaign.errors import InvalidInput
from labtide_campaign.experiments import MAX_RESULTS, Experiment, Origin, State, split_results
from labtide_campaign.text import MAX_TEXT
from labtide_campaign.views import Verdict
from labtide_scheduler.core import events as ev
from labtide_scheduler.core import records
from labtide_scheduler.core.campaign_state import MEASURED, CampaignState
from labtide_scheduler.core.lab import Lab

Row = tuple[Verdict, Experiment | None]
"""A verdict so far and, if the row is to be imported, its experiment, with the id that the row states."""

_NO_EVIDENCE = set(State) - set(MEASURED)


def add(
    campaign: Campaign, id: str, parameters: Mapping[str, Any], results: Mapping[str, Any] | None, now: float
) -> ev.Imported:
    """One result. Without results, the conditions are known not to work."""
    experiment = replace(_imported(campaign, id, parameters, results), finished_at=now)
    return ev.Imported(at=now, campaign=campaign.name, experiments=[experiment])


def read(campaign: Campaign, rows: Sequence[Mapping[str, Any]]) -> list[Row]:
    """The slow half of an import. It needs no lab, so it can run on any thread."""
    read, count = [], 0
    for number, cells in enumerate(rows, 1):
        read.append(_read_row(campaign, number, cells))
        if (count := count + (read[-1][1] is not None)) > MAX_RESULTS:
            raise InvalidInput(f"nothing was imported: a campaign can hold {MAX_RESULTS:,} results")
    accepted = [(verdict, experiment) for verdict, experiment in read if experiment]
    points = campaign.space.encode([experiment.parameters for _, experiment in accepted])
    for (verdict, _), point, allowed in zip(accepted, points, campaign.space.allows(points).tolist(), strict=True):
        if not allowed:
            reason = campaign.space.why_not(point)
            verdict.detail = f"outside the space, so it informs the model but can't be the best: {reason}"
    return read


def record(
    lab: Lab, campaign: Campaign, rows: Sequence[Row], now: float, rng: random.Random, dry_run: bool = False
) -> tuple[list[ev.Event], list[Verdict]]:
    """The events, and a verdict on each row. Rows that the campaign already has are skipped."""
    state = lab.campaigns.get(campaign.name) or CampaignState(campaign)
    present, accepted = _present(state), []
    for verdict, experiment in rows:
        if experiment is None:
            continue
        own = state.experiments.get(experiment.id.upper())
        if present[fingerprint := _fingerprint(campaign, experiment, experiment.results)] > 0:
            present[fingerprint] -= 1
            verdict.outcome, verdict.detail = "skipped", "the campaign has this result already"
        elif own is None:
            accepted.append((verdict, experiment))
        elif own.state is experiment.state and _alike(own, experiment):
            verdict.outcome, verdict.detail = "skipped", "the campaign has this result already"
        else:
            verdict.outcome = "refused"
            verdict.detail = f"experiment {own.id} is {own.state} here, with other values; see `labtide correct`"
    if len(state.evidence) + len(accepted) > MAX_RESULTS:
        raise InvalidInput(f"nothing was imported: a campaign can hold {MAX_RESULTS:,} results")
    verdicts = [verdict for verdict, _ in rows]
    if all_or_none(verdicts, dry_run) or not accepted:
        return [], verdicts
    ids = lab.new_ids(len(accepted), rng)
    experiments = [replace(e, id=id, finished_at=now) for id, (_, e) in zip(ids, accepted, strict=True)]
    return [ev.Imported(at=now, campaign=campaign.name, experiments=experiments)], verdicts


def all_or_none(verdicts: Sequence[Verdict], dry_run: bool) -> bool:
    """Returns whether nothing is to be recorded, and makes the verdicts say so."""
    refused = any(verdict.outcome == "refused" for verdict in verdicts)
    for verdict in verdicts:
        if verdict.outcome == "imported" and refused:
            verdict.outcome, verdict.detail = "skipped", verdict.detail or "fine, but other rows were refused"
        elif verdict.outcome == "imported" and dry_run:
            verdict.outcome = "would be imported"
    return refused or dry_run


def _read_row(campaign: Campaign, number: int, cells: Mapping[str, Any]) -> Row:
    results = {name: cells[name] for name in campaign.goals.names if cells.get(name) is not None}
    measured, infeasible = not results.keys().isdisjoint(campaign.objectives), sheets.is_infeasible(cells)
    if not measured and not infeasible:
        return Verdict(row=number, outcome="skipped", detail="it has no result"), None
    if reason := _why_no_evidence(cells):
        return Verdict(row=number, outcome="skipped", detail=reason), None
    try:
        if measured and infeasible:
            raise InvalidInput("it is marked infeasible, and has results")
        parameters = {name: cells.get(name) for name in campaign.space.axes}
        experiment = _imported(
            campaign, str(cells.get(sheets.EXPERIMENT) or ""), parameters, results if measured else None
        )
        if experiment.state is State.FAULTED:
            raise InvalidInput(experiment.detail)
    except InvalidInput as error:
        return Verdict(row=number, outcome="refused", detail=str(error)), None
    experiment.detail = str(cells.get(sheets.DETAIL) or "")[:MAX_TEXT] if infeasible else ""
    return Verdict(row=number, outcome="imported"), experiment


def _why_no_evidence(cells: Mapping[str, Any]) -> str:
    """What an export says about a row that its own campaign didn't learn from."""
    if (state := str(cells.get(sheets.STATE)).casefold()) in _NO_EVIDENCE:
        return f"its state is {state}"
    return sheets.why_set_aside(cells)


def _imported(
    campaign: Campaign, id: str, parameters: Mapping[str, Any], reported: Mapping[str, Any] | None
) -> Experiment:
    results, notes = campaign.goals.as_declared(*split_results(reported or {}))
    records.refuse_oversized(ev.Outcome(experiment=id, results=results, notes=notes))
    invalid = None if reported is None else campaign.goals.why_invalid(results, notes)
    return Experiment(
        id=id,
        parameters=campaign.space.read(parameters),
        origin=Origin.IMPORTED,
        state=State.INFEASIBLE if reported is None else State.FAULTED if invalid else State.COMPLETED,
        results=results,
        notes=notes,
        detail=invalid or "",
    )


def _present(state: CampaignState) -> Counter[tuple[object, ...]]:
    """Results that were corrected or retracted count too, or importing the old file again would bring them back."""
    present: Counter[tuple[object, ...]] = Counter()
    for kind in (*MEASURED, State.RETRACTED):
        for id, experiment in state.by_state[kind].items():
            versions = ({} if kind is State.INFEASIBLE else experiment.results, *state.replaced.get(id, ()))
            present.update({_fingerprint(state.campaign, experiment, old) for old in versions})
    return present


def _fingerprint(campaign: Campaign, experiment: Experiment, results: Mapping[str, float]) -> tuple[object, ...]:
    """To fewer digits than a spreadsheet keeps."""
    values = (*(experiment.parameters[name] for name in campaign.space.axes), *map(results.get, campaign.objectives))
    return tuple(value if value is None or isinstance(value, str) else f"{value + 0.0:.9g}" for value in values)


def _alike(own: Experiment, row: Experiment) -> bool:
    return not records.why_other(own.parameters | own.results, row.parameters | row.results, records.AS_SHOWN)
