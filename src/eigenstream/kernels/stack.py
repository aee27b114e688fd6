"""Many states of one shape, each of which is no more than its stored bytes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eigenstream.kernels.state import ARRAY_KINDS, VECTOR_BYTES, Field, State, aligned_zeros

WORD_BYTES = 8
_MOVED_AT_ONCE = 256  # copies, as NumPy holds them a third time on the way
#: Room to grow takes addresses but no memory. Past this much, a stack grows by a quarter.
_SPARE_BYTES = 2**29
#: Of a header: the bytes from one copy's part to the next's, and the first's address.
EXTRA_WORDS = 2


def prefetch(state: State) -> None:
    """In a kernel: start to bring a stacked state into the cache, without its lists' items."""


class Stack:
    """Copies of a state. A kernel takes ``address`` for a first parameter ``list[Kind]``.

    The copies share their settings, scratch space and headers. There a stored field has the
    address of the first copy's value. Each item of a nested list, such as a regime, is kept in a
    part of its own, which costs neither memory nor room in a file for as long as it is zero.
    """

    def __init__(self, original: Any) -> None:
        self.original, self.size = original, 0
        self._parts: dict[str, _Part] = {}
        self._headers: list[NDArray[Any]] = []
        self.address, (self._tree,) = self._link([original], [""], None)
        for part in self._parts.values():
            part.lay_out()
        #: What one copy takes at most.
        self.item_bytes = sum(part.memory.shape[1] for part in self._parts.values())

    def grow(self, count: int) -> None:
        """Add copies of the original, as it was when the stack was made."""
        spare = max(min(3 * self.size, _SPARE_BYTES // self.item_bytes), self.size // 4)
        for part in self._parts.values():
            if self.size + count > len(part.memory):
                part.move(self.size + max(count, spare), self.size)
            if part.first.any():
                part.memory[self.size : self.size + count] = part.first
        self.size += count

    def __getitem__(self, index: Any) -> Any:
        """One copy's stored fields to read, named as in a state; or, for many, arrays of them."""
        return _View(self._tree, index)

    def arrays_of(self, index: int) -> dict[str, NDArray[Any]]:
        """What ``State.arrays`` would give for one copy."""
        parts = self._parts.values()
        return {name: np.array(all_[index]) for p in parts for name, all_ in p.columns.items()}

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Each field of the copies that ``used.PART`` lists, in which its part is not zero."""
        return {name: np.asarray(array) for name, array in self.lazy_arrays().items()}

    def lazy_arrays(self) -> dict[str, Any]:
        """The same, but each is copied only when NumPy asks for it."""
        arrays: dict[str, Any] = {}
        for name, part in self._parts.items():
            used = arrays[f"used.{name}"] = part.used(self.size) if name else np.arange(self.size)
            arrays |= {field: _Rows(column, used) for field, column in part.columns.items()}
        return arrays

    def reserve(self, size: int) -> None:
        """Have at least so many places. The new ones are to be filled by `extend` or `put`."""
        for part in self._parts.values():
            if size > len(part.memory):
                part.move(size, self.size)
        self.size = max(self.size, size)

    def extend(self, arrays: Mapping[str, NDArray[Any]], places: NDArray[Any]) -> None:
        """Take back what ``arrays`` gave, into places that have held nothing."""
        self.reserve(int(places.max(initial=-1)) + 1)
        for name, part in self._parts.items():
            used = places[arrays[f"used.{name}"]] if name else places
            for field, column in part.columns.items():
                found, shape = np.asarray(arrays[field]), (len(used), *column.shape[1:])
                if found.shape != shape or not np.can_cast(found.dtype, column.dtype):
                    raise ValueError(
                        f"The state's {field!r} is {found.dtype} of shape {found.shape}, but "
                        f"should be {column.dtype} of shape {shape}."
                    )
                column[used] = found

    def take_over(self, other: "Stack") -> None:
        """Take the copies of a stack that is used no more, and if they fit, its very memory."""
        if other._shapes() != self._shapes():
            self.extend(other.lazy_arrays(), np.arange(other.size))
            return
        for name, part in self._parts.items():
            part.use(other._parts[name].memory)
        self.size = other.size

    def _shapes(self) -> list[tuple[Any, ...]]:
        fields = (field for part in self._parts.values() for field in part.fields)
        return [(name, value.shape, value.dtype) for name, _, value, _ in fields]

    def put(self, place: int, arrays: Mapping[str, NDArray[Any]]) -> None:
        """Fill a place that has held nothing with what ``State.arrays`` gave."""
        for part in self._parts.values():
            for field, column in part.columns.items():
                if arrays[field].any():  # memory that stays zero is never touched
                    column[place] = arrays[field]

    def _link(self, states: list[State], names: list[str], part: "_Part | None") -> tuple[int, Any]:
        """Make the headers of a state, or of a list's items. Give their address and fields."""
        headers = np.zeros((len(states), states[0].n_words + EXTRA_WORDS), np.int64)
        self._headers.append(headers)
        trees = []
        for state, prefix, header in zip(states, names, headers, strict=True):
            header[:-EXTRA_WORDS] = state.header
            own = part or self._parts.setdefault(prefix.rstrip("."), _Part())
            own.headers.append(header)
            tree: dict[str, Any] = {}
            for name, field in state.fields.items():
                value, path = state.values[name], prefix + name
                if isinstance(value, list):
                    items = [f"{path}.{index}." for index in range(len(value))]
                    header[field.word], tree[name] = self._link(value, items, None)
                elif isinstance(value, State) and state.uses(field):
                    header[field.word], (tree[name],) = self._link([value], [f"{path}."], own)
                elif isinstance(value, State):
                    header[field.word] = 0  # kernels for stacks are compiled `without` it
                elif field.role == "stored":
                    kept = value if state.uses(field) else np.empty(0)
                    own.fields.append((path, field, kept, header))
                    tree[name] = own, path
            trees.append(tree)
        return headers.ctypes.data, trees

    def __getstate__(self) -> tuple[Any, ...]:
        return self.original, self.size, self.arrays()

    def __setstate__(self, saved: tuple[Any, ...]) -> None:
        Stack.__init__(self, saved[0])
        self.extend(saved[2], np.arange(saved[1]))


class _Part:
    """Fields that lie side by side: a row of bytes for each copy."""

    def __init__(self) -> None:
        self.headers: list[NDArray[Any]] = []
        self.fields: list[tuple[str, Field, NDArray[Any], NDArray[Any]]] = []
        self.columns: dict[str, NDArray[Any]] = {}

    def lay_out(self) -> None:
        self.fields.sort(key=lambda item: item[1].kind not in ARRAY_KINDS)  # aligned ones first
        sizes = [
            header[field.word + 1] * header[field.word + 3] * value.itemsize
            if field.kind in ARRAY_KINDS
            else WORD_BYTES
            for _, field, value, header in self.fields
        ]
        self._offsets = np.cumsum([0, *sizes]).tolist()
        width = -(-self._offsets.pop() // VECTOR_BYTES) * VECTOR_BYTES
        self.memory = np.empty((0, width), np.uint8)
        self.move(1, 0)
        for name, _, value, _ in self.fields:
            if value.size:
                self.columns[name][0] = value
        self.first, self.memory[0] = self.memory[0].copy(), 0

    def used(self, count: int) -> NDArray[Any]:
        return np.flatnonzero(np.bitwise_or.reduce(self.memory[:count].view(np.int64), axis=1))

    def move(self, capacity: int, count: int) -> None:
        """Go on in new memory, of which only the pages in use are touched."""
        used, width = self.used(count), self.memory.shape[1]
        memory = aligned_zeros(capacity, width // WORD_BYTES, np.dtype(float)).view(np.uint8)
        for start in range(0, len(used), _MOVED_AT_ONCE):
            kept = used[start : start + _MOVED_AT_ONCE]
            memory[kept] = self.memory[kept]
        self.use(memory)

    def use(self, memory: NDArray[Any]) -> None:
        self.memory, start, (capacity, width) = memory, memory.ctypes.data, memory.shape
        for header in self.headers:
            header[-EXTRA_WORDS:] = width, start
        for (name, field, value, header), offset in zip(self.fields, self._offsets, strict=True):
            header[field.word] = start + offset
            if value.size:
                shape, strides = (capacity, *value.shape), (width, *value.strides)
                self.columns[name] = np.ndarray(shape, value.dtype, memory, offset, strides)


class _Rows:
    def __init__(self, column: NDArray[Any], rows: NDArray[Any]) -> None:
        self._column, self._rows, self.nbytes = column, rows, column[:1].nbytes * len(rows)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self._column[self._rows], dtype)


class _View:
    def __init__(self, tree: dict[str, Any], index: Any) -> None:
        self._tree, self._index = tree, index

    def __getattr__(self, name: str) -> Any:
        node = self._tree[name]
        if isinstance(node, tuple):
            value = node[0].columns[node[1]][self._index]
            return value if value.ndim else value.item()
        if isinstance(node, list):
            return [_View(item, self._index) for item in node]
        return vars(self).setdefault(name, _View(node, self._index))
