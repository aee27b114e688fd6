"""A translation unit: public functions, and all that they reach, as the parts of two C files."""

import inspect
import math
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from eigenstream.export.translator import terms
from eigenstream.export.translator.body import INDENT, comment, walk, with_comment, wrap
from eigenstream.export.translator.program import Function, Program, kinds_of
from eigenstream.export.translator.source import Refused, TranslationError, field_comment
from eigenstream.export.translator.symbols import NamedConstant, Symbols
from eigenstream.export.translator.terms import (
    C_TYPES,
    ArrayTerm,
    Helper,
    Struct,
    Term,
    Value,
    Variable,
)
from eigenstream.export.translator.words import c_name
from eigenstream.kernels.state import ARRAY_KINDS, State


@dataclass
class Entry:
    """A kernel to publish as ``PREFIX_name``. It takes the state, and then only arrays.

    ``shapes`` gives each array's shape in the state's sizes. With ``statuses``, which names the
    integers that the kernel returns, the result is a ``PREFIX_status``.
    """

    name: str
    kernel: Any
    shapes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    statuses: Mapping[int, str] | None = None
    is_static: bool = False  # only a template's function calls it


@dataclass
class Argument:
    """An array that a public function reads or, if ``is_output``, writes."""

    name: str
    shape: tuple[int, ...]
    is_output: bool
    dtype: str = "float32"

    @property
    def c_type(self) -> str:
        return "float" if self.dtype == "float32" else f"{self.dtype}_t"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass
class Public:
    """A public function as its callers see it. ``result`` is a key of C_TYPES, or "None"."""

    name: str
    result: str
    arguments: list[Argument]
    prototype: str = ""
    comment: str = ""


@dataclass
class StoredMember:
    """Something learnt: its name in the Python state's arrays, and its place in the C struct."""

    name: str
    member: str
    values: Any


