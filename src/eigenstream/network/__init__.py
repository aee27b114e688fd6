"""Subspace tracking across a wireless network in which each node measures one channel."""

from eigenstream.network.faults import Faults
from eigenstream.network.layout import Layout
from eigenstream.network.schedule import Schedule, hierarchical_schedule
from eigenstream.network.simulation import SCHEMES, Simulation, simulate

__all__ = [
    "SCHEMES",
    "Faults",
    "Layout",
    "Schedule",
    "Simulation",
    "hierarchical_schedule",
    "simulate",
]
