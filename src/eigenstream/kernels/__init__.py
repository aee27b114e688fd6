"""Arithmetic that Numba compiles for the host and the exporter prints as C."""

from collections.abc import Callable
from functools import cache
from typing import Any

#: Each is called with a kernel's name before it is compiled, rather than read from the cache.
on_compile: list[Callable[[str], None]] = []


@cache
def compiled(*arguments: Any, **keywords: Any) -> Callable[..., Any]:
    """``compiling.compiled``, for modules that are often imported by those who need no Numba."""
    from eigenstream.kernels import compiling

    return compiling.compiled(*arguments, **keywords)
