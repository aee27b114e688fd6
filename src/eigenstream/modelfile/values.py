"""Parameters as JSON: what JSON lacks becomes an object with one key that starts with ``$``."""

from typing import Any

import numpy as np

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def encode(value: Any, entries: dict[str, np.ndarray]) -> Any:
    """A value that JSON lacks. Arrays go into ``entries``."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.dtype | type):
        return {"$dtype": np.dtype(value).name}
    if isinstance(value, np.random.Generator):
        return {"$generator": value.bit_generator.state}
    if isinstance(value, np.random.RandomState):
        return {"$random_state": value.get_state(legacy=False)}
    if hasattr(value, "__array__"):
        name = f"parameter.{len(entries)}"
        entries[name] = np.asarray(value)
        return {"$array": name}
    if isinstance(value, complex):
        return {"$complex": [value.real, value.imag]}
    raise TypeError(f"a model file cannot hold {value!r}")


def decode(value: Any, entries: dict[str, np.ndarray]) -> Any:
    """The inverse of ``encode``, at any depth."""
    match value:
        case {"$array": name}:
            return entries[name]
        case {"$complex": [real, imaginary]}:
            return complex(real, imaginary)
        case {"$dtype": name}:
            return np.dtype(name)
        case {"$generator": state}:
            return np.random.Generator(_bit_generator(decode(state, entries)))
        case {"$random_state": encoded}:
            state = decode(encoded, entries)
            generator = np.random.RandomState(_bit_generator(state))
            generator.set_state(state)
            return generator
        case dict():
            return {key: decode(item, entries) for key, item in value.items()}
        case list():
            return [decode(item, entries) for item in value]
    return value


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"NumPy has no generator {state['bit_generator']!r}")
    generator = getattr(np.random, state["bit_generator"])()
    generator.state = state
    return generator
