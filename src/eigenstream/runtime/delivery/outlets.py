"""All the outlets of a run, as one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from eigenstream.runtime.delivery.status import Outlet, Status
from eigenstream.runtime.locations import is_topic
from eigenstream.runtime.options import Hooks, MonitorOptions, RunOptions


class Delivery(Outlet):
    """Hands events to the hook and to each outlet.

    Attributes
    ----------
    name : str
        The source's name, which is a lone monitor's key: a topic, or a file without its folder.
    outlets : list
        Empty if nobody needs a `Status`.
    """

    def __init__(self, options: RunOptions, hooks: Hooks) -> None:
        first = str(options.sources[0]) if options.sources else ""
        self.name = first.split("/", 3)[-1] if is_topic(first) else Path(first).name
        self.name = "stdin" if first == "-" else self.name
        self.outlets: list[Outlet] = []
        self._on_event = hooks.on_event
        self._is_started = False

    def start(self) -> None:
        if not self._is_started:
            self._is_started = True
            for outlet in self.outlets:
                outlet.start()

    def announce(self, event: dict[str, Any]) -> None:
        self._on_event(event)
        for outlet in self.outlets:
            outlet.announce(event)

    def update(self, status: Status) -> None:
        for outlet in self.outlets:
            outlet.update(status)

    def keep(self) -> None:
        for outlet in self.outlets:
            outlet.keep()


@contextmanager
def open_delivery(options: MonitorOptions, hooks: Hooks) -> Iterator[Delivery]:
    """Open the outlets. Do so before the source, whose first sample may be hours away."""
    delivery = Delivery(options, hooks)
    with ExitStack() as resources:
        # Each needs an extra of its own.
        if options.metrics is not None:
            from eigenstream.runtime.delivery.metrics import serve_metrics

            delivery.outlets.append(resources.enter_context(serve_metrics(str(options.metrics))))
        if options.notify:
            from eigenstream.runtime.delivery.notifications import open_notifier

            delivery.outlets.append(resources.enter_context(open_notifier(options, hooks.notify)))
        if options.publish:
            from eigenstream.runtime.delivery.publishing import open_topic

            topic = open_topic(options.publish, delivery.name, options, hooks.notify)
            delivery.outlets.append(resources.enter_context(topic))
        yield delivery
