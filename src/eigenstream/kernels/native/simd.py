"""Numbers in kernels: real or complex, in one lane or a whole vector, in the data's precision.

Vectors are LLVM's generic ones, which it splits to suit AVX-512, AVX2, SSE or NEON. A product
fuses with the sum that is written around it, but nothing is regrouped and NaN is honoured.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_constant
from numba.core.typeconv import Conversion
from numba.extending import lower_cast, models, register_model, typeof_impl

from eigenstream.kernels import language
from eigenstream.kernels.native.primitive import Definition, primitive
from eigenstream.kernels.state import VECTOR_BYTES

Parts = list[ir.Value]  # the real part, then any imaginary part


class Constant(types.Dummy):
    """The type of a ``ByPrecision`` constant."""

    def __init__(self, value: language.ByPrecision) -> None:
        self.values = {32: value.single, 64: float(value)}
        super().__init__(f"Constant({value.single}, {float(value)})")


class Number(types.Type):
    """A value in a kernel on ``data``, the name of a dtype. ``wide`` ones fill a vector."""

    def __init__(self, data: str, is_complex: bool = False, wide: bool = False) -> None:
        self.data, self.is_complex, self.wide = data, is_complex, wide
        self.bits = np.finfo(data).bits
        self.n_lanes = VECTOR_BYTES * 8 // self.bits
        super().__init__(f"{'Complex' if is_complex else 'Real'}{'Lanes' * wide}_{data}")

    def but(self, **changes: bool) -> "Number":
        return Number(self.data, **{"is_complex": self.is_complex, "wide": self.wide} | changes)

    @property
    def part(self) -> ir.Type:
        lane = ir.FloatType() if self.bits == 32 else ir.DoubleType()
        return ir.VectorType(lane, self.n_lanes) if self.wide else lane

    @property
    def llvm(self) -> ir.Type:
        return ir.LiteralStructType([self.part] * 2) if self.is_complex else self.part

    @property
    def truth(self) -> types.Type:
        return Mask(self) if self.wide else types.boolean

    def split(self, builder: Any, value: ir.Value) -> Parts:
        return [builder.extract_value(value, i) for i in (0, 1)] if self.is_complex else [value]

    def unify(self, context: Any, other: types.Type) -> "Number | None":
        if isinstance(other, Number):
            return Number(self.data, self.is_complex or other.is_complex, self.wide or other.wide)
        return self if isinstance(other, types.Integer | types.Float | Constant) else None

    def can_convert_from(self, context: Any, other: types.Type) -> Conversion | None:
        return Conversion.safe if self.unify(context, other) == self else None


class Mask(types.Type):
    """A truth value in each lane."""

    def __init__(self, number: Number) -> None:
        self.number = number.but(is_complex=False)
        self.llvm = ir.VectorType(ir.IntType(1), number.n_lanes)
        super().__init__(f"Mask_{number.data}")


class PlainModel(models.PrimitiveModel):
    """The data model of any type that names its own LLVM type."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.llvm)


register_model(Number)(PlainModel)
register_model(Mask)(PlainModel)
register_model(Constant)(models.OpaqueModel)
typeof_impl.register(language.ByPrecision)(lambda value, context: Constant(value))
lower_constant(Constant)(lambda context, *_: context.get_dummy_value())


def join(builder: Any, parts: Parts) -> ir.Value:
    return parts[0] if len(parts) == 1 else cgutils.pack_struct(builder, parts)


def shuffle(builder: Any, first: ir.Value, second: ir.Value, order: Any) -> ir.Value:
    places = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), list(order))
    return builder.shuffle_vector(first, second, places)


def splat(builder: Any, value: ir.Value, n_lanes: int) -> ir.Value:
    vector = ir.Constant(ir.VectorType(value.type, n_lanes), ir.Undefined)
    vector = builder.insert_element(vector, value, ir.IntType(32)(0))
    return shuffle(builder, vector, vector, [0] * n_lanes)


def mangled(llvm_type: ir.Type) -> str:
    if isinstance(llvm_type, ir.VectorType):
        return f"v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    return str(llvm_type.intrinsic_name)


