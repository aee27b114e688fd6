"""Statements, with one handler for each kind of node."""

import ast
from collections import Counter
from dataclasses import replace
from typing import Any

from eigenstream.export.translator import terms, tuning
from eigenstream.export.translator.body import Statement, leaves
from eigenstream.export.translator.expressions import Call, Expressions, negation, unknown
from eigenstream.export.translator.source import Refused, TranslationError, definition
from eigenstream.export.translator.symbols import Symbols
from eigenstream.export.translator.terms import ArrayTerm, Lane, Struct, Term, Value, Variable
from eigenstream.export.translator.words import ARITHMETIC, arithmetic, c_name, length
from eigenstream.kernels import language

_NOTHING = Term("", "None")
_KINDS = {c_type: kind for kind, c_type in terms.C_TYPES.items()}


class Widened(Exception):
    """A local needs a wider type than its first value had, so the kernel is translated again."""


def _stores(node: ast.AST) -> Counter[str]:
    names = (inner for inner in ast.walk(node) if isinstance(inner, ast.Name))
    return Counter(name.id for name in names if isinstance(name.ctx, ast.Store))


class Statements(Expressions):
    """Translates one kernel's body, for one set of argument types and shapes."""

    def __init__(
        self, symbols: Symbols, call: Call, kernel: Any, is_wide: bool, kinds: dict[str, str]
    ) -> None:
        super().__init__(symbols, call, kernel, is_wide)
        self.source, self.tree = definition(kernel)
        self.kinds = kinds  # of the result, as "return", and of the locals that needed widening
        self.has_few_registers = False
        self.stores = _stores(self.tree) + Counter(argument.arg for argument in self.tree.args.args)
        self.variables: dict[str, Variable] = {}
        self.counters: set[str] = set()  # of the loops that enclose this point

    def bind(self, name: str, value: Value) -> Variable:
        """Let a name stand for a C variable that holds ``value``."""
        if isinstance(value, Term):
            kind = self.kinds.get(name, value.kind)
            variable = self.variables.setdefault(name, Variable(c_name(name), terms.C_TYPES[kind]))
            if variable.declarator != "{}":
                raise Refused(f"{name} changes its type")
            kind = _KINDS[variable.c_type]
            self._widen(name, kind, value.kind)
            term = Term(variable.name, kind, uses=frozenset({variable}))
            known = self.stores[name] == 1 and kind == value.kind
            self.scope[name] = replace(term, value=value.value, most=value.most) if known else term
            return variable
        if isinstance(value, Lane):
            raise Refused("a vector loop's counter can only index")
        c_type = self.symbols.type_name(value.state) if isinstance(value, Struct) else "float"
        variable = self.variables.setdefault(name, Variable(c_name(name), c_type, "*{}"))
        if (variable.c_type, variable.declarator) != (c_type, "*{}"):
            raise Refused(f"{name} changes its type")
        uses = frozenset({variable})
        if isinstance(value, Struct):
            self.scope[name] = Struct(variable.name, value.state, variable, uses)
        else:
            self.scope[name] = ArrayTerm(variable.name, value.shape, variable, uses)
        return variable

    def _widen(self, name: str, kind: str, needed: str) -> None:
        if terms.widest(kind, needed) != kind:
            self.kinds[name] = needed
            raise Widened

    def block(self, nodes: list[ast.stmt]) -> list[Statement]:
        block: list[Statement] = []
        for node in nodes:
            try:
                handler = getattr(self, f"_{type(node).__name__}", None)
                if handler is None:
                    raise unknown(node)
                # The comments on a pruned branch do not describe its `else`.
                is_pruned = isinstance(node, ast.If) and self.condition(node.test).value is False
                lines = handler(node)
            except Refused as reason:
                path = self.kernel.__code__.co_filename
                raise TranslationError(f"{path}, line {node.lineno}: {reason}.") from None
            if lines and not is_pruned:
                first = lines[0]
                first.above = self.source.comments_above(node) + first.above
                first.starts_paragraph = bool(block) and self.source.follows_blank_line(node)
                first.beside = first.beside or self.source.trailing.get(node.lineno, "")
            block += lines
            if leaves(block):
                break
        return block

    def _Expr(self, node: ast.Expr) -> list[Statement]:
        if isinstance(node.value, ast.Constant) and isinstance(node.value.value, str):
            return []
        call = self.value(node.value)
        if not isinstance(node.value, ast.Call) or not isinstance(call, Term):
            raise unknown(node)
        return [Statement("{};", call)] if call.writes else []

    def _Assign(self, node: ast.Assign) -> list[Statement]:
        if len(node.targets) > 1:
            raise unknown(node)
        target, source = node.targets[0], node.value
        if not isinstance(target, ast.Name):
            return self._store(target, "=", self.number(source))
        if isinstance(source, ast.Call) and self.global_of(source.func) is language.registers:
            return self._registers(target.id, source)
        return self._assign(target.id, self.value(source))

    def _AnnAssign(self, node: ast.AnnAssign) -> list[Statement]:
        if node.value is None:
            raise unknown(node)
        return self._Assign(ast.Assign([node.target], node.value))

    def _AugAssign(self, node: ast.AugAssign) -> list[Statement]:
        before, amount = self.number(node.target), self.number(node.value)
        after = arithmetic(node.op, before, amount)
        symbol = ARITHMETIC.get(type(node.op))
        if not isinstance(node.target, ast.Name):
            if symbol is None or after.kind == "Lanes":
                return self._store(node.target, "=", after)
            terms.convert(after, before.kind)
            return self._store(node.target, symbol + "=", amount)
        lines = self._assign(node.target.id, after)
        if lines and symbol and after.kind != "Lanes":
            lines[0].pattern = f"{before.text} {symbol}= {{}};"
            lines[0].term = terms.convert(amount, before.kind)
        return lines

    def _assign(self, name: str, value: Value) -> list[Statement]:
        if name in self.counters:
            raise Refused(f"{name} counts a loop, and must not be changed")
        if isinstance(value, ArrayTerm):
            sizes = [size.value for size in value.shape]
            before = getattr(self.scope.get(name), "shape", value.shape)
            if None in sizes or sizes != [size.value for size in before]:
                raise Refused(f"{name} must keep one constant shape")
        elif isinstance(value, Term) and value.kind == "None":
            raise Refused("this call gives no value")
        variable = self.bind(name, value)
        if isinstance(value, Term):
            term = terms.convert(value, _KINDS[variable.c_type])
        elif not isinstance(value, Lane):
            variable.point_into(value.owner)
            term = value.pointer()
        if term.text == variable.name:  # which clang warns of
            return []
        return [Statement(f"{variable.name} = {{}};", term, variable)]

    def _store(self, target: ast.expr, symbol: str, value: Term) -> list[Statement]:
        if not isinstance(target, ast.Attribute | ast.Subscript):
            raise unknown(target)
        place, parent = self.number(target), self.value(target.value)
        if not place.reads or isinstance(parent, Term | Lane):
            raise Refused(f"{ast.unparse(target)} is a setting, which kernels only read")
        if isinstance(target, ast.Attribute) and isinstance(parent, Struct):
            field = type(parent.state), target.attr
            if field in self.symbols.unread:
                return [Statement("(void)({});", value)] if value.writes else []
            place = replace(place, uses=place.uses - {field} | {terms.Written(field)})
        parent.owner.mark_written()
        if isinstance(target, ast.Subscript):
            if isinstance(lane := self.value(target.slice), Lane):
                store = terms.macro(
                    "STORE", "None", *lane.of(parent), terms.convert(value, "Lanes")
                )
                return [Statement("{};", store)]
            if parent.owner.declarator.endswith("]"):  # registers
                self._widen(ast.unparse(target.value), place.kind, value.kind)
            # This refuses an index that the value's call may change.
            terms.compose("", "None", 0, self.number(target.slice), value)
        value = terms.convert(value, place.kind)
        text = f"{place.text} {symbol} {value.text}"
        return [Statement("{};", terms.compose(text, "None", 0, place, value, ordered=True))]

    def _registers(self, name: str, call: ast.Call) -> list[Statement]:
        count = self.number(call.args[0])
        if not count.value or self.stores[name] > 1:
            raise Refused("registers needs a constant count, and a name of its own")
        kind = self.kinds.get(name, "Real")
        variable = Variable(c_name(name), terms.C_TYPES[kind], f"{{}}[{count.value}]")
        self.variables[name], uses = variable, frozenset({variable})
        self.scope[name] = ArrayTerm(variable.name, (count,), variable, uses, kind=kind)
        zero = terms.convert(terms.literal(0), kind)
        zeros = replace(zero, text="{" + zero.text + "}")
        return [Statement(f"{variable.name} = {{}};", zeros, variable)]

    def _Return(self, node: ast.Return) -> list[Statement]:
        result = self.kinds["return"]
        if (node.value is None) != (result == "None"):
            raise Refused(f"this kernel is annotated to return {result}")
        if node.value is None:
            return [Statement("return;", _NOTHING, leaves=True)]
        value = self.number(node.value)
        if result == "Real":
            self._widen("return", result, value.kind)
        return [Statement("return {};", terms.convert(value, result), leaves=True)]

    def _Break(self, node: ast.Break) -> list[Statement]:
        return [Statement("break;", _NOTHING, leaves=True)]

    def _Continue(self, node: ast.Continue) -> list[Statement]:
        return [Statement("continue;", _NOTHING, leaves=True)]

    def _Pass(self, node: ast.Pass) -> list[Statement]:
        return []

    def _While(self, node: ast.While) -> list[Statement]:
        raise Refused("a while loop has no bound: use for with break")

    def _If(self, node: ast.If) -> list[Statement]:
        test = self.condition(node.test)
        if test.value is not None:
            return self.block(node.body if test.value else node.orelse)
        before, branches, scopes = self.scope, [], []
        for nodes in (node.body, node.orelse):
            self.scope = dict(before)
            branches.append(self.block(nodes))
            if not leaves(branches[-1]):
                scopes.append(self.scope)
        if scopes:
            self.scope = {name: scopes[0][name] for name in scopes[0] if name in scopes[-1]}
        if not branches[0]:
            test, branches = negation(test), branches[::-1]
        return [Statement("if ({})", test, None, branches[0], branches[1], leaves=not scopes)]

    def _For(self, node: ast.For) -> list[Statement]:
        match node:
            case ast.For(ast.Name(name), orelse=[]):
                return self._loop(name, *self._range(node.iter), node)
            case ast.For(
                ast.Tuple([ast.Name(first), ast.Name(count)]), ast.Call(word, [matrix]), orelse=[]
            ) if self.global_of(word) is language.groups:
                return self._groups(first, count, length(self.value(matrix)), node)
        raise unknown(node)

    def _groups(self, first: str, count: str, n_rows: Term, node: ast.For) -> list[Statement]:
        """A loop for each size of group, which takes the rows that the next size cannot."""
        counts = tuning.group_sizes(self.kernel, n_rows, self.has_few_registers)
        sizes = [terms.literal(size) for size in counts]
        stops = [*(arithmetic(ast.Mod(), n_rows, size) for size in sizes[1:]), n_rows]
        lines = []
        for start, stop, size in zip([terms.literal(0), *stops], stops, sizes, strict=False):
            self.scope[count] = size
            lines += self._loop(first, start, stop, size, node)
        del self.scope[count]
        return lines

    def _loop(
        self, name: str, start: Term, stop: Term, step: Term, node: ast.For
    ) -> list[Statement]:
        known = start.value is not None and stop.value is not None
        turns = range(start.value, stop.value, step.value) if known else None
        if turns is not None and not turns:
            return []
        if name in self.scope:
            raise Refused(f"{name} is in use: give the loop a counter of its own")
        scope, variables = dict(self.scope), dict(self.variables)
        self.counters.add(name)
        jumps = any(isinstance(inner, ast.Break | ast.Continue) for inner in ast.walk(node))
        counter = "repeat" if name == "_" else c_name(name)
        is_lanes = (
            isinstance(node.iter, ast.Call) and self.global_of(node.iter.func) is language.lanes
        )
        if is_lanes and self.is_wide:
            if jumps or len(turns or ()) < tuning.SHORTEST_VECTOR:
                raise Refused("this loop is better without vector code")
            self.scope[name] = Lane(Term(counter, "int"), Term("width", "int"))
            header = terms.macro("FOR_LANES", "None", Term(counter, "int"), stop)
            lines = [tuning.loop(header, self.block(node.body), stop.value)]
        elif turns and stop.fixed and not jumps:
            lines = []
            for turn in turns:
                self.scope[name] = terms.literal(turn)
                lines += self.block(node.body)
        else:
            self.scope[name] = Term(counter, "int")
            header = self._header(counter, start, stop, step, node)
            lines = [tuning.loop(header, self.block(node.body), len(turns or ()))]
        self.counters.remove(name)
        self.scope, self.variables = scope, variables
        return lines

    def _range(self, node: ast.expr) -> tuple[Term, Term, Term]:
        zero, one = terms.literal(0), terms.literal(1)
        if isinstance(node, ast.Call) and not node.keywords:
            word, count = self.global_of(node.func), len(node.args)
            if word is language.lanes and count == 1:
                return zero, length(self.value(node.args[0])), one
            if word is range and 1 <= count <= 3:
                given = [terms.convert(self.number(bound), "int") for bound in node.args]
                start, stop, step = [zero, *given, one] if count == 1 else [*given, one][:3]
                if not step.value:
                    raise Refused("a loop's step must be a constant other than zero")
                return start, stop, step
        raise Refused("a loop runs over range() or lanes()")

    def _header(self, counter: str, start: Term, stop: Term, step: Term, loop: ast.For) -> Term:
        first, end = f"int32_t {counter} = {start.text}", stop.within(terms.SUM)
        changed = {self.variables.get(name) for name in _stores(loop)}
        if stop.reads or stop.uses & changed:  # Python reads the bound once
            first, end = f"{first}, {counter}_end = {stop.text}", f"{counter}_end"
        advance = {1: f"++{counter}", -1: f"--{counter}"}.get(step.value)
        advance = advance if step.is_literal and advance else f"{counter} += {step.text}"
        text = f"for ({first}; {counter} {'<' if step.value > 0 else '>'} {end}; {advance})"
        return terms.compose(text, "None", 0, start, stop, step, ordered=True)
