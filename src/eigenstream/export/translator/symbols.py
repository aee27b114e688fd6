"""The names that all of a program's functions share: types, sizes, settings and constants."""

import ast
import re
from dataclasses import dataclass, replace
from typing import Any

from eigenstream.export.translator import terms
from eigenstream.export.translator.source import field_comment
from eigenstream.export.translator.terms import Term
from eigenstream.export.translator.words import arithmetic, c_name
from eigenstream.kernels.state import Field, State


@dataclass(frozen=True)
class NamedConstant:
    """A named number: a module's constant, a setting or a size."""

    name: str
    value: Any
    comment: str


class Symbols:
    """The names for one state, whose C type is ``PREFIX_state``."""

    def __init__(self, prefix: str, state: State) -> None:
        self.prefix = prefix
        self.state = state
        self.constants: dict[str, NamedConstant] = {}
        self.unread: set[tuple[type, str]] = set()  # scratch numbers, which need not be assigned

    def type_name(self, state: State) -> str:
        words = re.sub(r"(?<=.)(?=[A-Z])", "_", type(state).__name__).lower()
        return f"{self.prefix}_{'state' if state is self.state else words}"

    def constant(self, name: str, value: Any, comment: str = "") -> Term:
        term = terms.literal(value)
        if term.kind == "bool":
            return term
        wanted = NamedConstant(c_name(name.upper().lstrip("_")), term.value, comment)
        while self.constants.setdefault(wanted.name, wanted) != wanted:
            wanted = replace(wanted, name=wanted.name + "_")
        return replace(term, text=wanted.name, precedence=terms.ATOM, uses=frozenset({wanted}))

    def setting(self, state: State, field: Field) -> Term:
        comment = field_comment(type(state), field.name)
        term = self.constant(field.name, getattr(state, field.name), comment)
        return terms.convert(term, terms.number_kind(field.kind))

    def size(self, formula: str) -> Term:
        """A size such as ``k + 1``, in terms of the named sizes."""

        def evaluate(node: ast.expr) -> Term:
            if isinstance(node, ast.Name):
                return self.constant(node.id, int(self.state.settings[node.id]))
            if isinstance(node, ast.BinOp):
                return arithmetic(node.op, evaluate(node.left), evaluate(node.right))
            return terms.literal(eval(ast.unparse(node), {}, self.state.settings))

        return evaluate(ast.parse(formula, mode="eval").body)

    def shape(self, state: State, field: Field) -> tuple[Term, ...]:
        is_empty = state.values[field.name].size == 0
        return tuple(self.size("0" if is_empty else formula) for formula in field.shape)
