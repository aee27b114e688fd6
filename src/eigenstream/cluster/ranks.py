"""Sums over MPI ranks that end in an error everywhere, never in a hang, when one rank fails."""

import atexit
import sys
import time
from typing import Any

import numpy as np

from eigenstream.extras import require
from eigenstream.network.node import Array

#: Every sum starts with the count of ranks that have left, and a tag and its square.
HEADER = 3
REASON_BYTES = 2048
#: How long a failing rank waits for the others to hear of it.
GRACE_SECONDS = 2.0
#: Waiting spins for this long and then sleeps, which frees the core for a rank that is behind.
SPIN_SECONDS = 3e-4

_unfinished: list["Ranks"] = []


class RankError(ValueError):
    """Another rank failed, or the ranks did not make the same calls."""


class Ranks:
    """A private copy of a communicator, with one sum under way at a time.

    All sums have the same length, and whatever else the ranks do together begins with one. So a
    rank can leave at any moment by adding a flag to the next sum, and then giving its reason.
    """

    def __init__(self, comm: Any = None) -> None:
        self.mpi = require("mpi4py.MPI", "mpi")
        self.comm = (self.mpi.COMM_WORLD if comm is None else comm).Dup()
        self.rank, self.size = self.comm.rank, self.comm.size
        self.requests: list[Any] = []
        self.open = True
        self.reasons = np.zeros((self.size, REASON_BYTES), np.uint8)
        self.reserve(0)
        _unfinished.append(self)

    def reserve(self, n_reals: int) -> None:
        """Set the length of the sums. Every rank must do so right after the same sum."""
        self.buffer = np.zeros(HEADER + n_reals)

    def start_sum(self, values: Array, tag: int) -> None:
        """Begin to sum float64 or complex128 ``values``. All ranks must give the same ``tag``."""
        if not self.open:
            raise ValueError("This tracker was closed, or has failed. Make a new one.")
        self._post(0, tag, values)
        self.shape, self.dtype = values.shape, values.dtype

    def poll(self) -> bool:
        """Let MPI make progress, as it does only when asked; say whether it is done."""
        return self.mpi.Request.Testall(self.requests)

    def finish_sum(self) -> Array:
        """Wait for the total, or raise why there is none."""
        if not self._receive():
            self._explain("")
            self._wait()
            raise RankError(self._others_reason() or "A rank stopped before the others.")
        return np.ndarray(self.shape, self.dtype, self.buffer[HEADER:]).copy()

    def share(self, value: Any) -> list[Any]:
        """Every rank's ``value``, on every rank."""
        self._meet()
        return self.comm.allgather(value)

    def gather_columns(self, columns: Array, widths: list[int]) -> Array:
        """Every rank's ``columns`` side by side, on rank 0; no columns elsewhere."""
        whole = np.empty((len(columns), 0 if self.rank else sum(widths)), columns.dtype)
        columns = np.ascontiguousarray(columns)
        self._meet()
        for i, row in enumerate(columns):
            self.comm.Gatherv(row, None if self.rank else [whole[i], widths])
        return whole

    def close(self) -> None:
        """Leave with all the others, and raise if one of them failed."""
        if self.open:
            self._announce("")
            self._wait()
            self._release()
            if reason := self._others_reason():
                raise RankError(reason)

    def abandon(self, error: BaseException) -> None:
        """Tell the others of ``error``, without waiting long: they may be busy elsewhere."""
        self._announce(_describe(error))
        self._wait(GRACE_SECONDS)

    def _meet(self) -> None:
        self.start_sum(np.empty(0), tag=-1)
        self.finish_sum()

    def _post(self, left: int, tag: int, values: Array) -> None:
        reals = values.ravel().view(np.float64)
        self.buffer[:HEADER] = left, tag, tag**2
        self.buffer[HEADER : HEADER + len(reals)] = reals
        self.buffer[HEADER + len(reals) :] = 0
        self.requests = [self.comm.Iallreduce(self.mpi.IN_PLACE, self.buffer)]

    def _receive(self) -> bool:
        """Wait for the sum under way; say whether every rank is still there."""
        self._wait()
        left, tags, squares = self.buffer[:HEADER]
        if not left and tags**2 != self.size * squares:
            self.open = False
            raise RankError(
                "The ranks are out of step. Give each the same number of samples, "
                "and make the same calls on all of them."
            )
        return not left

    def _announce(self, reason: str) -> None:
        if not self.open:
            return
        if not self.requests or self._receive():
            self._post(1, 0, np.empty(0))
        self._explain(reason)

    def _explain(self, reason: str) -> None:
        self.open = False
        text = reason.encode(errors="replace")[:REASON_BYTES]
        self.reasons[self.rank, : len(text)] = list(text)
        self.requests.append(self.comm.Iallgather(self.mpi.IN_PLACE, self.reasons))

    def _others_reason(self) -> str:
        for rank, text in enumerate(self.reasons):
            if rank != self.rank and text.any():
                return f"Rank {rank}: " + text.tobytes().rstrip(b"\0").decode(errors="ignore")
        return ""

    def _wait(self, seconds: float = np.inf) -> None:
        start = time.perf_counter()
        while not self.poll():
            waited = time.perf_counter() - start
            if waited > seconds:
                return
            if waited > SPIN_SECONDS:
                time.sleep(min(waited / 16, 0.01))
        self.requests = []

    def _release(self) -> None:
        _unfinished.remove(self)
        self.comm.Free()


def _describe(error: BaseException) -> str:
    return str(error) if isinstance(error, ValueError) and str(error) else repr(error)


@atexit.register
def _leave_at_exit() -> None:
    """A rank that just exited would wait in MPI_Finalize, while the others wait for its sum."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not mpi.Is_initialized() or mpi.Is_finalized():
        return
    if getattr(sys, "last_value", None) and mpi.COMM_WORLD.size > 1:
        # The traceback is out, and the others may be waiting in a call that is not ours.
        sys.stdout.flush()
        mpi.COMM_WORLD.Abort(1)
    for ranks in _unfinished:
        ranks._announce("")
    for ranks in _unfinished:
        ranks._wait()
