"""A person as an instrument. Each row of a worksheet is a run, with no lease, so it can take days."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from labtide_campaign import sheets
from labtide_campaign.equipment import Equipment
from labtide_campaign.errors import InvalidInput, Refused, suggest
from labtide_campaign.experiments import MAX_RESULTS, Experiment, State
from labtide_campaign.options import PERSON
from labtide_campaign.space import finite
from labtide_campaign.text import short
from labtide_campaign.views import Verdict
from labtide_campaign.worksheet import NOTE, OUTCOME, RUN
from labtide_scheduler.core import events as ev
from labtide_scheduler.core import imports, jobs, quality, records, runs
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.instrument_state import Run
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.stopping import stop_reason

_OUTCOMES = {"done": State.COMPLETED, "infeasible": State.INFEASIBLE, "faulted": State.FAULTED}


def by_hand(lab: Lab, name: str) -> CampaignState:
    state = lab.campaign(name)
    if all(step.kind != PERSON for step in state.campaign.steps):
        raise Refused(f"{name} has no step for a person; give it `instrument: {PERSON}`")
    return state


def hand_out(lab: Lab, name: str, now: float, rng: random.Random) -> list[ev.Event]:
    """Starts the campaign's next job for a person, if there is one."""
    for job in jobs.ready(lab, state := by_hand(lab, name)):
        if job.wanted.kind != PERSON or (job.step == 0 and stop_reason(state, now)):
            continue
        events: list[ev.Event] = []
        if (person := lab.instruments.get(who := job.wanted.name or PERSON)) is None:
            events.append(ev.Registered(at=now, equipment=Equipment(who, PERSON, runs.MAX_SLOTS), connection=""))
        elif person.kind != PERSON:
            raise Refused(f"{who} is the name of a {person.kind}")
        elif person.closed_to(job.experiments[0], now):
            continue
        job = quality.in_place_of(lab, job, who, (), now, rng)
        events += runs.introduce(lab, job, now)
        for experiment in job.experiments:
            run = f"{experiment.id}-{rng.getrandbits(32):08X}"
            events.append(ev.Started(at=now, experiments=[experiment.id], run=run, instrument=who))
        return events
    return []


def outstanding(lab: Lab, name: str) -> list[Experiment]:
    """What has been handed out and not back."""
    state = lab.campaign(name)
    return [
        experiment
        for experiment in (*state.unknown.values(), *state.running.values())
        if (run := lab.runs.get(experiment.run)) and not run.connection and not run.report and run.has(experiment)
    ]


def check_length(rows: int) -> None:
    if rows > MAX_RESULTS:
        raise InvalidInput(f"a worksheet may have {MAX_RESULTS:,} rows, and this one has {rows:,}")


def hand_in(
    lab: Lab, name: str, rows: Sequence[Mapping[str, Any]], dry_run: bool, now: float
) -> tuple[list[ev.Event], list[Verdict]]:
    """All of the finished rows or none. Rows that were handed in before change nothing."""
    state, events, verdicts = by_hand(lab, name), list[ev.Event](), []
    seen: dict[object, Mapping[str, Any]] = {}
    for number, cells in enumerate(rows, 1):
        try:
            if (first := seen.setdefault(cells.get(RUN), cells)) is not cells and cells.get(RUN):
                if first != cells:
                    raise InvalidInput(f"an earlier row is for run {cells[RUN]} too, with other values")
                taken, skipped = list[ev.Event](), "it repeats an earlier row"
            else:
                taken, skipped = _take(lab, state, cells, now)
        except InvalidInput as error:
            verdicts.append(Verdict(row=number, outcome="refused", detail=str(error)))
        else:
            verdicts.append(Verdict(row=number, outcome="imported" if taken else "skipped", detail=skipped))
            events += taken
    return [] if imports.all_or_none(verdicts, dry_run) else events, verdicts


