"""The words that kernels are written in, each defined here as plain Python on one lane.

A kernel is an annotated function that uses only these words, arithmetic, comparisons, ``len``,
``min``, ``max``, ``abs``, ``int``, ``for``, ``if`` and other kernels. ``native`` gives the words
their meaning as vector code, and the exporter as C. Literals take the data's precision. An ``int``
has 32 bits in C, and bit operators take only those that are not negative.
"""

import math
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Self, TypeVar, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.sources import source_digest

Real = Annotated[float, "Real"]
Scalar = Annotated[Any, "Scalar"]  # real or complex, as the data is
Lanes = Annotated[float, "Lanes"]  # a real partial sum in each lane; see `across`
Counter = Annotated[int, "Counter"]  # 64 bits on every processor
Fixed = Annotated[int, "Fixed"]  # a count from 1 to GROUP, with code of its own for each value
Vector = Annotated[NDArray[Any], "Vector"]
RealVector = Annotated[NDArray[Any], "RealVector"]
Matrix = Annotated[NDArray[Any], "Matrix"]  # row j holds column j of the formula's matrix
RealMatrix = Annotated[NDArray[Any], "RealMatrix"]

Function = TypeVar("Function", bound=Callable[..., Any])

GROUP = 5  # rows that a pass takes at once; C chooses for each pass

KERNELS: list[Callable[..., Any]] = []
HOT_KERNELS: set[Callable[..., Any]] = set()


def kernel(function: Function) -> Function:
    """Mark a function or a state's method as a kernel."""
    KERNELS.append(function)
    source_digest(function.__module__)
    return function


def hot_kernel(function: Function) -> Function:
    """Mark a kernel that every sample runs. On a host, the kernels that it calls are inlined.

    That saves a fifth of a small model's time, but would treble the time to compile if all were.
    """
    HOT_KERNELS.add(function)
    return kernel(function)


def kind_of(annotation: Any) -> Any:
    """An annotation's name, such as ``"Real"`` or ``"int"``, or its state class, or its items'."""
    if get_origin(annotation) is list:
        return get_args(annotation)[0]
    if hasattr(annotation, "__metadata__"):
        return annotation.__metadata__[0]
    return {int: "int", bool: "bool", None: "None"}.get(annotation, annotation)


class ByPrecision(float):
    """A constant with one value in single precision and another in double."""

    single: float

    def __new__(cls, single: float, double: float) -> Self:
        constant = super().__new__(cls, double)
        constant.single = single
        return constant

    def of(self, dtype: np.dtype[Any]) -> float:
        """The value that kernels see on data of this type."""
        return self.single if np.dtype(dtype).char in "fF" else float(self)


EPSILON = ByPrecision(2.0**-23, 2.0**-52)
MIN_ENERGY = ByPrecision(1e-28, 1e-280)  # an energy up to this counts as zero
MAX_ENERGY = ByPrecision(1e30, 1e290)  # the largest energy of a sample: sums of these still fit


def lanes(vector: Vector) -> range:
    """Visit a vector's entries, many at once on a host.

    The loop may run on into zero padding, which its body must leave zero or never sum. Choose
    between values with ``where``, and finish sums with ``across``.
    """
    return range(len(vector))


def groups(matrix: Matrix) -> Iterator[tuple[int, Fixed]]:
    """Visit a matrix's rows a few at once: each group's first row and count. A short one leads."""
    first = 0
    while first < len(matrix):
        count = (len(matrix) - first - 1) % GROUP + 1
        yield first, count
        first += count


def across(partial_sums: Scalar) -> Scalar:
    """The total of a sum gathered in a ``lanes`` loop."""
    return partial_sums


def any_lane(condition: bool) -> bool:
    """Whether a comparison holds in some lane."""
    return condition


def where(condition: bool, if_true: Scalar, if_false: Scalar) -> Scalar:
    """Choose lane by lane. Both values are computed."""
    return if_true if condition else if_false


def registers(count: Fixed, like: Vector) -> Vector:
    """A few zeroed local values of a vector's type, which the compiler keeps in registers."""
    return np.zeros(count, like.dtype)


def first_rows(matrix: Matrix, count: int) -> Matrix:
    """A view of the first rows."""
    return matrix[:count]


def rounded(value: Scalar) -> Scalar:
    """The value as computed: no optimiser may regroup the arithmetic on either side of it."""
    return value


def is_finite(value: Real) -> bool:
    """Neither infinite nor NaN, whatever the optimiser assumes."""
    return math.isfinite(value)


def is_nan(value: Scalar) -> bool:
    """Whether a value marks a gap, whatever the optimiser assumes."""
    return bool(np.isnan(value))


def conj(value: Scalar) -> Scalar:
    """The complex conjugate."""
    return value.conjugate()


def real(value: Scalar) -> Real:
    """The real part."""
    return float(value.real)


def abs2(value: Scalar) -> Real:
    """The squared magnitude."""
    return real(value * conj(value))


def sqrt(value: Real) -> Real:
    """The square root."""
    return math.sqrt(value)


def log(value: Real) -> Real:
    """The natural logarithm."""
    return math.log(value)


def exp(value: Real) -> Real:
    """The exponential."""
    return math.exp(value)


def power(base: Real, exponent: Real) -> Real:
    """A positive number to a power."""
    return math.pow(base, exponent)
