"""Sources of samples (files, standard input, MQTT) and sinks for results."""

from importlib import import_module
from typing import Any

# Exports load on first use, so that a command's --help does not wait for PyArrow.
_EXPORTS = {
    "ReadReport": "read_report",
    "Block": "source",
    "EventPublisher": "mqtt.publisher",
    "InputError": "options",
    "NpySource": "readers.arrays",
    "ReadOptions": "options",
    "Sink": "sinks",
    "Source": "source",
    "check_output": "sinks",
    "check_table_format": "sinks",
    "open_npy": "readers.arrays",
    "open_sink": "sinks",
    "open_source": "opening",
    "read_positions": "positions",
    "table_heading": "sinks",
}

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name in _EXPORTS:
        return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
