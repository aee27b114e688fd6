"""Checks of the parameters that trackers share, and the limits on a model's size."""

from typing import Any

import numpy as np

from eigenstream.checks import check_choice, check_count, check_number

MAX_FEATURES = 10_000_000
MAX_COMPONENTS = 10_000
MAX_BASIS_SIZE = 250_000_000

DTYPES = ("float32", "float64", "complex64", "complex128")


def check_width(n_features: int) -> None:
    """Refuse samples past the limit on width."""
    if n_features > MAX_FEATURES:
        raise ValueError(
            f"X has {n_features:,} features and the limit is {MAX_FEATURES:,}. "
            "Transpose X if its rows are sensors."
        )


def check_n_components(n_components: Any, n_features: int) -> None:
    """Refuse anything but a whole number of components that fits the data and the limits."""
    check_count("n_components", n_components)
    if int(n_components) > n_features:
        raise ValueError(
            f"n_components={n_components} exceeds the {n_features} features in X "
            f"(n_features={n_features}). Choose at most {n_features}, or transpose X if its "
            "rows are sensors."
        )
    most = min(MAX_COMPONENTS, MAX_BASIS_SIZE // n_features)
    if int(n_components) > most:
        raise ValueError(
            f"n_components={n_components} is past the limit: a model holds at most "
            f"{MAX_COMPONENTS:,} components and {MAX_BASIS_SIZE:,} numbers in its basis. "
            f"Choose at most {most:,} for {n_features:,} features."
        )


def model_dtype(requested: Any, data: np.dtype) -> np.dtype:
    """The type that a new model works in: the one requested, or else the data's."""
    if requested is None:
        if data.kind == "c":
            return np.dtype(np.complex64 if data.itemsize == 8 else np.complex128)
        return np.dtype(np.float32 if data.kind == "f" and data.itemsize <= 4 else np.float64)
    try:
        name = np.dtype(requested).name
    except TypeError:
        name = None
    if name not in DTYPES:
        raise ValueError(
            f"dtype={requested!r} is not valid. Choose None or one of {', '.join(DTYPES)}."
        )
    return np.dtype(name)


def check_forgetting(forgetting_factor: Any) -> None:
    """Refuse a weight for the past that is not in (0, 1]."""
    check_number("forgetting_factor", forgetting_factor, 0, 1, open_low=True)


def check_flags(**flags: Any) -> None:
    """Refuse anything but True or False."""
    for name, value in flags.items():
        check_choice(name, value, (True, False))


def number_or_none(
    name: str, value: Any, low: float, high: float, open_low: bool = True
) -> float | None:
    """Check a parameter that is a number below ``high`` or ``"auto"``, which gives None."""
    if isinstance(value, str) and value == "auto":
        return None
    try:
        check_number(name, value, low, high, open_low, open_high=True)
    except ValueError as error:
        raise ValueError(f"{str(error).removesuffix('.')}, or 'auto'.") from None
    return float(value)
