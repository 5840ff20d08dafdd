"""Applies a command's events, and whatever follows from them."""

from collections.abc import Sequence

from labtide_scheduler.core.campaign_state import CampaignState
from labtide_scheduler.core.events import Event
from labtide_scheduler.core.knowledge import judge
from labtide_scheduler.core.lab import Lab
from labtide_scheduler.core.stopping import review


def advance(lab: Lab, events: Sequence[Event], now: float) -> tuple[list[Event], list[CampaignState]]:
    """Returns every event that is to be recorded, and the campaigns that they touched."""
    touched = list(dict.fromkeys(state for event in events if (state := lab.apply(event)) is not None))
    consequences = [event for state in touched for event in (*review(state, now), *judge(lab, state, now))]
    for event in consequences:
        lab.apply(event)
    return [*events, *consequences], touched
