"""Writing a live run's page while the stream goes on."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from math import inf

from eigenstream.io.source import Notify
from eigenstream.runtime import Outcome

#: Drawing competes with the stream for the interpreter, so it rests for this many times as long.
_REST = 4


@contextmanager
def refreshing(
    write: Callable[[Outcome], None], notify: Notify
) -> Iterator[Callable[[Outcome], None]]:
    """Give a hook that writes a copy of the outcome from a thread, unless that is still busy."""
    free_at, has_failed = 0.0, False

    def work(outcome: Outcome) -> None:
        nonlocal free_at, has_failed
        began = time.thread_time()
        try:
            write(outcome)
            has_failed = False
        except Exception as error:  # no reason to stop watching
            if not has_failed:
                notify(f"Could not refresh the page: {error}. Trying again later.")
            has_failed = True
        free_at = time.monotonic() + _REST * (time.thread_time() - began)

    def hook(outcome: Outcome) -> None:
        nonlocal free_at
        if time.monotonic() >= free_at:
            free_at = inf
            pool.submit(work, deepcopy(outcome))

    with ThreadPoolExecutor(1, "eigenstream-report") as pool:
        yield hook
