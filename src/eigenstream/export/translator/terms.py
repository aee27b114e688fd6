"""What a kernel's expression stands for in C: a number, an array or a state."""

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from eigenstream.export.translator.source import Refused
from eigenstream.kernels.state import State

#: Kinds of number, narrowest first, and their C types. ``lanes.h`` defines the last.
C_TYPES = {"bool": "bool", "int": "int32_t", "Counter": "int64_t", "Real": "float"}
C_TYPES["Lanes"] = "lanes"

CHOICE, OR, AND, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(8)  # C's precedence

_OPERATORS: dict[str, tuple[int, Callable[[Any, Any], Any]]] = {
    "+": (SUM, operator.add),
    "-": (SUM, operator.sub),
    "*": (PRODUCT, operator.mul),
    "/": (PRODUCT, operator.floordiv),  # evaluated for integers only
    "%": (PRODUCT, operator.mod),
    "<": (COMPARISON, operator.lt),
    "<=": (COMPARISON, operator.le),
    ">": (COMPARISON, operator.gt),
    ">=": (COMPARISON, operator.ge),
    "==": (COMPARISON, operator.eq),
    "!=": (COMPARISON, operator.ne),
}

Uses = frozenset[Hashable]  # the variables, constants, fields, helpers and functions in a text


@dataclass(frozen=True)
class Written:
    """Among a text's uses: a field that it assigns. One that it reads is (state class, name)."""

    field: tuple[type, str]


@dataclass(frozen=True)
class Helper:
    """A small C function, or some macros, printed only if it is used."""

    name: str
    text: str
    needs: tuple["Helper", ...] = ()


LANES = Helper("LANES", Path(__file__).with_name("lanes.h").read_text(encoding="ascii").strip())


def number_kind(kind: Any) -> Any:
    """The kind of number that an annotation is on one lane of real data."""
    return {"Scalar": "Real", "Lanes": "Real", "Fixed": "int"}.get(kind, kind)


@dataclass(frozen=True)
class Term:
    """A C expression for a number."""

    text: str
    kind: str
    precedence: int = ATOM
    uses: Uses = frozenset()
    value: Any = None  # where it is known when translating
    most: int | None = None  # for a count, which is never negative: its largest value
    fixed: bool = False  # loops up to it are unrolled
    reads: bool = False  # memory
    writes: bool = False
    as_sum: "tuple[Term, int] | None" = None  # for a size such as K + 1: K and 1
    factors: "tuple[Term, ...]" = ()  # of a product of lanes, which a sum can take in

    def within(self, precedence: int) -> str:
        """The text as an operand of something that binds this tightly."""
        return self.text if self.precedence >= precedence else f"({self.text})"

    @property
    def is_literal(self) -> bool:
        return self.value is not None and not self.uses


@dataclass(eq=False)
class Variable:
    """A parameter or local of a C function."""

    name: str
    c_type: str
    declarator: str = "{}"  # or "*{}", or "{}[5]"
    is_written_through: bool = False
    aliases: list["Variable"] = field(default_factory=list)  # those that it may point into

    def mark_written(self) -> None:
        if not self.is_written_through:
            self.is_written_through = True
            for other in self.aliases:
                other.mark_written()

    def point_into(self, other: "Variable") -> None:
        self.aliases.append(other)
        if self.is_written_through:
            other.mark_written()

    def as_count(self) -> Term:
        return Term(self.name, "int", uses=frozenset({self}))

    def declaration(self, constant: bool = False) -> str:
        if self.declarator != "{}":
            constant = self.declarator == "*{}" and not self.is_written_through
        return "const " * constant + f"{self.c_type} {self.declarator.format(self.name)}"