def _take(lab: Lab, state: CampaignState, cells: Mapping[str, Any], now: float) -> tuple[list[ev.Event], str]:
    """The events for one row, or why there are none."""
    campaign, id, run_id = (
        state.campaign,
        str(cells.get(sheets.EXPERIMENT, "")).upper(),
        str(cells.get(RUN, "")).upper(),
    )
    results = {name: finite(name, cells[name]) for name in campaign.goals.names if name in cells}
    word, note = str(cells.get(OUTCOME, "")).casefold(), short(str(cells.get(NOTE, "")), "a note")
    if word and word not in _OUTCOMES:
        raise InvalidInput(f"unknown outcome {word[:100]!r}; {suggest(word, _OUTCOMES)}")
    if not word and not results:
        return [], ""
    if not run_id:
        raise InvalidInput("it has no run; results of your own go in with `labtide import`")
    outcome = ev.Outcome(experiment=id, state=_OUTCOMES[word or "done"], results=results)
    if outcome.state is State.COMPLETED:
        outcome.notes = {"note": note} if note and "note" not in campaign.goals.names else {}
    else:
        outcome.detail = note
    conditions = {name: cells[name] for name in campaign.space.axes if name in cells}
    run = lab.runs.get(run_id)
    if run is None and lab.restored and len(campaign.steps) == 1:
        return _after_restore(lab, state, run_id, outcome, conditions, now)
    if run is None or run.connection or run.experiments != [id] or id not in state.experiments:
        raise InvalidInput(f"{state.name} never handed out experiment {id[:100]} as run {run_id[:100]}")
    experiment = state.experiments[id]
    if other := records.why_other(experiment.parameters, conditions, records.AS_SHOWN):
        raise InvalidInput(f"{other}; to record other conditions, mark this row faulted and use `labtide import`")
    if run.report:
        return _again(state, experiment, run, outcome, now)
    if outcome.state is State.COMPLETED:
        last = run.step == len(campaign.steps) - 1
        missing = [name for name in campaign.goals.required if last and name not in results | experiment.previous]
        if missing and word:
            raise InvalidInput(f"it is marked done, and {missing[0]} is blank")
        if missing or not (word or last):
            return [], f"{missing[0]} is still blank" if missing else "it isn't marked done yet"
    return runs.report(lab, run_id, [outcome], now), ""


def _after_restore(
    lab: Lab, state: CampaignState, run: str, outcome: ev.Outcome, conditions: dict[str, Any], now: float
) -> tuple[list[ev.Event], str]:
    """The row was handed out after the backup was made."""
    known = state.experiments.get(outcome.experiment)
    if known and (other := records.why_other(known.parameters, conditions, records.AS_SHOWN)):
        raise InvalidInput(other)
    outcome.parameters = {} if known else state.campaign.space.read(conditions)
    events = runs.report(lab, run, [outcome], now, state.name)
    return (events, "") if len(events) > 1 else ([], "it adds nothing to the restored lab")


def _again(
    state: CampaignState, experiment: Experiment, run: Run, outcome: ev.Outcome, now: float
) -> tuple[list[ev.Event], str]:
    """A row that was handed in before may have gained a measurement. Its other values must be as they were."""
    passed = experiment.step > run.step
    if not passed and (not run.has(experiment) or experiment.state not in _OUTCOMES.values()):
        return [], f"it was handed in before, and is now {experiment.state}"
    if outcome.state is not (State.COMPLETED if passed else experiment.state):
        if experiment.detail.startswith("corrected"):
            return [], "it has been corrected since"
        raise InvalidInput(f"it was handed in before with another outcome; see `labtide correct {experiment.id}`")
    versions = [experiment.previous if passed else experiment.results, *state.replaced.get(experiment.id, ())]
    if outcome.state is not State.COMPLETED:
        return [], ""
    for name, value in outcome.results.items():
        known = [version for version in versions if name in version]
        if known and all(records.why_other(version, {name: value}, records.AS_SHOWN) for version in known):
            raise InvalidInput(
                f"it was handed in before with {name} {known[0][name]}; see `labtide correct {experiment.id}`"
            )
    added = {name: v for name, v in outcome.results.items() if name not in experiment.results | experiment.previous}
    if not added:
        return [], ""
    if experiment.state is not State.COMPLETED:
        return [], f"{next(iter(added))} came late; hand it in again once the experiment is completed"
    results = experiment.results | added
    moved = ev.Moved(
        at=now,
        experiment=experiment.id,
        state=State.COMPLETED,
        detail=experiment.detail,
        results=results,
        notes=experiment.notes,
    )
    return [moved], ""