class Unit:
    """The C for some entries on a float32 state, whose values ``PREFIX_init`` restores.

    ``sizes`` names the state's sizes in the header: ``{"n": "N_FEATURES"}`` gives the macro
    ``PREFIX_N_FEATURES``. ``members`` are further lines for the struct, among them ``layout``,
    which every public function checks. ``reserved`` names the templates' own functions.
    """

    def __init__(
        self,
        prefix: str,
        state: State,
        entries: Sequence[Entry],
        sizes: Mapping[str, str],
        members: Sequence[str],
        reserved: Sequence[str],
    ) -> None:
        self._symbols = Symbols(prefix, state)
        self._prefix, self._members, self._entries = prefix, members, entries
        self._reserved = {f"{prefix}_{name}" for name in reserved}
        self._macros = {
            self._symbols.size(size).text: f"{prefix.upper()}_{name}"
            for size, name in sizes.items()
        }
        self.macros = {f"{prefix.upper()}_{name}": state.settings[s] for s, name in sizes.items()}
        self.statuses = {
            f"{prefix.upper()}_{name}": value
            for entry in entries
            for value, name in (entry.statuses or {}).items()
        }
        self.public: dict[str, Public] = {}
        published = self._translate()
        self.structs = list(dict.fromkeys(self._structs(state)))
        self.stored = list(self._stored(state, "", ""))
        self.starting = [part for part in self.stored if part.values.any()]  # the rest start at 0
        self.n_numbers = self._count(state)  # in the struct
        self.constants = _text(self._constants())
        self.helpers = [used.text for used in self._reached if isinstance(used, Helper)]
        self.functions = self._functions(published)

    def _translate(self) -> list[Function]:
        """Translate the entries, and again as long as that shows working space to be unread."""
        while True:
            program = Program(self._symbols)
            published = [self._publish(program, entry) for entry in self._entries]
            self._reached: dict[Hashable, None] = {}  # each after all that it needs
            for function in published:
                self._reach(function.uses)
            written = {used.field for used in self._reached if isinstance(used, terms.Written)}
            unread = {key for key in written if key not in self._reached and _is_scratch(*key)}
            if not unread:
                self._reached |= dict.fromkeys(written)
                return published
            self._symbols.unread |= unread

    def _publish(self, program: Program, entry: Entry) -> Function:
        symbols, owner = self._symbols, Variable("", "")
        names = list(kinds_of(entry.kernel)[0])
        shapes = [tuple(map(symbols.size, entry.shapes[name])) for name in names[1:]]
        given: list[Value] = [Struct("", symbols.state, owner, frozenset())]
        given += [ArrayTerm("", shape, owner, frozenset()) for shape in shapes]
        try:
            function = program.specialise(entry.kernel, given)
        except Refused as reason:
            code = entry.kernel.__code__
            raise TranslationError(
                f"{code.co_filename}, line {code.co_firstlineno}: {reason}."
            ) from None
        state, *arrays = function.parameters.values()
        declarations, arguments = [state.declaration()], []
        for array, shape in zip(arrays, shapes, strict=True):
            sized = f"{array.name}[{self._in_header(shape)}]"
            declarations.append(array.declaration().replace(f"*{array.name}", sized))
            arguments.append(
                Argument(array.name, tuple(s.value for s in shape), array.is_written_through)
            )
        result = C_TYPES.get(function.result, "void")
        if entry.statuses:
            result = f"{self._prefix}_status"
            for line in walk(function.block):
                if line.pattern == "return {};":
                    line.term = self._status(line.term, entry.statuses)
        name = f"{self._prefix}_{entry.name}"
        prototype = _text(
            ["static " * entry.is_static + f"{result} {name}({', '.join(declarations)})"]
        )
        doc = _text(comment(inspect.getdoc(entry.kernel) or "", "/**"))
        self.public[entry.name] = Public(name, function.result, arguments, prototype, doc)
        return function

    def _status(self, term: Term, statuses: Mapping[int, str]) -> Term:
        if term.value in statuses:
            return Term(f"{self._prefix.upper()}_{statuses[term.value]}", "int")
        return replace(term, text=f"({self._prefix}_status){term.within(terms.UNARY)}")

    def _in_header(self, shape: Sequence[Term]) -> str:
        """The number of entries, in names that cannot clash with a user's."""
        size = shape[0] if len(shape) == 1 else terms.binary("*", shape[0], shape[1])

        def rename(word: re.Match[str]) -> str:
            return self._macros.get(word[0]) or str(self._symbols.constants[word[0]].value)

        return re.sub(r"[A-Z]\w*", rename, size.text)

    def _reach(self, uses: Any) -> None:
        for used in sorted(uses, key=_order):
            if used not in self._reached:
                self._reach(used.uses if isinstance(used, Function) else getattr(used, "needs", ()))
                self._reached[used] = None

    def _fields(self, state: State) -> Iterator[tuple[str, Any]]:
        """The fields that some function reaches: first what is learnt, then working space."""
        for role in ("stored", "scratch"):
            for name, declared in state.fields.items():
                if declared.role == role and (type(state), name) in self._reached:
                    yield name, state.values[name]

    def _count(self, content: Any) -> int:
        if isinstance(content, State):
            content = [part for _, part in self._fields(content)]
        return sum(map(self._count, content)) if isinstance(content, list) else int(content.size)

    def _structs(self, state: State) -> Iterator[str]:
        lines: list[str] = []
        in_scratch = False
        for name, content in self._fields(state):
            declared = state.fields[name]
            if isinstance(content, State):
                yield from self._structs(content)
                member = f"{self._symbols.type_name(content)} {c_name(name)};"
            elif isinstance(content, list):
                yield from self._structs(content[0])
                member = f"{self._symbols.type_name(content[0])} {c_name(name)}[{len(content)}];"
            elif declared.kind in ARRAY_KINDS:
                size = self._in_header(self._symbols.shape(state, declared))
                member = f"float {c_name(name)}[{size if content.size else 1}];"
            else:
                member = f"{C_TYPES[terms.number_kind(declared.kind)]} {c_name(name)};"
            if declared.role == "scratch" and not in_scratch:
                lines, in_scratch = [*lines, "/* Working space. */"], True
            lines += with_comment(member, field_comment(type(state), name))
        summary = (inspect.getdoc(type(state)) or "").partition("\n")[0]
        if state is self._symbols.state:
            summary = "All that is learnt, and working space. It holds no pointers."
            lines += self._members
        members = [INDENT + line for line in lines or ["char unused;"]]
        closing = f"}} {self._symbols.type_name(state)};"
        yield _text([*comment(summary, "/**"), "typedef struct {", *members, closing])

    def _stored(self, state: State, path: str, struct: str) -> Iterator[StoredMember]:
        for name, content in self._fields(state):
            if isinstance(content, State):
                yield from self._stored(content, f"{path}{name}.", f"{struct}{c_name(name)}.")
            elif isinstance(content, list):
                for i, item in enumerate(content):
                    yield from self._stored(
                        item, f"{path}{name}.{i}.", f"{struct}{c_name(name)}[{i}]."
                    )
            elif state.fields[name].role == "stored" and content.size:
                yield StoredMember(path + name, struct + c_name(name), content)

    def _constants(self) -> Iterator[str]:
        for constant in self._symbols.constants.values():
            if constant in self._reached:
                value = terms.literal(constant.value)
                line = f"static const float {constant.name} = {value.text};"
                if value.kind != "Real":
                    text = self._macros.get(constant.name) or value.within(terms.ATOM)
                    line = f"#define {constant.name} {text}"
                yield from with_comment(line, constant.comment)

    def _opening(self, function: Function) -> Iterator[str]:
        """A public function's first lines, which refuse a state that was never initialised."""
        (_, state), *others = function.parameters.items()
        yield from (f"(void){v.name};" for name, v in others if name not in function.needed)
        macros = self._prefix.upper()
        results = {"None": "", "Real": " 1e30f", "bool": " false"}
        yield f"if ({state.name}->layout != {macros}_LAYOUT) {{"
        yield f"{INDENT}return{results.get(function.result, f' {macros}_NOT_INITIALISED')};"
        yield "}"

    def _functions(self, published: list[Function]) -> list[str]:
        private = [used for used in self._reached if isinstance(used, Function)]
        taken = {public.name for public in self.public.values()} | self._reserved
        names = _names(private, published, taken)
        texts = []
        for function in private:
            head = f"static {C_TYPES.get(function.result, 'void')} {function.placeholder}"
            head = "OUT_OF_LINE " * function.is_out_of_line + head
            doc = comment(_description(function.kernel))
            texts.append([*doc, head + function.signature(), "{", *function.lines(), "}"])
        for function, entry in zip(published, self._entries, strict=True):
            opening = [INDENT + line for line in self._opening(function)]
            texts.append([self.public[entry.name].prototype, "{", *opening, *function.lines(), "}"])
            if entry.is_static:
                del self.public[entry.name]
        return [
            _text(re.sub(r"@\d+@", lambda found: names[found[0]], line) for line in lines)
            for lines in texts
        ]


