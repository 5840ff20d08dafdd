"""Instruments without hardware, for demos, tests and benchmarks."""

from labtide_instruments.simulators.flow_reactor import FlowReactor
from labtide_instruments.simulators.functions import Synthetic
from labtide_instruments.simulators.replay import Replay
from labtide_instruments.simulators.simulator import Simulator

__all__ = ["FlowReactor", "Replay", "Simulator", "Synthetic"]
