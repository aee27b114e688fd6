"""Arithmetic that Numba compiles for the host and the exporter prints as C."""
