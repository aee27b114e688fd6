"""How Numba compiles the kernel language: numbers, memory, calls and the cache."""
