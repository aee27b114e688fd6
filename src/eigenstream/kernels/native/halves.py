"""float16 to float32 in vector code. NumPy's own conversion takes as long as the products."""

from collections.abc import Callable
from functools import cache

import numpy as np
from llvmlite import ir

from eigenstream.kernels.native.assembly import FLOATS, LANES, Code, Place, Value, routine


def _widen(code: Code, halves: Place, count: Value, out: Place) -> None:
    with code.loop(0, count, LANES) as first:
        vector = (halves + first // 2).get(ir.VectorType(ir.HalfType(), LANES))
        (out + first).set(vector.cast("fpext", FLOATS))


@cache
def _compiled() -> Callable[..., None]:
    return routine(_widen)


def widened(halves: np.ndarray) -> np.ndarray:
    """A contiguous float32 copy of a float16 array. It needs a processor with AVX2."""
    given, out = halves.ravel(), np.empty(halves.size, np.float32)
    if whole := len(out) - len(out) % LANES:
        _compiled()(given, whole, out)
    out[whole:] = given[whole:]
    return out.reshape(halves.shape)
