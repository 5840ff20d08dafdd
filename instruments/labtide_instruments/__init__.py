"""The controller's side of Labtide: write an `Instrument`, and an `Agent` connects it to a lab."""

from labtide_campaign.equipment import Input
from labtide_instruments.agent import Agent
from labtide_instruments.instrument import Cancelled, Experiment, Fault, Infeasible, Instrument
from labtide_instruments.loading import load_driver

__all__ = ["Agent", "Cancelled", "Experiment", "Fault", "Infeasible", "Input", "Instrument", "load_driver"]
