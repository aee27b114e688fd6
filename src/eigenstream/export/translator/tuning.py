"""Choices that change only speed. C knows every size, so it can make them for each loop."""

from dataclasses import replace
from typing import Any

from eigenstream.export.translator.body import Statement
from eigenstream.export.translator.terms import LANES, Term
from eigenstream.kernels import passes
from eigenstream.kernels.language import GROUP

# The most rows for which a pass still fits a Cortex-M's registers: in each of several groups, in a
# lone one, which needs fewer for addresses, and with Helium, which has eight vectors.
MOST_ROWS: dict[Any, tuple[int, int, int]] = {
    **dict.fromkeys((passes.project, passes.combine, passes.split, passes.add_outer), (10, 12, 5)),
    passes.combine_and_add: (10, 12, 1),
    passes.sweep: (7, 10, 2),
}
_ANY_ROWS = (1, 3, 9)  # for a count that is not known; each divides the next
SHORTEST_VECTOR = 4  # that gains by vector code
LONG_ROW = 16  # from here on, Helium gains more by small groups than it spends on starting them
_LONG = 40  # turns
_FEW = range(5, 13)  # turns that leave no loop, and which GCC might else hand to memset


def group_sizes(kernel: Any, n_rows: Term, has_few_registers: bool) -> list[int]:
    """The groups, ascending, with which a pass needs the fewest loops and the least code."""
    most, alone, fewer = MOST_ROWS.get(kernel, (GROUP, GROUP, GROUP))
    if has_few_registers:
        most = alone = fewer
    if n_rows.value is None:
        return [size for size in _ANY_ROWS if size <= min(most, n_rows.most or most)]
    n = int(n_rows.value)
    if n <= alone:
        return [max(n, 1)]
    size = min(range(most, 0, -1), key=lambda size: (-(-n // size), n % size > 0))
    return [n % size, size] if n % size else [size]


def loop(header: Term, body: list[Statement], n_turns: int) -> Statement:
    """A loop, which is marked for unrolling if it repeats one line of plain arithmetic."""
    is_short = len(body) == 1 and body[0].body is None and not body[0].term.writes
    if is_short and (n_turns >= _LONG or n_turns in _FEW):
        return Statement("UNROLLED {}", replace(header, uses=header.uses | {LANES}), body=body)
    return Statement("{}", header, body=body)