def call_llvm(builder: Any, name: str, returns: ir.Type, *values: ir.Value) -> ir.Value:
    function_type = ir.FunctionType(returns, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)


@lower_cast(types.Integer, Number)
@lower_cast(types.Float, Number)
@lower_cast(Constant, Number)
@lower_cast(Number, Number)
def _promote(context: Any, builder: Any, source: Any, target: Number, value: ir.Value) -> ir.Value:
    if isinstance(source, Number):
        parts = source.split(builder, value)
    elif isinstance(source, Constant):
        parts = [target.but(wide=False).part(source.values[target.bits])]
    else:
        parts = [context.cast(builder, value, source, getattr(types, f"float{target.bits}"))]
    if target.wide and not getattr(source, "wide", False):
        parts = [splat(builder, part, target.n_lanes) for part in parts]
    return join(builder, [*parts, target.part(None)][: 1 + target.is_complex])


@lower_cast(Number, types.Float)
def _to_python(context: Any, builder: Any, source: Number, target: Any, value: Any) -> ir.Value:
    return context.cast(builder, value, getattr(types, f"float{source.bits}"), target)


def common(*operands: types.Type) -> Number | None:
    """The narrowest number that holds all operands, if one of them is a number."""
    start = next((operand for operand in operands if isinstance(operand, Number)), None)
    return reduce(lambda so_far, other: so_far and so_far.unify(None, other), operands, start)


def arithmetic(*functions: Any, gives: str = "number") -> Callable[[Any], Any]:
    """Define functions by a formula on their operands' parts; real operands stay real."""

    def register(formula: Callable[..., Parts]) -> Callable[..., Parts]:
        def define(*operands: types.Type) -> Definition:
            result = common(*operands)
            if result is None:
                return None
            kinds = [result.but(is_complex=getattr(o, "is_complex", False)) for o in operands]

            def emit(context: Any, builder: Any, *values: ir.Value) -> ir.Value:
                parts = [kind.split(builder, v) for kind, v in zip(kinds, values, strict=True)]
                return join(builder, formula(builder, *parts))

            returns = {
                "number": result,
                "real": result.but(is_complex=False),
                "one lane": result.but(wide=False),
                "truth": result.truth,
            }
            return returns[gives](*kinds), emit

        for function in functions:
            primitive(function, Number, define)
        return formula

    return register


def _factors(builder: Any, value: ir.Value) -> list[ir.Value]:
    """Those of a product or of a negated one, and none of any other value."""
    operation = getattr(value, "opname", None)
    if operation == "fneg" and (factors := _factors(builder, value.operands[0])):
        return [builder.fneg(factors[0]), factors[1]]
    return list(value.operands) if operation == "fmul" else []


def _fused_sum(builder: Any, x: ir.Value, y: ir.Value) -> ir.Value:
    """LLVM's own choice depends on the caller, so a fleet would round unlike a lone model."""
    for product, addend in ((y, x), (x, y)):
        if factors := _factors(builder, product):
            return call_llvm(builder, f"llvm.fmuladd.{mangled(x.type)}", x.type, *factors, addend)
    return builder.fadd(x, y)


@arithmetic(operator.add, operator.iadd)
def _add(builder: Any, a: Parts, b: Parts) -> Parts:
    sums = [_fused_sum(builder, x, y) for x, y in zip(a, b, strict=False)]
    return sums + a[len(sums) :] + b[len(sums) :]


@arithmetic(operator.neg)
def _negate(builder: Any, a: Parts) -> Parts:
    return [builder.fneg(part) for part in a]


@arithmetic(operator.sub, operator.isub)
def _subtract(builder: Any, a: Parts, b: Parts) -> Parts:
    return _add(builder, a, _negate(builder, b))


@arithmetic(operator.mul, operator.imul)
def _multiply(builder: Any, a: Parts, b: Parts) -> Parts:
    products = [builder.fmul(x, y) for x in a for y in b]
    if len(products) < 4:
        return products
    return _add(builder, products[:2], [builder.fneg(products[3]), products[2]])


