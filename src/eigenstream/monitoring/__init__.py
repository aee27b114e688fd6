"""Anomaly scores, alarms and events on top of a tracked subspace."""

from eigenstream.monitoring.monitor import Monitor
from eigenstream.monitoring.results import Event, Reading, Readings

__all__ = ["Event", "Monitor", "Reading", "Readings"]
