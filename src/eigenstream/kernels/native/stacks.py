"""The states of a ``Stack`` in kernels: each is a shared header, and its own place in the stack."""

import operator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import lower_cast, lower_getattr_generic, lower_setattr_generic, register_model

from eigenstream.kernels.native.memory import WORD, Array, StateType, fixed_word, type_of
from eigenstream.kernels.native.primitive import Definition, primitive
from eigenstream.kernels.native.simd import PlainModel, call_llvm
from eigenstream.kernels.stack import EXTRA_WORDS, prefetch
from eigenstream.kernels.state import VECTOR_BYTES, State

PREFETCHED_BYTES = 4096  # the processor sees for itself that a longer part is being read


class StackType(types.Type):
    """A pointer to the header that a stack's states share."""

    llvm = WORD.as_pointer()

    def __init__(self, declared: type[State], data: str) -> None:
        self.item, self.data = MemberType(declared, data), data
        super().__init__(f"Stack_{self.item}")


class MemberType(types.Type):
    """One state of a stack, or a state within it."""

    llvm = ir.LiteralStructType([WORD.as_pointer(), WORD])

    def __init__(self, declared: type[State], data: str, is_absent: bool = False) -> None:
        self.declared, self.data, self.is_absent = declared, data, is_absent
        super().__init__(f"Member_{StateType(declared, data, is_absent)}")


for _type in (StackType, MemberType):
    register_model(_type)(PlainModel)


def _define_item(holder: types.Type, index: types.Type) -> Definition:
    def item(context: Any, builder: Any, first: ir.Value, j: ir.Value) -> ir.Value:
        step = builder.mul(j, WORD(holder.declared.n_words + EXTRA_WORDS))
        return builder.insert_value(first, builder.gep(builder.extract_value(first, 0), [step]), 0)

    if isinstance(holder, StackType):
        return holder.item(holder, types.int64), lambda _, b, *pair: cgutils.pack_struct(b, pair)
    return (holder(holder, types.int64), item) if isinstance(holder, MemberType) else None


def _define_prefetch(state: MemberType) -> Definition:
    def emit(context: Any, builder: Any, member: ir.Value) -> None:
        width, first = (_word(builder, member, state.declared.n_words + i) for i in range(2))
        start = builder.add(first, builder.mul(builder.extract_value(member, 1), width))
        size = call_llvm(builder, "llvm.smin.i64", WORD, width, WORD(PREFETCHED_BYTES))
        with cgutils.for_range_slice(builder, WORD(0), size, WORD(VECTOR_BYTES)) as (offset, _):
            line = builder.inttoptr(builder.add(start, offset), cgutils.voidptr_t)
            as_data = map(cgutils.int32_t, (0, 2, 1))  # to read, into the second-level cache
            call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), line, *as_data)

    return types.none(state), emit


primitive(prefetch, MemberType, _define_prefetch)
primitive(operator.getitem, StackType, _define_item)
primitive(operator.getitem, MemberType, _define_item)
lower_cast(types.Integer, StackType)(lambda _, b, source, target, a: b.inttoptr(a, target.llvm))


@infer_getattr
class _MemberFields(AttributeTemplate):
    key = MemberType

    def generic_resolve(self, state: MemberType, name: str) -> types.Type | None:
        field = state.declared.fields.get(name)
        if field and isinstance(field.kind, type):
            return MemberType(field.kind, state.data, field.when in state.declared.lacks)
        return type_of(field.kind, state.data) if field else None


def _word(builder: Any, member: ir.Value, index: int) -> ir.Value:
    return fixed_word(builder, builder.extract_value(member, 0), index)


def _place(builder: Any, state: MemberType, member: ir.Value, name: str, kind: Any) -> ir.Value:
    """Where a number, or an array's first entry, is."""
    field, pointer = state.declared.fields[name], kind.as_pointer()
    if field.role != "stored" and not field.shape:
        header = builder.extract_value(member, 0)
        return builder.bitcast(builder.gep(header, [WORD(field.word)]), pointer)
    address = _word(builder, member, field.word)
    if field.role == "stored":
        width = _word(builder, member, state.declared.n_words)
        address = builder.add(address, builder.mul(builder.extract_value(member, 1), width))
    return builder.inttoptr(address, pointer)


@lower_getattr_generic(MemberType)
def _get_field(context: Any, builder: Any, state: MemberType, member: Any, name: str) -> ir.Value:
    if name in state.declared.lacks:
        return cgutils.false_bit
    field = state.declared.fields[name]
    kind = type_of(field.kind, state.data)
    if isinstance(kind, StateType):
        header = builder.inttoptr(_word(builder, member, field.word), kind.llvm)
        return builder.insert_value(member, header, 0)
    if isinstance(kind, Array):
        sizes = [_word(builder, member, field.word + word) for word in (1, 2, 3)]
        first = _place(builder, state, member, name, kind.entry.llvm)
        return cgutils.pack_struct(builder, [first, *sizes])
    place = _place(builder, state, member, name, context.get_data_type(kind))
    return context.unpack_value(builder, kind, place)


@lower_setattr_generic(MemberType)
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    state = signature.args[0]
    kind = type_of(state.declared.fields[name].kind, state.data)
    place = _place(builder, state, values[0], name, context.get_data_type(kind))
    context.pack_value(
        builder, kind, context.cast(builder, values[1], signature.args[1], kind), place
    )
