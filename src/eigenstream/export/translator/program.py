"""A program: each kernel that is reached, specialised on its arguments' states and shapes."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

from eigenstream.export.translator import body, terms, tuning
from eigenstream.export.translator.source import Refused, TranslationError, definition
from eigenstream.export.translator.statements import Statements, Widened
from eigenstream.export.translator.symbols import NamedConstant, Symbols
from eigenstream.export.translator.terms import ArrayTerm, Lane, Struct, Term, Value, Variable
from eigenstream.kernels.language import kind_of
from eigenstream.kernels.state import ARRAY_KINDS, State


@dataclass(eq=False)
class Function:
    """One C function. Calls hold a placeholder until every function is known and can be named."""

    kernel: Any
    placeholder: str
    traits: list[str]  # what may tell it from the kernel's other functions
    result: str
    parameters: dict[str, Variable]
    block: list[body.Statement]
    is_out_of_line: bool = False  # with Helium

    @property
    def uses(self) -> terms.Uses:
        return body.uses_of(self.block)

    @property
    def needed(self) -> dict[str, Variable]:
        """The parameters that are left after pruning."""
        uses = self.uses
        return {name: variable for name, variable in self.parameters.items() if variable in uses}

    def signature(self) -> str:
        parameters = ", ".join(variable.declaration() for variable in self.needed.values())
        return f"({parameters or 'void'})"

    def lines(self) -> list[str]:
        return body.Printer(self.block, list(self.needed.values())).lines


def kinds_of(kernel: Any) -> tuple[dict[str, Any], str]:
    """The kinds of a kernel's parameters, by name, and of its result."""
    annotations = inspect.get_annotations(kernel, eval_str=True)
    names = list(inspect.signature(kernel).parameters)
    kinds = {
        name: kind_of(annotations.get(name, State if name == "self" else "")) for name in names
    }
    result = terms.number_kind(kind_of(annotations.get("return", "")))
    if "" in kinds.values() or result not in (*terms.C_TYPES, "None"):
        code = kernel.__code__
        raise TranslationError(
            f"{code.co_filename}, line {definition(kernel)[1].lineno}: {kernel.__name__} needs "
            "annotated parameters, and must return a number or None."
        )
    return kinds, result


