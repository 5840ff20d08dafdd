"""When a campaign stops, and why."""

from labtide_campaign.experiments import MAX_RESULTS, Experiment, Origin
from labtide_campaign.views import Status
from labtide_scheduler.core import events as ev
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.campaigns import withdraw


def stop_reason(state: CampaignState, now: float) -> str | None:
    """Why nothing more should start, if there is a reason."""
    stop = state.campaign.stop
    if stop.target and any(_on_target(state, leader) for leader in state.front()):
        return "the target was reached"
    if state.budget_left <= 0:
        return f"the budget of {state.campaign.budget} is spent"
    if stop.deadline and now >= stop.deadline.timestamp():
        return f"the deadline of {stop.deadline:%Y-%m-%d %H:%M %Z} has passed"
    if stop.patience and _since_progress(state, stop.patience) >= stop.patience:
        return f"no progress in {stop.patience} experiments"
    if len(state.evidence) >= MAX_RESULTS:
        return f"it has {MAX_RESULTS:,} results, which is the limit"
    if state.exhausted and not state.proposed:
        return "the space is exhausted"
    return None


def review(state: CampaignState, now: float) -> list[ev.Event]:
    """Finish a campaign once it has a reason to stop and nothing in flight. Reopen one whose reason is gone."""
    if state.status is Status.CANCELLED:
        return []
    if (reason := stop_reason(state, now)) is None:
        if len(state.proposed) > state.budget_left:  # a control, an operator or a late result has used their share
            ranked = sorted(state.proposed.values(), key=lambda e: (not e.attempts, e.origin is not Origin.OPERATOR))
            return withdraw(state, ranked[state.budget_left :], "the budget is spent", now)
        reopened = state.status is Status.FINISHED
        return [ev.StatusSet(at=now, campaign=state.name, status=Status.RUNNING)] if reopened else []
    events = withdraw(state, state.proposed.values(), reason, now)
    if not state.under_way and not state.unknown and state.status is not Status.FINISHED:
        events.append(ev.StatusSet(at=now, campaign=state.name, status=Status.FINISHED, reason=reason))
    return events


def _on_target(state: CampaignState, leader: Experiment) -> bool:
    for name, target in (state.campaign.stop.target or {}).items():
        objective, result = state.campaign.objectives[name], leader.results[name]
        if objective.value is not None:
            result = abs(result - objective.value)
        if result < target if objective.goal == "maximize" else result > target:
            return False
    return leader.replicates >= state.campaign.replicates


def _since_progress(state: CampaignState, enough: int) -> int:
    leaders, count = {leader.id for leader in state.front()}, 0
    for experiment in reversed(state.evidence.values()):
        if experiment.id in leaders or count >= enough:
            break
        count += experiment.origin is not Origin.IMPORTED
    return count
