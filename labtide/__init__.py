"""Labtide: Bayesian-optimisation campaigns for automated labs, guided by LLMs and experts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from labtide_campaign.errors import Denied, InvalidInput, LabtideError, NotFound, Refused, Unavailable

if TYPE_CHECKING:
    from labtide.client import Client
    from labtide.optimizer import Optimizer, ask_together
    from labtide_campaign.campaign import Campaign
    from labtide_campaign.experiments import Experiment

__all__ = [
    "Campaign",
    "Client",
    "Denied",
    "Experiment",
    "InvalidInput",
    "LabtideError",
    "NotFound",
    "Optimizer",
    "Refused",
    "Unavailable",
    "ask_together",
]

_ON_FIRST_USE = {
    "Campaign": "labtide_campaign.campaign",
    "Client": "labtide.client",
    "Experiment": "labtide_campaign.experiments",
    "Optimizer": "labtide.optimizer",
    "ask_together": "labtide.optimizer",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'labtide' has no attribute {name!r}")
    return getattr(import_module(_ON_FIRST_USE[name]), name)
