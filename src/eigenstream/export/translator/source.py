"""A kernel's syntax tree and comments, and the error that points into its file."""

import ast
import inspect
import io
import sys
import tokenize
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any


class TranslationError(ValueError):
    """A kernel uses something outside the kernel language."""


class Refused(Exception):
    """The reason for a TranslationError, before it is given a file and line."""


@dataclass
class SourceFile:
    """One Python file."""

    lines: list[str]
    tree: ast.Module
    own_line: dict[int, str]  # comments, by line number
    trailing: dict[int, str]

    def comments_above(self, node: ast.stmt) -> list[str]:
        first = node.lineno
        while first - 1 in self.own_line:
            first -= 1
        return [self.own_line[line] for line in range(first, node.lineno)]

    def follows_blank_line(self, node: ast.stmt) -> bool:
        return not self.lines[node.lineno - len(self.comments_above(node)) - 2].strip()

    def comment_on(self, node: ast.stmt) -> str:
        return " ".join([*self.comments_above(node), self.trailing.get(node.lineno, "")]).strip()


@cache
def read(path: str) -> SourceFile:
    text = Path(path).read_text(encoding="utf-8")
    source = SourceFile(text.split("\n"), ast.parse(text), {}, {})
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.COMMENT and not token.string.startswith(("# type:", "# noqa")):
            alone = token.line.lstrip().startswith("#")
            (source.own_line if alone else source.trailing)[token.start[0]] = token.string[2:]
    return source


@cache
def definition(function: Any) -> tuple[SourceFile, ast.FunctionDef]:
    """A kernel's file, and its place in the tree."""
    code = function.__code__
    source = read(code.co_filename)
    for node in ast.walk(source.tree):
        if isinstance(node, ast.FunctionDef):
            start = node.decorator_list[0] if node.decorator_list else node
            if start.lineno == code.co_firstlineno:
                return source, node
    raise TranslationError(f"{code.co_filename} has changed since it was imported.")


def field_comment(state: type, name: str) -> str:
    """The comment on a field's declaration."""
    owner = next(base for base in state.__mro__ if name in vars(base))
    source = read(inspect.getfile(owner))
    for node in ast.walk(source.tree):
        if isinstance(node, ast.ClassDef) and node.name == owner.__name__:
            for line in node.body:
                if isinstance(line, ast.AnnAssign) and ast.unparse(line.target) == name:
                    return source.comment_on(line)
    return ""


def constant_comment(module: ModuleType, name: str) -> str:
    """The comment on a constant's definition, in this module or the one that it is from."""
    source = read(inspect.getfile(module))
    for node in source.tree.body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return source.comment_on(node)
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return constant_comment(sys.modules[str(node.module)], name)
    return ""
