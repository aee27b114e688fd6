"""Checks of single parameters, each of which names the value, the rule and the remedy."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_count(
    name: str, value: Any, least: int = 1, most: int | None = None, reason: str = ""
) -> int:
    """Refuse anything but a whole number from ``least`` to ``most``, which ``reason`` explains."""
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or value < least or (most is not None and value > most):
        span = f", {least} or more" if most is None else f" from {least} to {most:,}{reason}"
        raise ValueError(f"{name}={value!r} is not valid. Choose a whole number{span}.")
    return int(value)


def check_number(
    name: str, value: Any, low: float, high: float, open_low: bool = False, open_high: bool = False
) -> None:
    """Refuse anything but a real number between ``low`` and ``high``."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (
        is_number
        and (low < value if open_low else low <= value)
        and (value < high if open_high else value <= high)
    ):
        interval = f"{'(' if open_low else '['}{low:g}, {high:g}{')' if open_high else ']'}"
        raise ValueError(f"{name}={value!r} is not valid. Choose a number in {interval}.")


def check_choice(name: str, value: Any, choices: Sequence[object]) -> None:
    """Refuse anything but one of ``choices``."""
    if not (np.isscalar(value) or value is None) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name}={value!r} is not valid. Choose one of {listed}.")
