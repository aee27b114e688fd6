"""Arithmetic that Numba compiles for the host and the exporter prints as C."""

from collections.abc import Callable

#: Each is called with a kernel's name before it is compiled, rather than read from the cache.
on_compile: list[Callable[[str], None]] = []
