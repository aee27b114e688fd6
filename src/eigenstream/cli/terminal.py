"""The person or the service manager at the other end: stop signals, and a progress bar."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_IMPATIENT = (signal.SIGINT, signal.SIGTERM)


class Stop(threading.Event):
    """Set once a signal has asked the run to stop."""

    #: The exit status by which a shell knows that signal.
    status = 0


@contextmanager
def stop_on_signals(is_patient: bool = True) -> Iterator[Stop]:
    """Let a signal end the run between batches. A second one, or impatience, ends it at once."""
    from eigenstream.runtime import StoppedError

    stop = Stop()

    def handle(number: int, _: FrameType | None) -> None:
        # Both the terminal and the shell may report one hang-up.
        if not is_patient or (stop.status and number in _IMPATIENT):
            raise KeyboardInterrupt
        stop.status = 128 + number
        stop.set()

    numbers = list(_IMPATIENT)
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        numbers.append(signal.SIGHUP)
    if hasattr(signal, "SIGBREAK"):  # Ctrl-Break, and how Windows stops a console's service
        numbers.append(signal.SIGBREAK)
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    except StoppedError:
        raise SystemExit(stop.status) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Callable[[str, float | None, int], None]]:
    """Give a function of the task, the share done if known, and the rows read. Terminals only."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda task, share, rows: None
        return

    from rich.console import Console
    from rich.progress import Progress, TextColumn

    bar = Progress(
        *Progress.get_default_columns(),
        TextColumn("{task.fields[rows]:,} rows"),
        console=Console(stderr=True, soft_wrap=True, highlight=False),
        transient=True,
        # Lines for the same terminal go above the bar; those for a pipe go to the pipe.
        redirect_stdout=sys.stdout.isatty(),
    )
    line = bar.add_task("", total=None, rows=0)

    def show(task: str, share: float | None, rows: int) -> None:
        total = None if share is None else 1
        bar.update(line, description=task, completed=share, total=total, rows=rows)
        bar.start()  # only now, when there is something to show

    try:
        yield show
    finally:
        bar.stop()
