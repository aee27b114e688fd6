"""The person or the service manager at the other end: stop signals, and a progress bar."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


class Stop(threading.Event):
    """Set once a signal has asked the run to stop."""

    #: The exit status by which a shell knows that signal.
    status = 0
    #: Whether the run will notice, so that it need not be interrupted.
    is_patient = True


@contextmanager
def stop_on_signals() -> Iterator[Stop]:
    """Let Ctrl-C and SIGTERM end the run between batches. A second signal ends it at once."""
    stop = Stop()

    def handle(number: int, _: FrameType | None) -> None:
        if stop.status or not stop.is_patient:
            raise KeyboardInterrupt
        stop.status = 128 + number
        stop.set()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def progress_bar(task: str, wanted: bool) -> Iterator[Callable[[float | None, int], None]]:
    """Give a function of the share done, if it is known, and the rows read. Terminals only."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda share, rows: None
        return

    from rich.console import Console
    from rich.progress import Progress, TextColumn

    with Progress(
        *Progress.get_default_columns(),
        TextColumn("{task.fields[rows]:,} rows"),
        console=Console(stderr=True, soft_wrap=True, highlight=False),
        transient=True,
        # Lines for the same terminal go above the bar; those for a pipe go to the pipe.
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        line = bar.add_task(task, total=None, rows=0)
        yield lambda share, rows: bar.update(
            line, completed=share, total=None if share is None else 1, rows=rows
        )
