"""Anomaly scores, alarms and events."""

from eigenstream.monitoring.checking import Check, Detection, check
from eigenstream.monitoring.monitor import Monitor
from eigenstream.monitoring.results import Event, Evidence, Reading, Readings

__all__ = ["Check", "Detection", "Event", "Evidence", "Monitor", "Reading", "Readings", "check"]
