"""State, declared once by name: Python storage, model files and C structs derive from it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from inspect import get_annotations
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from eigenstream.kernels.language import kind_of
from eigenstream.kernels.sources import source_digest

VECTOR_BYTES = 64  # complex numbers take two; rows are aligned, and padded to whole vectors
ARRAY_KINDS = ("Vector", "RealVector", "Matrix", "RealMatrix")


@dataclass
class Field:
    """One named part of a state: a number, an array, another state or a list of them."""

    role: str  # "stored", "scratch" or "setting"
    shape: tuple[str, ...] = ()  # expressions in the state's sizes, such as "k + 1"
    when: str | None = None  # the setting without which it is empty, and not saved
    name: str = ""
    kind: Any = None
    word: int = 0  # its place in the header, in 8-byte words

    def setting_names(self) -> set[str]:
        """The settings and sizes that this field is, or depends on."""
        names = {name for size in self.shape for name in compile(size, "", "eval").co_names}
        names.update(getattr(self.kind, "setting_names", ()), [self.when] if self.when else [])
        return names | {self.name} if self.role == "setting" else names

    def __get__(self, state: "State | None", owner: type) -> Any:
        if state is None:
            return self
        value = state.values[self.name]
        return value if self.shape or isinstance(value, State) else value.item()

    def __set__(self, state: "State", value: Any) -> None:
        state.values[self.name][...] = value


def stored(*shape: str, when: str | None = None) -> Any:
    """Declare something learnt, which starts at zero and is saved; or a nested state.

    With a size, ``list[Kind]`` declares that many nested states, which kernels index.
    """
    return Field("stored", shape, when)


def scratch(*shape: str, when: str | None = None) -> Any:
    """Declare working space, which holds nothing from one sample to the next."""
    return Field("scratch", shape, when)


def setting() -> Any:
    """Declare a number that kernels only read, and that is a constant in C."""
    return Field("setting")


class State:
    """The memory that a kernel works on. Subclasses declare its fields.

    Kernels get the address of a header, which holds the numbers themselves and, for an array,
    its address, row count, row length and row stride. ``settings`` gives the sizes and settings
    by name, to nested states too. Those left out are zero, and an unknown name is an error.
    """

    fields: ClassVar[dict[str, Field]] = {}
    n_words: ClassVar[int] = 0
    setting_names: ClassVar[frozenset[str]] = frozenset()  # with sizes, and those of nested states
    lacks: ClassVar[tuple[str, ...]] = ()  # the flags that `without` has fixed as false
    derived: Any = None  # the owner's cache of whatever it works out from the fields

    def __init_subclass__(cls) -> None:
        source_digest(cls.__module__)
        cls.fields = dict(cls.fields)
        for name, annotation in get_annotations(cls).items():
            field = vars(cls).get(name)
            if isinstance(field, Field):
                field.name, field.kind, field.word = name, kind_of(annotation), cls.n_words
                cls.fields[name] = field
                cls.n_words += 4 if field.kind in ARRAY_KINDS else 1
                cls.setting_names |= field.setting_names()

    def __init__(self, dtype: DTypeLike, header: Any = None, /, **settings: float) -> None:
        if unknown := settings.keys() - self.setting_names:
            raise TypeError(f"{type(self).__name__} has no setting {', '.join(sorted(unknown))}.")
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.settings = settings
        self.header = np.zeros(self.n_words, np.int64) if header is None else header
        self.address: int = self.header.ctypes.data
        self.values = {name: self._allocate(field) for name, field in self.fields.items()}

    @classmethod
    @cache
    def without(cls, *flags: str) -> type["State"]:
        """The class to compile for, when these flags are known to be false.

        Kernels that take a nested state which needs one of the flags are then left out, which
        saves their time to compile, and the registers that their branches would hold.
        """
        name = "_without_".join([cls.__name__, *flags])
        return type(name, (cls,), {"lacks": flags, "__module__": cls.__module__})

    def __setattr__(self, name: str, value: Any) -> None:
        if "values" in vars(self) and not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no field {name}.")
        super().__setattr__(name, value)

    def compiled_class(self) -> type["State"]:
        """The class ``without`` the nested states that these settings turn off."""
        nested = [field for field in self.fields.values() if isinstance(field.kind, type)]
        flags = [field.when for field in nested if not self.uses(field)]
        return self.without(*flags) if flags else type(self)

    def uses(self, field: Field) -> bool:
        """Whether the settings give this field room."""
        return field.when is None or bool(self.settings.get(field.when))

    def _allocate(self, field: Field) -> Any:
        words = self.header[field.word :]
        real = np.finfo(self.dtype).dtype
        if isinstance(field.kind, type) and issubclass(field.kind, State):
            if not self.uses(field):
                words[0] = (unused := _unused(cast(Any, field.kind), self.dtype)).address
                return unused
            names = field.kind.setting_names
            shared = {name: self.settings[name] for name in names & self.settings.keys()}
            count = eval(field.shape[0], {}, self.settings) if field.shape else 1
            # A list's headers lie side by side, so that indexing it is an addition.
            headers = np.zeros((count, field.kind.n_words), np.int64)
            nested = [field.kind(self.dtype, header, **shared) for header in headers]
            words[0] = headers.ctypes.data
            return nested if field.shape else nested[0]
        if field.kind not in ARRAY_KINDS:
            dtypes: dict[str, DTypeLike] = {"Real": real, "bool": bool}
            number = words[:1].view(dtypes.get(field.kind, np.int64))[:1]
            if field.role == "setting":
                number[0] = self.settings.get(field.name, 0)
            return number.reshape(())
        used = self.uses(field)
        shape = [eval(size, {}, self.settings) if used else 0 for size in field.shape]
        rows, length = shape if len(shape) == 2 else (1, *shape)
        dtype = real if field.kind.startswith("Real") else self.dtype
        padded = aligned_zeros(rows, length, dtype)
        words[:4] = padded.ctypes.data, rows, length, padded.shape[1]
        return padded[:, :length] if len(shape) == 2 else padded[0, :length]

    def _stored(self, prefix: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
        for name, value in self.values.items():
            if not self.uses(self.fields[name]):
                continue
            if isinstance(value, State):
                yield from value._stored(f"{prefix}{name}.")
            elif isinstance(value, list):
                for index, item in enumerate(value):
                    yield from item._stored(f"{prefix}{name}.{index}.")
            elif self.fields[name].role == "stored" and value.size:
                yield prefix + name, value

    @cached_property
    def _views(self) -> dict[str, NDArray[Any]]:
        return dict(self._stored())

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Unpadded copies of all that was learnt."""
        return {name: value.copy() for name, value in self._views.items()}

    def restore(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Take back what ``arrays`` gave."""
        own = self._views
        for name in own.keys() | arrays.keys():
            shapes = [(s[name].dtype, s[name].shape) if name in s else () for s in (own, arrays)]
            if shapes[0] != shapes[1]:
                expected, found = ("{} of shape {}".format(*s) if s else "absent" for s in shapes)
                raise ValueError(f"The state's {name!r} is {found}, but should be {expected}.")
        for name, value in own.items():
            value[...] = arrays[name]

    def __getstate__(self) -> tuple[Any, ...]:
        return self.dtype, self.settings, self.arrays()

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        dtype, settings, arrays = saved
        State.__init__(self, dtype, **settings)
        self.restore(arrays)


@cache
def _unused(kind: Any, dtype: np.dtype[Any]) -> State:
    """One empty state, for all the fields of this kind that their settings turn off."""
    return kind(dtype, **dict.fromkeys(kind.setting_names, 0))


def aligned_zeros(rows: int, length: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A matrix whose rows are aligned, and padded to whole vectors."""
    n_lanes = VECTOR_BYTES * 8 // np.finfo(dtype).bits
    row_bytes = -(-length // n_lanes) * n_lanes * dtype.itemsize
    memory = np.zeros(rows * row_bytes + VECTOR_BYTES, np.uint8)
    start = -memory.ctypes.data % VECTOR_BYTES
    aligned = memory[start : start + rows * row_bytes]
    return aligned.view(dtype).reshape(rows, row_bytes // dtype.itemsize)
