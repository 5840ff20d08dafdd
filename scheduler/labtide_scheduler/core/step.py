"""Applies a command's events, and whatever follows from them."""

from collections.abc import Sequence

from labtide_campaign.experiments import Origin
from labtide_scheduler.core import events as ev
from labtide_scheduler.core import knowledge, quality
from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.stopping import review

_BEAR_ON_NOTES = (ev.Moved, ev.Imported, ev.Doubted, ev.Defined, ev.Noted)


def advance(lab: Lab, events: Sequence[ev.Event], now: float) -> tuple[list[ev.Event], list[CampaignState]]:
    """Returns every event that is to be recorded, and the campaigns that they touched."""
    recorded: list[ev.Event] = []
    touched: dict[CampaignState, bool] = {}

    def apply(batch: Sequence[ev.Event]) -> None:
        recorded.extend(batch)
        for event in batch:
            if (state := lab.apply(event)) is not None:
                touched[state] = touched.get(state, False) or isinstance(event, _BEAR_ON_NOTES)

    apply(events)
    for moved in [lab.experiments[event.experiment] for event in events if isinstance(event, ev.Moved)]:
        if moved.origin is Origin.CONTROL:
            apply(quality.verdict(lab, moved, now))
    for state, has_news in list(touched.items()):
        apply([*review(state, now), *(knowledge.judge(lab, state, now) if has_news else ())])
    return recorded, list(touched)