@dataclass(frozen=True)
class ArrayTerm:
    """A vector, or a matrix stored row after row."""

    base: str
    shape: tuple[Term, ...]
    owner: Variable
    uses: Uses
    offset: Term = Term("0", "int", value=0, most=0)
    kind: str = "Real"

    def at(self, index: Term) -> "ArrayTerm | Term":
        size = self.shape[0].value
        if index.kind != "int":
            raise Refused(f"an index must be an int, not a {index.kind}")
        if index.value is not None and (
            index.value < 0 or (size is not None and index.value >= size)
        ):
            raise Refused(f"index {index.value} is outside an array of {size}")
        if len(self.shape) == 2:
            offset = binary("*", index, self.shape[1])
            return replace(self, shape=self.shape[1:], offset=offset)
        place = binary("+", self.offset, index)
        entry = compose(f"{self.base}[{place.text}]", self.kind, ATOM, place)
        return replace(entry, uses=entry.uses | self.uses, reads=True)

    def pointer(self) -> Term:
        start = self.offset
        text = self.base if start.text == "0" else f"&{self.base}[{start.text}]"
        return replace(compose(text, "pointer", UNARY, start), uses=self.uses | start.uses)


@dataclass(frozen=True)
class Struct:
    """A state, by pointer or as a member of another."""

    text: str
    state: State
    owner: Variable
    uses: Uses
    is_pointer: bool = True

    def member(self, name: str) -> str:
        return self.text + ("->" if self.is_pointer else ".") + name

    def pointer(self) -> Term:
        return Term("&" * (not self.is_pointer) + self.text, "pointer", UNARY, self.uses)


@dataclass(frozen=True)
class StructList:
    """A list of nested states. ``member`` is as if the array were its first item."""

    member: Struct
    length: int

    def at(self, index: Term) -> Struct:
        if index.kind != "int" or index.writes or not 0 <= (index.value or 0) < self.length:
            raise Refused(f"{index.text} is no index for a list of {self.length}")
        member = self.member
        return replace(member, text=f"{member.text}[{index.text}]", uses=member.uses | index.uses)


@dataclass(frozen=True)
class Lane:
    """The counter of a vector loop. It only indexes, and stands for ``width`` entries."""

    first: Term
    width: Term

    def of(self, vector: Any) -> tuple[Term, Term]:
        """The first entry that it picks, and their number."""
        first = vector.at(self.first)
        if not isinstance(first, Term) or first.kind != "Real":
            raise Refused("vector code takes its lanes from a vector")
        return first, self.width


Value = Term | ArrayTerm | Struct | Lane


def float_text(value: float) -> str:
    """The shortest literal that reads back as the same float32."""
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if not np.isfinite(single):
        raise Refused(f"{value:g} is outside float32's range")
    return str(single) + "f"


def literal(value: Any) -> Term:
    if isinstance(value, bool):
        return Term(str(value).lower(), "bool", value=value)
    precedence = UNARY if str(value).startswith("-") else ATOM
    if isinstance(value, int):
        kind = "int" if abs(value) < 2**31 else "Counter"
        return Term(str(value), kind, precedence, value=value, most=value if value >= 0 else None)
    if isinstance(value, float):
        return Term(float_text(value), "Real", precedence, value=float(np.float32(value)))
    raise Refused(f"{value!r} is not a real number")


def compose(text: str, kind: str, precedence: int, *parts: Term, ordered: bool = False) -> Term:
    """A term made of others. Unless they are ``ordered``, C may evaluate them in any order."""
    writes = any(part.writes for part in parts)
    if writes and not ordered and sum(part.reads or part.writes for part in parts) > 1:
        raise Refused("C may run this call before or after its neighbours: name its result first")
    uses = frozenset().union(*(part.uses for part in parts))
    return Term(text, kind, precedence, uses, reads=any(p.reads for p in parts), writes=writes)


def widest(*kinds: str) -> str:
    return max(kinds, key=list(C_TYPES).index)


def convert(term: Term, kind: str) -> Term:
    """Widen a number, with a cast wherever a careful compiler would warn."""
    if term.kind == kind:
        return term
    if widest(term.kind, kind) != kind and (term.kind, kind) != ("Counter", "int"):
        raise Refused(f"a {term.kind} stands where {kind} is needed")
    if kind == "Lanes":
        return macro("SPLAT", kind, convert(term, "Real"))
    if kind == "Real" and term.is_literal:
        return literal(float(term.value))
    if kind == "Counter":
        return replace(term, kind=kind)
    text = f"({C_TYPES[kind]}){term.within(UNARY)}"
    return replace(term, text=text, kind=kind, precedence=UNARY, most=None, as_sum=None)


