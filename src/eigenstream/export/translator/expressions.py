"""Expressions, with one handler for each kind of node."""

import ast
import builtins
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from eigenstream.export.translator import terms
from eigenstream.export.translator.source import Refused, constant_comment
from eigenstream.export.translator.symbols import Symbols
from eigenstream.export.translator.terms import ArrayTerm, Lane, Struct, Term, Value, literal
from eigenstream.export.translator.words import WORDS, across, arithmetic, c_name
from eigenstream.kernels.language import KERNELS
from eigenstream.kernels.state import ARRAY_KINDS, State

Call = Callable[[Any, list[Value]], Term]  # translates a call to a kernel

_COMPARISONS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}


def unknown(node: ast.AST) -> Refused:
    return Refused(f"`{ast.unparse(node).splitlines()[0]}` is outside the kernel language")


class Expressions:
    """Evaluates one kernel's expressions to C."""

    def __init__(self, symbols: Symbols, call: Call, kernel: Any, is_wide: bool) -> None:
        self.symbols = symbols
        self.call = call
        self.kernel = kernel
        self.is_wide = is_wide  # its `lanes` loops become vector code
        self.scope: dict[str, Value] = {}  # the names that are assigned on every path to here

    def value(self, node: ast.expr) -> Value:
        handler = getattr(self, f"_{type(node).__name__}", None)
        if handler is None:
            raise unknown(node)
        return handler(node)

    def number(self, node: ast.expr) -> Term:
        value = self.value(node)
        if not isinstance(value, Term) or value.kind == "None":
            raise Refused(f"`{ast.unparse(node)}` is not a number")
        return value

    def condition(self, node: ast.expr) -> Term:
        return terms.convert(self.number(node), "bool")

    def global_of(self, node: ast.expr) -> Any:
        """The Python object that a name outside the kernel stands for, or None."""
        if not isinstance(node, ast.Name) or node.id in self.kernel.__code__.co_varnames:
            return None
        return self.kernel.__globals__.get(node.id, getattr(builtins, node.id, None))

    def arguments(self, call: ast.Call) -> list[Value]:
        if call.keywords:
            raise Refused("kernels take no keyword arguments")
        return [self.value(argument) for argument in call.args]

    def _Constant(self, node: ast.Constant) -> Value:
        return literal(node.value)

    def _Name(self, node: ast.Name) -> Value:
        if node.id in self.scope:
            return self.scope[node.id]
        if node.id in self.kernel.__code__.co_varnames:
            raise Refused(f"{node.id} may not have been assigned yet")
        value = self.global_of(node)
        if not isinstance(value, int | float):
            raise Refused(f"{node.id} is not a number")
        note = constant_comment(inspect.getmodule(self.kernel) or builtins, node.id)
        return self.symbols.constant(node.id, getattr(value, "single", value), note)

    def _Attribute(self, node: ast.Attribute) -> Value:
        field = self._field(node)
        if isinstance(field, terms.StructList):
            raise Refused(f"`{ast.unparse(node)}` is a list of states, which can only be indexed")
        return field

    def _field(self, node: ast.Attribute) -> Value | terms.StructList:
        parent = self.value(node.value)
        if not isinstance(parent, Struct) or node.attr not in parent.state.fields:
            raise unknown(node)
        state, field = parent.state, parent.state.fields[node.attr]
        if field.role == "setting":
            return self.symbols.setting(state, field)
        text = parent.member(c_name(field.name))
        uses: terms.Uses = frozenset({*parent.uses, (type(state), field.name)})
        content = state.values[field.name]
        if isinstance(content, State):
            return Struct(text, content, parent.owner, uses, is_pointer=False)
        if isinstance(content, list):
            first = Struct(text, content[0], parent.owner, uses, is_pointer=False)
            return terms.StructList(first, len(content))
        if field.kind in ARRAY_KINDS:
            return ArrayTerm(text, self.symbols.shape(state, field), parent.owner, uses)
        return Term(text, terms.number_kind(field.kind), uses=uses, reads=True)

    def _Subscript(self, node: ast.Subscript) -> Value:
        whole = node.value
        array = self._field(whole) if isinstance(whole, ast.Attribute) else self.value(whole)
        if not isinstance(array, ArrayTerm | terms.StructList):
            raise unknown(node)
        if isinstance(lane := self.value(node.slice), Lane):
            return terms.macro("LOAD", "Lanes", *lane.of(array))
        return array.at(self.number(node.slice))

    def _BinOp(self, node: ast.BinOp) -> Value:
        return arithmetic(node.op, self.number(node.left), self.number(node.right))

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return negation(self.condition(node.operand))
        if not isinstance(node.op, ast.USub):
            raise unknown(node)
        term = self.number(node.operand)
        if term.is_literal:
            return literal(-term.value)
        negative = terms.compose(f"-{term.within(terms.ATOM)}", term.kind, terms.UNARY, term)
        return replace(negative, value=None if term.value is None else -term.value)

    def _Compare(self, node: ast.Compare) -> Value:
        sides = [self.number(side) for side in (node.left, *node.comparators)]
        if any(type(op) not in _COMPARISONS for op in node.ops) or any(
            side.writes for side in sides[1:-1]
        ):
            raise unknown(node)
        pairs = zip(node.ops, sides, sides[1:], strict=False)
        return _joined(True, (terms.binary(_COMPARISONS[type(op)], a, b) for op, a, b in pairs))

    def _BoolOp(self, node: ast.BoolOp) -> Value:
        return _joined(isinstance(node.op, ast.And), map(self.condition, node.values))

    def _IfExp(self, node: ast.IfExp) -> Value:
        test = self.condition(node.test)
        if test.value is not None:
            return self.value(node.body if test.value else node.orelse)
        return terms.choice(test, self.number(node.body), self.number(node.orelse))

    def _Call(self, node: ast.Call) -> Value:
        callee = self.global_of(node.func)
        if callee is isinstance and len(node.args) == 2:
            tested, kind = self.value(node.args[0]), self.global_of(node.args[1])
            if isinstance(tested, Struct) and isinstance(kind, type):
                return literal(isinstance(tested.state, kind))
        receiver = []
        if isinstance(node.func, ast.Attribute):
            receiver = [self.value(node.func.value)]
            callee = getattr(type(getattr(receiver[0], "state", None)), node.func.attr, None)
        if callee in KERNELS:
            result = self.call(callee, receiver + self.arguments(node))
            return result if self.is_wide else across(result)
        if not callable(callee) or callee not in WORDS:
            raise Refused(f"{ast.unparse(node.func)} is neither a kernel nor a word for a value")
        arguments = self.arguments(node)
        try:
            inspect.signature(callee if inspect.isfunction(callee) else WORDS[callee]).bind(
                *arguments
            )
        except TypeError as error:
            raise Refused(f"{callee.__name__}: {error}") from None
        return WORDS[callee](*arguments)


def negation(test: Term) -> Term:
    if test.value is not None:
        return literal(not test.value)
    return terms.compose(f"!{test.within(terms.ATOM)}", "bool", terms.UNARY, test)


def _joined(every: bool, tests: Any) -> Term:
    """``and`` or ``or``. What follows a test that settles it is never translated."""
    kept: list[Term] = []
    for test in tests:
        if test.value is None:
            kept.append(test)
        elif test.value != every:
            if not any(earlier.writes for earlier in kept):
                return test
            kept.append(test)
            break
    if len(kept) < 2:
        return kept[0] if kept else literal(every)
    text = (" && " if every else " || ").join(test.within(terms.COMPARISON) for test in kept)
    return terms.compose(text, "bool", terms.AND if every else terms.OR, *kept, ordered=True)
