"""Vectors, matrices and states in kernels: bare pointers, with no reference counts or checks."""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import (
    lower_builtin,
    lower_cast,
    lower_getattr_generic,
    lower_setattr_generic,
    register_model,
)

from eigenstream.kernels import language
from eigenstream.kernels.native.primitive import Definition, primitive
from eigenstream.kernels.native.simd import (
    Number,
    PlainModel,
    call_llvm,
    join,
    mangled,
    shuffle,
    splat,
)
from eigenstream.kernels.state import ARRAY_KINDS, VECTOR_BYTES, State

WORD = ir.IntType(64)
ADDRESS, ROWS, LENGTH, STRIDE = range(4)


class Array(types.Type):
    """A vector or matrix: ``padded`` to whole aligned vectors in a state, but not from Python."""

    def __init__(self, entry: Number, ndim: int, padded: bool = True) -> None:
        self.entry, self.ndim, self.padded, self.data = entry, ndim, padded, entry.data
        self.llvm = ir.LiteralStructType([entry.llvm.as_pointer(), WORD, WORD, WORD])
        super().__init__(f"{'Padded' * padded}Array{ndim}_{entry}")


class Registers(types.Type):
    """What ``registers`` returns."""

    def __init__(self, entry: Number) -> None:
        self.entry, self.llvm = entry, entry.llvm.as_pointer()
        super().__init__(f"Registers_{entry}")


class Lane(types.Type):
    """The variable of a ``lanes`` loop: the place of a whole vector of entries."""

    llvm = WORD


class LaneLoop(types.SimpleIteratorType):
    """What ``lanes`` returns: a pointer to the next place, the end and the step."""

    llvm = ir.LiteralStructType([WORD.as_pointer(), WORD, WORD])


class GroupLoop(types.SimpleIteratorType):
    """What ``groups`` returns: a pointer to the next row and the next count, and the end."""

    llvm = ir.LiteralStructType([WORD.as_pointer(), WORD.as_pointer(), WORD])


class StateType(types.Type):
    """A pointer to the header of a ``State``."""

    llvm = WORD.as_pointer()

    def __init__(self, declared: type[State], data: str, is_absent: bool = False) -> None:
        self.declared, self.data, self.is_absent = declared, data, is_absent
        super().__init__(
            f"{declared.__module__}.{declared.__qualname__}_{data}{'_absent' * is_absent}"
        )


for _type in (Array, Registers, Lane, LaneLoop, GroupLoop, StateType):
    register_model(_type)(PlainModel)
LANE = Lane("Lane")


def type_of(kind: Any, data: str) -> types.Type:
    """The Numba type for an annotation's kind, in a kernel on ``data``."""
    if isinstance(kind, type):
        return StateType(kind, data)
    if kind in ("int", "Counter", "Fixed", "bool", "None"):
        return {"bool": types.boolean, "None": types.none}.get(kind, types.int64)
    is_complex = np.dtype(data).kind == "c" and not kind.startswith(("Real", "Lanes"))
    number = Number(data, is_complex, wide=kind == "Lanes")
    return Array(number, 2 if kind.endswith("Matrix") else 1) if kind in ARRAY_KINDS else number


@lower_cast(types.Array, Array)
def _from_numpy(context: Any, builder: Any, source: Any, target: Array, value: Any) -> ir.Value:
    array = context.make_array(source)(context, builder, value)
    shape = cgutils.unpack_tuple(builder, array.shape)
    address = builder.bitcast(array.data, target.llvm.elements[ADDRESS])
    return cgutils.pack_struct(builder, [address, shape[0], shape[-1], shape[-1]])


def _place(builder: Any, array: ir.Value, index: ir.Value) -> ir.Value:
    return builder.gep(builder.extract_value(array, ADDRESS), [index], inbounds=True)