def binary(symbol: str, left: Term, right: Term, least_kind: str = "int") -> Term:
    """Arithmetic or a comparison. Sizes keep their names, though their values are known."""
    precedence, evaluate = _OPERATORS[symbol]
    kind = widest(left.kind, right.kind, least_kind)
    if kind == "Lanes":
        return _on_lanes(symbol, left, right)
    left, right = convert(left, kind), convert(right, kind)
    compares = precedence == COMPARISON
    known = left.value is not None and right.value is not None
    if known and compares:
        return literal(bool(evaluate(left.value, right.value)))
    if kind != "Real" and (simpler := _simplify(symbol, left, right)):
        return simpler
    text = f"{left.within(precedence + compares)} {symbol} {right.within(precedence + 1)}"
    result = compose(text, "bool" if compares else kind, precedence, left, right)
    if kind == "Real" or not known:
        return result
    exact = literal(evaluate(left.value, right.value))
    as_sum = (left, right.value) if symbol == "+" and right.is_literal else None
    return (
        replace(result, value=exact.value, most=exact.most, as_sum=as_sum) if result.uses else exact
    )


def _on_lanes(symbol: str, left: Term, right: Term) -> Term:
    """Vector arithmetic. GCC fuses no product into a sum on Helium, unless it is told to."""
    if symbol not in "+-*":
        raise Refused(f"vector code has no {symbol}")
    if symbol == "+" and right.factors:
        name = "ADD_PRODUCT" if right.factors[0].kind == "Lanes" else "ADD_SCALED"
        return macro(name, "Lanes", convert(left, "Lanes"), *right.factors)
    left, right = (convert(side, widest(side.kind, "Real")) for side in (left, right))
    precedence = _OPERATORS[symbol][0]
    text = f"{left.within(precedence)} {symbol} {right.within(precedence + 1)}"
    factors = (left, right) if right.kind == "Lanes" else (right, left)
    return replace(
        compose(text, "Lanes", precedence, left, right), factors=factors * (symbol == "*")
    )


def _simplify(symbol: str, left: Term, right: Term) -> Term | None:
    """Keep indices plain, and let loops over rows that cannot exist be pruned."""
    if left.writes or right.writes:
        return None
    if symbol in "+-" and right.text == "0":
        return left
    if symbol in "+-" and left.as_sum and right.is_literal:
        size, extra = left.as_sum[0], _OPERATORS[symbol][1](left.as_sum[1], right.value)
        return binary("+" if extra >= 0 else "-", size, literal(abs(extra)))
    if symbol == "+" and left.text == "0":
        return right
    if symbol == "*" and left.text == "0":
        return left
    if symbol == "%" and left.most is not None and left.most < (right.value or 0):
        return left
    return literal(0) if symbol == "-" and left.text == right.text else None


def choice(condition: Term, if_true: Term, if_false: Term) -> Term:
    kind = widest(if_true.kind, if_false.kind)
    if_true, if_false = convert(if_true, kind), convert(if_false, kind)
    if condition.value is not None:
        return if_true if condition.value else if_false
    text = f"{condition.within(OR)} ? {if_true.within(OR)} : {if_false.within(OR)}"
    return compose(text, kind, CHOICE, condition, if_true, if_false, ordered=True)


def invoke(name: str, kind: str, needs: Hashable, *arguments: Term) -> Term:
    """A call of a C function, whose definition ``needs`` stands for."""
    call = compose(f"{name}({', '.join(a.text for a in arguments)})", kind, ATOM, *arguments)
    return replace(call, uses=call.uses | {needs})


def macro(name: str, kind: str, *arguments: Term) -> Term:
    """A macro of ``lanes.h``, which may repeat its arguments."""
    if any(argument.writes for argument in arguments) and name != "ACROSS":
        raise Refused("vector code may run this call twice: name its result first")
    return invoke(name, kind, LANES, *arguments)
