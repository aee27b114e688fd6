"""Each machine's status, served to Prometheus."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from eigenstream.extras import require
from eigenstream.runtime.delivery.status import Outlet, Status

prometheus = require("prometheus_client", "metrics")
_families = require("prometheus_client.core", "metrics")

_ADDRESS = re.compile(r"(?:\[?(?P<host>[\w.:-]+?)\]?:)?(?P<port>\d{1,5})")
#: Each metric's name, help and value.
_METRICS = {
    "severity": ("The last score over its limit.", lambda s: s.severity),
    "alarm": ("1 while an alarm stands.", lambda s: _count(s, "alarm") > 0),
    "sensor_events": (
        "Standing events of missing or frozen sensors.",
        lambda s: _count(s, "sensor"),
    ),
    "silent": ("1 while the next sample is long overdue.", lambda s: _count(s, "silence")),
    "ready": ("1 once the warm-up is over.", lambda s: s.is_ready),
    "samples_total": ("The samples that the model has seen.", lambda s: s.samples),
    "last_sample_timestamp_seconds": ("When the last sample came in this run.", lambda s: s.heard),
}


def _count(status: Status, kind: str) -> int:
    return sum(event["kind"] == kind for event in status.events)


class Metrics(Outlet):
    """Keeps the latest statuses. They are formatted only for a scrape, on the server's thread."""

    def __init__(self) -> None:
        self._statuses: dict[str, Status] = {}

    def update(self, status: Status) -> None:
        self._statuses[status.key] = status

    def collect(self) -> Iterator[Any]:
        statuses = list(self._statuses.values())
        for name, (meaning, value_of) in _METRICS.items():
            is_counter = name.endswith("_total")
            kind = _families.CounterMetricFamily if is_counter else _families.GaugeMetricFamily
            family = kind(f"eigenstream_{name}", meaning, labels=["key"])
            for status in statuses:
                if (value := value_of(status)) is not None:
                    family.add_metric([status.key], value)
            yield family


@contextmanager
def serve_metrics(address: str) -> Iterator[Metrics]:
    """Serve at ``[host:]port``; without a host, to this machine alone."""
    parts = _ADDRESS.fullmatch(address)
    if not parts or not 0 < int(parts["port"]) < 65536:
        raise ValueError(f"`metrics={address!r}` is not a port such as 9400, or host:port.")
    metrics, registry = Metrics(), prometheus.CollectorRegistry()
    registry.register(metrics)
    try:
        server, _ = prometheus.start_http_server(
            int(parts["port"]), parts["host"] or "127.0.0.1", registry
        )
    except OSError as error:
        raise ValueError(
            f"`metrics={address!r}` cannot be served ({error.strerror}). Choose another port."
        ) from None
    try:
        yield metrics
    finally:
        server.shutdown()
        server.server_close()
