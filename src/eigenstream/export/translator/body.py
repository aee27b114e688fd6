"""A C function's statements: dropping the dead ones, placing declarations, and printing."""

import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from eigenstream.export.translator.terms import Term, Uses, Variable

INDENT = "    "
WIDTH = 100

# Some compilers and editors take only ASCII.
_SIGNS = {"‖": "||", "−": "-", "–": "-", "·": "*", "×": "x", "←": "<-", "→": "->", "√": "sqrt "}
_SIGNS |= {"±": "+/-", "≤": "<=", "≥": ">=", "≈": "~", "½": "1/2", "°": " deg"}


@dataclass(eq=False)
class Statement:
    """One line, or with a ``body`` a loop or a branch. ``{}`` in the pattern takes the term."""

    pattern: str
    term: Term
    target: Variable | None = None  # the local that it assigns
    body: list["Statement"] | None = None
    otherwise: list["Statement"] = field(default_factory=list)
    leaves: bool = False  # nothing after it runs
    above: list[str] = field(default_factory=list)  # comments
    beside: str = ""
    starts_paragraph: bool = False


def walk(block: list[Statement]) -> Iterator[Statement]:
    for statement in block:
        yield statement
        yield from walk(statement.body or [])
        yield from walk(statement.otherwise)


def uses_of(block: list[Statement]) -> Uses:
    """All that a block reads. Updating a local does not count as reading it."""
    return frozenset().union(*(line.term.uses - {line.target} for line in walk(block)))


def leaves(block: list[Statement]) -> bool:
    return bool(block) and block[-1].leaves


def prune(block: list[Statement]) -> list[Statement]:
    """Drop values that are never read, and the branches and loops which that leaves empty."""
    while True:
        size = len(list(walk(block)))
        before = uses_of(block)
        block = list(_living(block, before))
        if len(list(walk(block))) == size and uses_of(block) == before:
            return block


def _living(block: list[Statement], read: Uses) -> Iterator[Statement]:
    for place, line in enumerate(block):
        if line.body is not None:
            line.body, line.otherwise = (
                list(_living(b, read)) for b in (line.body, line.otherwise)
            )
            dead = not (line.body or line.otherwise or line.term.writes)
        else:
            local = line.target
            dead = local is not None and (local not in read or _is_lost(local, block[place + 1 :]))
            if dead and line.term.writes:
                line.pattern, line.target, dead = "(void)({});", None, False
        if not dead:
            yield line


def _is_lost(local: Variable, later: list[Statement]) -> bool:
    """Whether these statements overwrite a local, or return, before anything can read it."""
    for line in later:
        if any(local in s.term.uses or s.pattern in ("break;", "continue;") for s in walk([line])):
            return False
        if line.target is local:
            return line.pattern == f"{local.name} = {{}};"
        if line.leaves:
            return True
    return False


def in_ascii(text: str) -> str:
    """Spell out a formula: ``β‖y‖²`` becomes ``beta||y||^2``."""

    def spell(found: re.Match[str]) -> str:
        sign, before, after = found[0], text[: found.start()][-1:], text[found.end() :][:1]
        if sign in _SIGNS:
            return _SIGNS[sign].rstrip() if after == "(" else _SIGNS[sign]
        if _is_raised(sign):
            plain = unicodedata.normalize("NFKC", sign).replace("−", "-")
            return "^" * (not _is_raised(before)) + plain + " " * _is_letter(after)
        word = unicodedata.name(sign, "?").split()[-1].lower().replace("lamda", "lambda")
        word = word.capitalize() if sign.isupper() else word
        return " " * (before.isascii() and before.isalpha()) + word + " " * _is_letter(after)

    return re.sub(r"\*(?=/)|/(?=\*)", r"\g<0> ", re.sub(r"[^\x00-\x7f]", spell, text))


def _is_raised(sign: str) -> bool:
    return bool(sign) and unicodedata.decomposition(sign).startswith("<super>")