def float_table(name: str, size: str, values: Any) -> str:
    """A constant array, whose literals read back as exactly these float32 values."""
    entries = [terms.float_text(value) + "," for value in np.ravel(values)]
    rows = (INDENT + " ".join(entries[i : i + 5]) for i in range(0, len(entries), 5))
    return "\n".join([*wrap(f"static const float {name}[{size}] IN_FLASH = {{"), *rows, "};"])


def _is_scratch(state: Any, name: str) -> bool:
    return bool(state.fields[name].role == "scratch")


def _description(kernel: Any) -> str:
    """A kernel's docstring. A rule's ``update`` has none, for its file's is the formula."""
    is_method = "." in kernel.__qualname__ and "<locals>" not in kernel.__qualname__
    return inspect.cleandoc(kernel.__doc__ or is_method * (inspect.getmodule(kernel).__doc__ or ""))


def _text(lines: Any) -> str:
    return "\n".join(piece for line in lines for part in line.split("\n") for piece in wrap(part))


def _order(used: Any) -> tuple[int, str]:
    """Sets have no order, and the same model must always give the same text."""
    if isinstance(used, Function):
        return int(used.placeholder.strip("@")), ""
    return -1, used.name if isinstance(used, Helper | NamedConstant) else ""


def _names(private: list[Function], published: list[Function], taken: set[str]) -> dict[str, str]:
    """Each function's name: its kernel's, and then whatever tells it from that kernel's others."""
    names = {}
    for function in private:
        family = [other for other in private if other.kernel is function.kernel]
        name = c_name(function.kernel.__name__).lstrip("_")
        for place, trait in enumerate(function.traits):
            if any(other.traits[place] != trait for other in family):
                name += "_" * bool(trait) + re.sub(r"\W+", "_", trait.replace("+", "plus")).lower()
                family = [other for other in family if other.traits[place] == trait]
        callers = [other for other in private + published if function in other.uses]
        hidden = {
            used.name for other in callers for used in other.uses if isinstance(used, Variable)
        }
        while name in taken | hidden:
            name += "_"
        taken.add(name)
        names[function.placeholder] = name
    return names
