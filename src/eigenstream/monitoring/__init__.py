"""Anomaly scores, alarms and events."""

from eigenstream.monitoring.monitor import Monitor
from eigenstream.monitoring.results import Event, Evidence, Reading, Readings

__all__ = ["Event", "Evidence", "Monitor", "Reading", "Readings"]
