"""The ``decode`` command."""

import heapq
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from typing import Annotated, Any

from typer import Argument

from eigenstream.cli import options
from eigenstream.cli.messages import note
from eigenstream.cli.options import text

_LONGEST_LINE = 4096  # bytes: the largest packet, with spaces
_MOST_SHOWN = 5  # damaged lines, and ranges of missing windows
_SORTED_SPAN = 16_384  # windows by which one may be late, and still be put in its place
_BLOCK = 1024  # windows written at once


def decode(
    packets: Annotated[
        str, Argument(metavar="FILE", help="A packet on each line, in hex. - is standard input.")
    ],
    output: Annotated[str, text("FILE", "Write the readings here.")] = "-",
    names: Annotated[list[str] | None, text("NAMES", "The signals', separated by commas.")] = None,
) -> None:
    """Rebuild readings from the packets of a node that was exported with --link."""
    from eigenstream.io import check_output, check_table_format, open_sink
    from eigenstream.link import Decoder

    check_output(output, [packets])
    check_table_format(output)
    decoder, is_live = Decoder(), packets == "-"
    with ExitStack() as stack:
        file = sys.stdin.buffer if is_live else stack.enter_context(open(packets, "rb"))
        windows = _windows(decoder, iter(partial(file.readline, _LONGEST_LINE), b""), packets)
        windows = windows if is_live else _in_order(windows)
        if (first := next(windows, None)) is None:
            raise ValueError(
                f"{packets} holds no whole basis, so no window could be decoded. Give more of the "
                "node's packets, one on each line, in hex."
            )
        shape = len(first.values), decoder.window, decoder.hop
        n_signals = len(first.values) // (decoder.window or 1)
        signals = options.names(names) or [f"x{i}" for i in range(n_signals)]
        if len(signals) != n_signals:
            raise ValueError(f"--names gives {len(signals)}, but there are {n_signals} signals.")
        columns = ["boot", "reading", "flagged", *signals]
        sink = stack.enter_context(open_sink(output, columns, inputs=[packets], live=is_live))
        windows, n_windows, n_flagged = chain([first], windows), 0, 0
        while block := list(islice(windows, 1 if is_live else _BLOCK)):
            if any((len(w.values), decoder.window, decoder.hop) != shape for w in block):
                raise ValueError(f"{packets} mixes windows of two shapes. Split it by node.")
            sink.write(_columns(block, *shape[1:]))
            n_windows += len(block)
            n_flagged += sum(window.is_flagged for window in block)
    _summarise(decoder, n_windows, n_flagged)


def _windows(decoder: Any, lines: Iterable[bytes], path: str) -> Iterator[Any]:
    """A radio damages some packets, so those are reported and passed over."""
    n_damaged = 0
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield from decoder.receive(bytes.fromhex(line.decode("utf-8-sig", "replace")))
        except ValueError as error:
            n_damaged += 1
            if n_damaged <= _MOST_SHOWN:
                cause = "It is not hex." if "fromhex" in str(error) else error
                note(f"Passed over {path}, line {number}. {cause}")
    if n_damaged > _MOST_SHOWN:
        note(f"Passed over {n_damaged:,} lines in all.")


def _in_order(windows: Iterable[Any]) -> Iterator[Any]:
    held: list[Any] = []
    for window in windows:
        heapq.heappush(held, (window.boot, window.number, window))
        if len(held) > _SORTED_SPAN:
            yield heapq.heappop(held)[2]
    yield from (entry[2] for entry in sorted(held))


def _columns(windows: list[Any], window: Any, hop: Any) -> list[Any]:
    """A row for each reading. Of overlapping windows, each gives the readings that it added."""
    import numpy as np

    boots, numbers, values, flags = map(np.array, zip(*windows, strict=True))
    lags = np.arange(window)
    rows, kept = np.nonzero((lags >= window - hop) | (numbers[:, None] == 0))
    readings = values.reshape(len(values), -1, window)[rows, :, kept]
    return [boots[rows], numbers[rows] * hop + kept, flags[rows], *readings.astype(np.float32).T]


def _summarise(decoder: Any, n_windows: int, n_flagged: int) -> None:
    note(f"Decoded {n_windows:,} windows, {n_flagged:,} of them flagged.")
    if gaps := decoder.missing:
        spans = [
            f"{gap[0]}" + f" to {gap[-1]}" * (len(gap) > 1) + f" of boot {boot}" * (boot > 0)
            for boot, gap in gaps[:_MOST_SHOWN]
        ]
        more = ", ..." * (len(gaps) > _MOST_SHOWN)
        note(f"{sum(len(gap) for _, gap in gaps):,} are missing: {', '.join(spans)}{more}")
    if decoder.n_waiting:
        note(f"{decoder.n_waiting:,} packets are damaged, or of a basis that never came whole.")