class Program:
    """Translates the kernels that work on one state."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self._functions: dict[Any, Function | None] = {}
        self._by_text: dict[Any, Function] = {}

    def call(self, kernel: Any, arguments: list[Value]) -> Term:
        """A call from one kernel to another."""
        function = self.specialise(kernel, arguments)
        given: dict[str, Any] = {}
        for (name, kind), argument in zip(kinds_of(kernel)[0].items(), arguments, strict=True):
            if isinstance(argument, Lane):
                given[name], given["width"] = argument.first, argument.width
            elif isinstance(argument, Term):
                given[name] = terms.convert(argument, _received(kind, argument))
                if argument.writes and name not in function.needed:
                    raise Refused(f"{kernel.__name__} ignores {name}: name this result first")
            else:
                given[name] = argument
                given[f"{name}_count"] = (
                    argument.shape[0] if isinstance(argument, ArrayTerm) else None
                )
        passed, reads, writes = [], False, False
        for name, parameter in function.needed.items():
            argument = given[name]
            if not isinstance(argument, Term):
                if parameter.is_written_through:
                    argument.owner.mark_written()
                argument, reads = argument.pointer(), True
            writes |= parameter.is_written_through
            passed.append(argument)
        call = terms.invoke(function.placeholder, function.result, function, *passed)
        return replace(call, reads=call.reads or reads, writes=call.writes or writes)

    def specialise(self, kernel: Any, arguments: list[Value]) -> Function:
        kinds = kinds_of(kernel)[0]
        if len(kinds) != len(arguments):
            raise Refused(f"{kernel.__name__} takes {len(kinds)} arguments")
        pairs = zip(kinds.items(), arguments, strict=True)
        each = [self._traits(name, kind, argument) for (name, kind), argument in pairs]
        # A matrix's height comes last, as it says the least about a function.
        traits = [trait for own in each for trait in own[:1]]
        traits += [trait for own in each for trait in own[1:]]
        key = kernel, *traits
        if key not in self._functions:
            self._functions[key] = None
            try:
                function = self._translate(kernel, arguments, traits)
            finally:
                del self._functions[key]
            text = kernel, function.signature(), *function.lines()
            self._functions[key] = self._by_text.setdefault(text, function)
        found = self._functions[key]
        if found is None:
            raise Refused("recursion has no bound")
        return found

    def _traits(self, name: str, kind: Any, argument: Value) -> list[str]:
        """All that a function may assume of one argument."""
        if isinstance(kind, type):
            if isinstance(argument, Struct) and isinstance(argument.state, kind):
                return [type(argument.state).__name__]
        elif kind in ARRAY_KINDS:
            if isinstance(argument, ArrayTerm) and len(argument.shape) == 1 + ("Matrix" in kind):
                return [_describe(size) for size in reversed(argument.shape)]
        elif isinstance(argument, Lane) and kind == "int":
            return ["lanes"]
        elif isinstance(argument, Term) and argument.kind != "None":
            if kind != "Fixed":
                return ["lanes" * (argument.kind == "Lanes")]
            if argument.value is not None:
                return [str(argument.value)]
        raise Refused(f"the argument for {name} is not a {getattr(kind, '__name__', kind)}")

    def _translate(self, kernel: Any, given: list[Value], traits: list[str]) -> Function:
        """Translate a kernel as vector code if all of it can be, and else one lane at a time."""
        try:
            return self._attempt(kernel, given, traits, is_wide=True)
        except (Refused, TranslationError):
            if "lanes" not in kernel.__code__.co_names or "lanes" in traits:
                raise
        return self._attempt(kernel, given, traits, is_wide=False)

    def _attempt(
        self, kernel: Any, given: list[Value], traits: list[str], is_wide: bool
    ) -> Function:
        kinds, result = kinds_of(kernel)
        widened = {"return": result}
        while True:
            translator = Statements(self.symbols, self.call, kernel, is_wide, widened)
            for (name, kind), argument in zip(kinds.items(), given, strict=True):
                _receive(translator, name, kind, argument)
            parameters = dict(translator.variables)
            try:
                block = body.prune(_tuned_body(translator, given))
            except Widened:
                if not widened.keys() & parameters.keys():
                    continue
                raise Refused(f"{kernel.__name__} gives a parameter a wider value") from None
            if result != "None" and not body.leaves(block):
                raise Refused(f"{kernel.__name__} may end without returning a value")
            placeholder = f"@{len(self._by_text)}@"
            function = Function(kernel, placeholder, traits, widened["return"], parameters, block)
            function.is_out_of_line = _is_long_pass(kernel, given)
            return function


def _tuned_body(translator: Statements, given: list[Value]) -> list[body.Statement]:
    """A kernel's body. A pass has a second one, if Helium needs smaller groups of rows."""
    kernel, nodes = translator.kernel, translator.tree.body
    if kernel not in tuning.MOST_ROWS or not isinstance(given[0], ArrayTerm):
        return translator.block(nodes)
    scope, variables, blocks = translator.scope, translator.variables, {}
    for has_few in sorted({False, _is_long_pass(kernel, given)}):
        sizes = tuple(tuning.group_sizes(kernel, given[0].shape[0], has_few))
        translator.scope = scope | {"GROUP": terms.literal(sizes[-1])}
        translator.variables, translator.has_few_registers = dict(variables), has_few
        blocks[sizes] = translator.block(nodes)
    usual, *others = blocks.values()
    test = Term("FEW_REGISTERS", "bool")
    choice = [body.Statement("if ({})", test, None, b, usual, body.leaves(b)) for b in others]
    return choice or usual


def _is_long_pass(kernel: Any, given: list[Any]) -> bool:
    return kernel in tuning.MOST_ROWS and given[0].shape[1].value >= tuning.LONG_ROW


def _received(kind: Any, argument: Term) -> str:
    """The kind of number that a parameter holds: a real one can take lanes."""
    own = terms.number_kind(kind)
    return terms.widest(own, argument.kind) if own == "Real" else own


def _is_constant(size: Term) -> bool:
    return size.value is not None and all(isinstance(used, NamedConstant) for used in size.uses)


def _describe(size: Term) -> str:
    if size.value is None:
        return f"up to {size.most}"
    return size.text if _is_constant(size) else str(size.value)


def _receive(translator: Statements, name: str, kind: Any, argument: Value) -> None:
    """Bind a parameter. A count that is known only at run time follows its array."""
    if kind == "Fixed" and isinstance(argument, Term):
        translator.scope[name] = replace(terms.literal(argument.value), fixed=True)
    elif isinstance(argument, Term):
        translator.bind(name, Term("", _received(kind, argument)))
    elif isinstance(argument, Lane):
        first, width = translator.bind(name, Term("", "int")), Variable("width", "int32_t")
        translator.variables["width"] = width
        translator.scope[name] = Lane(first.as_count(), width.as_count())
    elif isinstance(argument, Struct):
        translator.bind(name, argument)
    else:
        translator.bind(name, argument)
        count = argument.shape[0]
        if count.value is None:
            variable = translator.bind(f"{name}_count", Term("", "int"))
            count = replace(variable.as_count(), most=count.most)
        elif not _is_constant(count):
            count = terms.literal(count.value)
        translator.bind(name, replace(argument, shape=(count, *argument.shape[1:])))
