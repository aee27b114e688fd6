"""A program: each kernel that is reached, specialised on its arguments' states and shapes."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

from eigenstream.export.translator import body, terms, tuning
from eigenstream.export.translator.source import (
    Refused,
    TranslationError,
    definition,
)
from eigenstream.export.translator.statements import Statements, Widened
from eigenstream.export.translator.symbols import NamedConstant, Symbols
from eigenstream.export.translator.terms import C_TYPES, ArrayTerm, Struct, Term, Value, Variable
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
    if "" in kinds.values() or result not in (*C_TYPES, "None"):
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
            if isinstance(argument, Term):
                given[name] = terms.convert(argument, terms.number_kind(kind))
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
        kinds, result = kinds_of(kernel)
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
            function = self._translate(kernel, kinds, result, arguments, traits)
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
        elif isinstance(argument, Term) and argument.kind != "None":
            if kind != "Fixed":
                return []
            if argument.value is not None:
                return [str(argument.value)]
        raise Refused(f"the argument for {name} is not a {getattr(kind, '__name__', kind)}")

    def _translate(
        self, kernel: Any, kinds: dict[str, Any], result: str, given: list[Value], traits: list[str]
    ) -> Function:
        widened: dict[str, str] = {}
        while True:
            translator = Statements(self.symbols, self.call, kernel, result, widened)
            for (name, kind), argument in zip(kinds.items(), given, strict=True):
                _receive(translator, name, kind, argument)
            if kernel in tuning.MOST_ROWS and isinstance(given[0], ArrayTerm):
                group = tuning.group_sizes(kernel, given[0].shape[0])[-1]
                translator.scope["GROUP"] = terms.literal(group)
            parameters = dict(translator.variables)
            try:
                block = body.prune(translator.block(translator.tree.body))
            except Widened:
                if not widened.keys() & parameters.keys():
                    continue
                raise Refused(f"{kernel.__name__} gives a parameter a wider value") from None
            if result != "None" and not body.leaves(block):
                raise Refused(f"{kernel.__name__} may end without returning a value")
            placeholder = f"@{len(self._by_text)}@"
            return Function(kernel, placeholder, traits, result, parameters, block)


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
        translator.bind(name, Term("", terms.number_kind(kind)))
    elif isinstance(argument, Struct):
        translator.bind(name, argument)
    else:
        translator.bind(name, argument)
        count = argument.shape[0]
        if count.value is None:
            variable = translator.bind(f"{name}_count", Term("", "int"))
            count = Term(variable.name, "int", uses=frozenset({variable}), most=count.most)
        elif not _is_constant(count):
            count = terms.literal(count.value)
        translator.bind(name, replace(argument, shape=(count, *argument.shape[1:])))