def _is_letter(sign: str) -> bool:
    return sign.isalpha() and not _is_raised(sign)


def comment(text: str, opening: str = "/*") -> list[str]:
    """Trusted text as a block comment."""
    lines = in_ascii(text.replace("``", "`")).splitlines()
    lines = [f"{' *' if i else opening} {line}".rstrip() for i, line in enumerate(lines)]
    return [*lines, " */"] if len(lines) > 1 else [line + " */" for line in lines]


def with_comment(code: str, text: str) -> list[str]:
    """A line with its comment beside it, or above it if that is too long."""
    if not text:
        return [code]
    beside = f"{code} {comment(text)[0]}"
    return [beside] if len(beside) <= WIDTH - 4 * len(INDENT) else [*comment(text), code]


def wrap(line: str) -> list[str]:
    """Break a long line at its spaces, outside subscripts and declarations."""
    indent = line[: len(line) - len(line.lstrip())]
    if len(line) <= WIDTH or line.startswith("#"):
        return [line]
    if line.lstrip().startswith(("/*", "*")):
        margin = indent + (" * " if line.lstrip().startswith("/") else "* ")
        pieces = textwrap.wrap(line.replace(" */", "\0*/"), WIDTH, subsequent_indent=margin)
        return [piece.replace("\0", " ") for piece in pieces]
    depth, glued = 0, ""
    for character in line:
        depth += (character == "[") - (character == "]")
        glued += "\0" if character == " " and depth else character
    for word in ("const ", "float ", "int32_t ", "sizeof "):
        glued = glued.replace(word, word[:-1] + "\0")
    indent += 2 * INDENT
    pieces = textwrap.wrap(
        glued, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return [piece.replace("\0", " ") for piece in pieces]


class Printer:
    """Prints a body, with each local declared in the narrowest block that holds all its uses."""

    def __init__(self, block: list[Statement], parameters: list[Variable]) -> None:
        self.assignments = Counter(line.target for line in walk(block) if line.target)
        self.declared: set[Hashable] = set(parameters)
        self.lines = self._block(block)

    def _block(self, block: list[Statement]) -> list[str]:
        lines: list[str] = []
        for place, line in enumerate(block):
            lines += [""] * (line.starts_paragraph and place > 0) + comment("\n".join(line.above))
            code = line.pattern.replace("{}", line.term.text)
            for local in self._first_needed(line, block[place + 1 :]):
                self.declared.add(local)
                if local is line.target:
                    once = self.assignments[local] == 1
                    code = local.declaration(once) + code.removeprefix(local.name)
                else:
                    lines.append(local.declaration() + ";")
            if line.body is None:
                lines += with_comment(code, line.beside)
                continue
            lines += [*with_comment(code + " {", line.beside), *self._block(line.body)]
            lines += self._otherwise(line.otherwise)
        return [line and INDENT + line for line in lines]

    def _otherwise(self, block: list[Statement]) -> list[str]:
        if not block:
            return ["}"]
        lines = self._block(block)
        if len(block) == 1 and lines[0].startswith(INDENT + "if ("):
            first, *rest = (line.removeprefix(INDENT) for line in lines)
            return ["} else " + first, *rest]
        return ["} else {", *lines, "}"]

    def _first_needed(self, line: Statement, later: list[Statement]) -> list[Variable]:
        """The locals that this statement assigns, unless one of its own blocks can hold them."""
        targets = dict.fromkeys(inner.target for inner in walk([line]) if inner.target)
        return [
            local
            for local in targets
            if local not in self.declared
            and (
                local is line.target
                or _mentions(later, local)
                or (_mentions(line.body or [], local) and _mentions(line.otherwise, local))
            )
        ]


def _mentions(block: list[Statement], local: Variable) -> bool:
    return any(local is line.target or local in line.term.uses for line in walk(block))
