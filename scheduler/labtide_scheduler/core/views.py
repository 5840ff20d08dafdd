"""The lab as people see it."""

from collections.abc import Sequence

from msgspec.structs import replace

from labtide_campaign.advice import describe
from labtide_campaign.experiments import State
from labtide_campaign.views import AdviceView, CampaignView, InstrumentView, LabView, Status
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.instrument_state import InstrumentState
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.waiting import Live, wait_of


def lab_view(lab: Lab, live: Live, names: Sequence[str] = ()) -> LabView:
    states = [lab.campaign(name) for name in names] or list(lab.campaigns.values())
    return LabView(
        lab=live.home,
        llm=live.model,
        campaigns=[campaign_view(lab, state, live) for state in states],
        instruments=[instrument_view(lab, instrument, live) for instrument in lab.instruments.values()],
        unknown=[replace(experiment) for state in states for experiment in state.unknown.values()],
    )


def campaign_view(lab: Lab, state: CampaignState, live: Live) -> CampaignView:
    _, reason, needs_operator, _ = wait_of(lab, state, live)
    trust = state.trust()
    if state.status is Status.FINISHED and state.name in live.writing:
        reason += "; the LLM is writing it up"
    return CampaignView(
        name=state.name,
        status=state.status,
        reason=reason,
        needs_operator=needs_operator,
        budget=state.campaign.budget or 0,
        spent=state.spent,
        counts={kind.value: len(members) for kind, members in state.by_state.items() if members},
        objectives=list(state.campaign.objectives),
        front=state.front(),
        unapproved=[replace(e) for e in state.proposed.values() if state.needs_approval(e)],
        in_doubt=list(map(replace, state.in_doubt.values())),
        advice=[
            AdviceView(
                adviser=counsel.adviser,
                where=describe(counsel.advice.where),
                confidence=counsel.advice.confidence,
                trust=trust.get(counsel.adviser, 1.0),
                reason=counsel.advice.reason,
            )
            for counsel in state.advice()
        ],
        llm=_llm_news(state, live),
        writing=state.name in live.writing,
    )


def instrument_view(lab: Lab, instrument: InstrumentState, live: Live) -> InstrumentView:
    runs, reservation = instrument.runs.values(), instrument.reservation(live.now)
    state, reason, since = "busy" if runs else "idle", "", 0.0
    if instrument.held:
        state, reason, since = "held", instrument.held, instrument.held_at
        if instrument.draining:
            state = "draining" if runs or _still_needed(lab, instrument) else "drained"
    elif instrument.name in live.silent:
        state, reason, since = "silent", "its controller isn't calling", live.silent[instrument.name]
    elif instrument.bookings and not runs:
        reason = f"secured for {next(iter(instrument.bookings[0].experiments))}"
    return InstrumentView(
        name=instrument.name,
        kind=instrument.kind,
        state=state,
        reason=reason,
        since=since,
        reserved_for=reservation.name if reservation else "",
        reserved_until=instrument.reserved_until if reservation else 0.0,
        slots=instrument.equipment.slots,
        running=[id for run in runs for id in run.experiments],
        progress="; ".join(filter(None, ((live.progress or {}).get(run.id) for run in runs))),
        busy_seconds=instrument.busy_seconds + sum(live.now - run.started_at for run in runs),
    )


def _still_needed(lab: Lab, instrument: InstrumentState) -> bool:
    """Whether a sample that was begun before the drain may yet come to it."""
    return any(
        sample.started_at <= instrument.held_at and instrument.addressed(state.campaign, step)
        for state in lab.campaigns.values()
        for sample in (*state.running.values(), *state.waiting.values())
        for step in range(sample.step + (sample.state is State.RUNNING), len(state.campaign.steps))
    )


def _llm_news(state: CampaignState, live: Live) -> str:
    if (query := state.dialogue.last_query) is None:
        return "no answer yet" if live.model and state.campaign.llm.strategy != "none" else ""
    return f"{query.failure}: {query.detail}" if query.failure else f"advised after {query.results} results"