@arithmetic(language.conj)
def _conjugate(builder: Any, a: Parts) -> Parts:
    return a[:1] + _negate(builder, a[1:])


@arithmetic(language.abs2, gives="real")
def _abs2(builder: Any, a: Parts) -> Parts:
    return reduce(partial(_add, builder), [_multiply(builder, [part], [part]) for part in a])


@arithmetic(operator.truediv, operator.itruediv)
def _divide(builder: Any, a: Parts, b: Parts) -> Parts:
    if len(b) == 2:
        a, b = _multiply(builder, a, _conjugate(builder, b)), _abs2(builder, b)
    return [builder.fdiv(part, b[0]) for part in a]


@arithmetic(language.across, gives="one lane")
def _across(builder: Any, a: Parts) -> Parts:
    def total(vector: ir.Value) -> ir.Value:
        while (count := vector.type.count) > 1:
            low, high = range(count // 2), range(count // 2, count)
            vector = builder.fadd(*(shuffle(builder, vector, vector, half) for half in (low, high)))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return [total(part) if isinstance(part.type, ir.VectorType) else part for part in a]


def _library(name: str, builder: Any, *operands: Parts) -> Parts:
    values = [value for (value,) in operands]
    return [call_llvm(builder, f"llvm.{name}.{mangled(values[0].type)}", values[0].type, *values)]


def _compare(symbol: str, builder: Any, a: Parts, b: Parts) -> Parts:
    compare = builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered
    return [compare(symbol, *a, *b)]


def _extreme(symbol: str, builder: Any, a: Parts, b: Parts) -> Parts:
    return [builder.select(*_compare(symbol, builder, a, b), *a, *b)]


@arithmetic(language.is_finite, gives="truth")
def _is_finite(builder: Any, a: Parts) -> Parts:
    return [builder.fcmp_ordered("ord", builder.fsub(*a, *a), *a)]  # ∞ − ∞ is NaN


arithmetic(language.is_nan, gives="truth")(lambda b, a: [b.fcmp_unordered("uno", a[0], a[-1])])
arithmetic(language.real, gives="real")(lambda builder, a: a[:1])
arithmetic(language.rounded)(lambda builder, a: a)
arithmetic(min)(partial(_extreme, "<"))
arithmetic(max)(partial(_extreme, ">"))
arithmetic(abs)(partial(_library, "fabs"))
arithmetic(language.power)(partial(_library, "pow"))
for _name in ("sqrt", "log", "exp"):
    arithmetic(getattr(language, _name))(partial(_library, _name))
for _name, _symbol in dict(lt="<", le="<=", gt=">", ge=">=", eq="==", ne="!=").items():  # noqa: C408
    arithmetic(getattr(operator, _name), gives="truth")(partial(_compare, _symbol))


def _define_where(condition: types.Type, *choices: types.Type) -> Definition:
    kind = common(*choices, condition.number) if isinstance(condition, Mask) else common(*choices)
    if kind is None:
        return None

    def emit(context: Any, builder: Any, test: ir.Value, *values: ir.Value) -> ir.Value:
        pairs = zip(*(kind.split(builder, value) for value in values), strict=True)
        return join(builder, [builder.select(test, *pair) for pair in pairs])

    return kind(types.unliteral(condition), kind, kind), emit


def _define_any_lane(condition: types.Type) -> Definition:
    def emit(context: Any, builder: Any, mask: ir.Value) -> ir.Value:
        return call_llvm(
            builder, f"llvm.vector.reduce.or.{mangled(mask.type)}", ir.IntType(1), mask
        )

    return (types.boolean(condition), emit) if isinstance(condition, Mask) else None


def _define_int(value: types.Type) -> Definition:
    if not isinstance(value, Number):
        return None
    return types.int64(value), lambda _, builder, real: builder.fptosi(real, ir.IntType(64))


primitive(int, Number, _define_int)
primitive(language.where, types.Any, _define_where)
primitive(language.any_lane, Mask, _define_any_lane)