def _load_lanes(builder: Any, kind: Array, array: ir.Value, index: ir.Value) -> ir.Value:
    entry, n_parts = kind.entry, 1 + kind.entry.is_complex
    flat = ir.VectorType(entry.part, entry.n_lanes * n_parts)
    place = builder.bitcast(_place(builder, array, index), flat.as_pointer())
    if kind.padded:
        value = builder.load(place, align=VECTOR_BYTES)
    else:
        # Only the last vector needs a mask, which some processors must apply entry by entry.
        left = builder.sub(builder.extract_value(array, LENGTH), index)
        result = cgutils.alloca_once(builder, flat)
        with builder.if_else(builder.icmp_signed(">=", left, WORD(entry.n_lanes))) as (whole, last):
            with whole:
                builder.store(builder.load(place, align=1), result)
            with last:
                small = ir.IntType(32)
                order = ir.VectorType(small, flat.count)([i // n_parts for i in range(flat.count)])
                limit = splat(builder, builder.trunc(left, small), flat.count)
                operands = place, small(1), builder.icmp_signed("<", order, limit), flat(None)
                name = f"llvm.masked.load.{mangled(flat)}.p0"
                builder.store(call_llvm(builder, name, flat, *operands), result)
        value = builder.load(result)
    orders = [range(part, flat.count, n_parts) for part in range(n_parts)]
    return join(builder, [shuffle(builder, value, value, order) for order in orders])


def _define_getitem(array: types.Type, index: types.Type) -> Definition:
    def row(context: Any, builder: Any, matrix: ir.Value, j: ir.Value) -> ir.Value:
        start = builder.mul(j, builder.extract_value(matrix, STRIDE))
        return builder.insert_value(matrix, _place(builder, matrix, start), ADDRESS)

    if isinstance(array, Registers):
        return array.entry(array, types.int64), lambda _, b, a, j: b.load(b.gep(a, [j]))
    if not isinstance(array, Array):
        return None
    if array.ndim == 2:
        return Array(array.entry, 1, array.padded)(array, types.int64), row
    if index == LANE:
        wide = array.entry.but(wide=True)
        return wide(array, index), lambda _, b, a, i: _load_lanes(b, array, a, i)
    return array.entry(array, types.int64), lambda _, b, a, i: b.load(_place(b, a, i))


def _define_setitem(array: types.Type, index: types.Type, value: types.Type) -> Definition:
    def store_lanes(context: Any, builder: Any, vector: Any, i: Any, lanes: ir.Value) -> None:
        parts = wide.split(builder, lanes)
        order = [j + part * wide.n_lanes for j in range(wide.n_lanes) for part in range(len(parts))]
        flat = shuffle(builder, parts[0], parts[-1], order)
        place = builder.bitcast(_place(builder, vector, i), flat.type.as_pointer())
        builder.store(flat, place, align=VECTOR_BYTES)

    def store(context: Any, builder: Any, target: Any, i: Any, number: ir.Value) -> None:
        is_local = isinstance(array, Registers)
        builder.store(number, builder.gep(target, [i]) if is_local else _place(builder, target, i))

    if not isinstance(array, Array | Registers):
        return None
    if index != LANE:
        return types.none(array, types.int64, array.entry), store
    wide = array.entry.but(wide=True)
    return (types.none(array, index, wide), store_lanes) if getattr(array, "padded", 0) else None


def _define_item(states: StateType, index: types.Type) -> Definition:
    def emit(context: Any, builder: Any, first: ir.Value, j: ir.Value) -> ir.Value:
        return builder.gep(first, [builder.mul(j, WORD(states.declared.n_words))], inbounds=True)

    return (states(states, types.int64), emit) if isinstance(states, StateType) else None


def _define_len(array: types.Type) -> Definition:
    if not isinstance(array, Array):
        return None
    return types.int64(array), lambda _, b, a: b.extract_value(a, (LENGTH, ROWS)[array.ndim - 1])


def _define_first_rows(matrix: Array, count: types.Type) -> Definition:
    return matrix(matrix, types.int64), lambda _, b, m, rows: b.insert_value(m, rows, ROWS)


def _define_registers(count: types.Type, like: Array) -> Definition:
    entry = like.entry.but(wide=True)

    def emit(context: Any, builder: Any, *_: ir.Value) -> ir.Value:
        local = ir.ArrayType(entry.llvm, count.literal_value)
        place = cgutils.alloca_once_value(builder, local(None))
        return builder.bitcast(place, entry.llvm.as_pointer())

    return (Registers(entry)(count, like), emit) if isinstance(count, types.Literal) else None


def _define_lanes(vector: Array) -> Definition:
    def emit(context: Any, builder: Any, array: ir.Value) -> ir.Value:
        start, end = (
            cgutils.alloca_once_value(builder, WORD(0)),
            builder.extract_value(array, LENGTH),
        )
        return cgutils.pack_struct(builder, [start, end, WORD(vector.entry.n_lanes)])

    return LaneLoop("LaneLoop", LANE)(vector), emit


@lower_builtin("iternext", LaneLoop)
@iternext_impl(RefType.UNTRACKED)
def _next_lanes(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    cursor, end, step = (builder.extract_value(values[0], i) for i in range(3))
    place = builder.load(cursor)
    result.set_valid(builder.icmp_signed("<", place, end))
    result.yield_(place)
    builder.store(builder.add(place, step, flags=["nsw"]), cursor)


def _define_groups(matrix: Array) -> Definition:
    def emit(context: Any, builder: Any, array: ir.Value) -> ir.Value:
        end = builder.extract_value(array, ROWS)
        short = builder.urem(builder.add(end, WORD(language.GROUP - 1)), WORD(language.GROUP))
        starts = WORD(0), builder.add(short, WORD(1))
        cursors = [cgutils.alloca_once_value(builder, start) for start in starts]
        return cgutils.pack_struct(builder, [*cursors, end])

    return GroupLoop("GroupLoop", types.UniTuple(types.int64, 2))(matrix), emit


@lower_builtin("iternext", GroupLoop)
@iternext_impl(RefType.UNTRACKED)
def _next_group(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    next_row, next_count, end = (builder.extract_value(values[0], i) for i in range(3))
    first, count = builder.load(next_row), builder.load(next_count)
    result.set_valid(builder.icmp_signed("<", first, end))
    result.yield_(cgutils.pack_array(builder, [first, count]))
    builder.store(builder.add(first, count, flags=["nsw"]), next_row)
    builder.store(WORD(language.GROUP), next_count)


for _holder in (Array, Registers):
    primitive(operator.getitem, _holder, _define_getitem)
    primitive(operator.setitem, _holder, _define_setitem)
primitive(operator.getitem, StateType, _define_item)
primitive(len, Array, _define_len)
primitive(language.first_rows, Array, _define_first_rows)
primitive(language.registers, types.Any, _define_registers)
primitive(language.lanes, Array, _define_lanes)
primitive(language.groups, Array, _define_groups)


@infer_getattr
class _Fields(AttributeTemplate):
    key = StateType

    def generic_resolve(self, state: StateType, name: str) -> types.Type | None:
        field = state.declared.fields.get(name)
        if field and field.when in state.declared.lacks and isinstance(field.kind, type):
            return StateType(field.kind, state.data, is_absent=True)
        return type_of(field.kind, state.data) if field else None


def _field(context: Any, builder: Any, state: StateType, header: Any, name: str) -> tuple[Any, Any]:
    field = state.declared.fields[name]
    kind = type_of(field.kind, state.data)
    place = builder.gep(header, [WORD(field.word)], inbounds=True)
    return kind, builder.bitcast(place, context.get_data_type(kind).as_pointer())


def fixed_word(builder: Any, header: ir.Value, index: int) -> ir.Value:
    """A size or an address, which LLVM need read only once, and can divide without a sign."""
    word = builder.load(builder.gep(header, [WORD(index)], inbounds=True))
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    word.set_metadata("range", builder.module.add_metadata([WORD(0), WORD(2**62)]))
    return word


@lower_getattr_generic(StateType)
def _get_field(context: Any, builder: Any, state: StateType, header: Any, name: str) -> ir.Value:
    if name in state.declared.lacks:
        return cgutils.false_bit
    kind, place = _field(context, builder, state, header, name)
    word = state.declared.fields[name].word
    if isinstance(kind, StateType):
        return builder.inttoptr(fixed_word(builder, header, word), kind.llvm)
    if isinstance(kind, Array):
        address, *sizes = (fixed_word(builder, header, word + i) for i in range(4))
        first = builder.inttoptr(address, kind.entry.llvm.as_pointer())
        return cgutils.pack_struct(builder, [first, *sizes])
    return context.unpack_value(builder, kind, place)


@lower_setattr_generic(StateType)
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    kind, place = _field(context, builder, signature.args[0], values[0], name)
    context.pack_value(
        builder, kind, context.cast(builder, values[1], signature.args[1], kind), place
    )


lower_cast(types.Integer, StateType)(lambda _, b, source, target, a: b.inttoptr(a, target.llvm))
