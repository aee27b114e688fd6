"""Choices that change only speed. C knows every size, so it can make them for each loop."""

from dataclasses import replace
from typing import Any

from eigenstream.export.translator.body import Statement
from eigenstream.export.translator.terms import Term, Value
from eigenstream.export.translator.words import Helper, length
from eigenstream.kernels import passes

# The most rows for which a pass still fits a Cortex-M's registers.
_MOST_ROWS = dict.fromkeys((passes.project, passes.combine, passes.split, passes.add_outer), 10)
_MOST_ROWS |= {passes.combine_and_add: 10, passes.sweep: 7}


def best_group(kernel: Any, arguments: list[Value]) -> int | None:
    """The GROUP with which a pass needs the fewest loops, as rows left over go one by one."""
    if kernel not in _MOST_ROWS:
        return None
    n_rows = length(arguments[0]).value
    # In place, later groups see what earlier ones left, so the grouping must be Python's.
    if n_rows is None or (kernel is passes.split and arguments[1] == arguments[3]):
        return passes.GROUP
    return min(range(1, _MOST_ROWS[kernel] + 1), key=lambda count: sum(divmod(n_rows, count)))


_LONG = 40  # turns
_FEW = range(5, 11)  # turns that leave no loop, and which GCC might else hand to memset
_UNROLLED = Helper(
    "UNROLLED",
    """\
/* Marks a loop so short that counting its turns would take much of its time. */
#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__OPTIMIZE_SIZE__)
#define UNROLLED _Pragma("GCC unroll 10")
#else
#define UNROLLED
#endif""",
)


def loop(header: Term, body: list[Statement], n_turns: int) -> Statement:
    """A loop, which is marked for unrolling if it repeats one line of plain arithmetic."""
    is_short = len(body) == 1 and body[0].body is None and not body[0].term.writes
    if is_short and (n_turns >= _LONG or n_turns in _FEW):
        return Statement(
            "UNROLLED for ({})", replace(header, uses=header.uses | {_UNROLLED}), body=body
        )
    return Statement("for ({})", header, body=body)
