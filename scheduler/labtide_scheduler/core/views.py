"""The lab as people see it, with the reason why each campaign waits."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from labtide_campaign.advice import describe
from labtide_campaign.experiments import State
from labtide_campaign.views import AdviceView, CampaignView, InstrumentView, LabView, Status
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.lab import InstrumentState, Lab
from labtide_scheduler.core.sharing import addressed, objection
from labtide_scheduler.core.stopping import stop_reason


@dataclass(frozen=True)
class Live:
    """What the running scheduler knows and the journal doesn't."""

    now: float
    home: str = ""
    model: str = ""
    silent: Container[str] = ()
    """Instruments that haven't been heard from for a lease."""
    progress: Mapping[str, str] | None = None
    """By run."""
    awaiting_advice: Container[str] = ()
    writing: Container[str] = ()


def lab_view(lab: Lab, live: Live, names: Sequence[str] = ()) -> LabView:
    states = [lab.campaign(name) for name in names] or list(lab.campaigns.values())
    return LabView(
        lab=live.home,
        llm=live.model,
        campaigns=[campaign_view(lab, state, live) for state in states],
        instruments=[instrument_view(instrument, live) for instrument in lab.instruments.values()],
        unknown=[experiment for state in states for experiment in state.unknown.values()],
    )


def campaign_view(lab: Lab, state: CampaignState, live: Live) -> CampaignView:
    if state.status is Status.RUNNING:
        reason, needs_operator = _why_waiting(lab, state, live)
    else:
        reason, needs_operator = state.reason, state.status is Status.PAUSED and bool(state.reason)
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


def instrument_view(instrument: InstrumentState, live: Live) -> InstrumentView:
    equipment, runs = instrument.equipment, instrument.runs.values()
    state = "held" if instrument.held else "silent" if equipment.name in live.silent else "busy" if runs else "idle"
    return InstrumentView(
        name=equipment.name,
        kind=equipment.kind,
        state=state,
        reason=instrument.held,
        slots=equipment.slots,
        running=[id for run in runs for id in run.experiments],
        progress="; ".join(filter(None, ((live.progress or {}).get(run.id) for run in runs))),
        busy_seconds=instrument.busy_seconds + sum(live.now - run.started_at for run in runs),
    )


def _llm_news(state: CampaignState, live: Live) -> str:
    if (query := state.dialogue.last_query) is None:
        return "no answer yet" if live.model and state.campaign.llm.strategy != "none" else ""
    return f"{query.failure}: {query.detail}" if query.failure else f"advised after {query.results} results"


def _why_waiting(lab: Lab, state: CampaignState, live: Live) -> tuple[str, bool]:
    """The reason, and whether only an operator can help."""
    if state.running:
        return f"{len(state.running)} running", False
    if state.unknown and stop_reason(state, live.now):
        lost = next(iter(state.unknown.values()))
        reason = f"experiment {lost.id} is unknown ({lost.detail}); see `labtide settle`"
        return reason, not any(experiment.instrument in live.silent for experiment in state.unknown.values())
    campaign = state.campaign
    assert campaign.instrument is not None
    instruments = [instrument for instrument in lab.instruments.values() if addressed(campaign, instrument.equipment)]
    obstacles = [_obstacle(lab, state, instrument, live) for instrument in instruments]
    if not instruments:
        named = f" named {campaign.instrument.name}" if campaign.instrument.name else ""
        return f"waiting for an instrument of kind {campaign.instrument.kind}{named} to connect", False
    if all(reason for reason, _ in obstacles):
        return "; ".join(reason for reason, _ in obstacles[:3]), all(stuck for _, stuck in obstacles)
    if state.proposed:
        return "waiting for a free instrument", False
    return "waiting for the LLM's advice" if state.name in live.awaiting_advice else "planning", False


def _obstacle(lab: Lab, state: CampaignState, instrument: InstrumentState, live: Live) -> tuple[str, bool]:
    name = instrument.equipment.name
    if instrument.held:
        return f"{name} is held ({instrument.held}); see `labtide release`", True
    if name in live.silent:
        return f"{name} is silent", False
    if reason := objection(state.campaign, instrument.equipment):
        return f"{name} can't run it: {reason}", True
    firsts = [(run, lab.experiments[run.experiments[0]]) for run in instrument.runs.values()]
    stuck = [
        first for run, first in firsts if run.connection != instrument.connection and first.state is not State.RUNNING
    ]
    if len(stuck) >= instrument.equipment.slots:
        verb = "settle" if stuck[0].state is State.UNKNOWN else "release"
        return f"{name} is taken up by {stuck[0].state} experiment {stuck[0].id}; see `labtide {verb}`", True
    return "", False
