"""The kernel language's words in C, on one lane of real float32 data."""

import ast
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from eigenstream.export.translator.source import Refused
from eigenstream.export.translator.terms import (
    C_TYPES,
    CHOICE,
    LANES,
    UNARY,
    ArrayTerm,
    Helper,
    Term,
    binary,
    choice,
    compose,
    convert,
    invoke,
    literal,
    macro,
    widest,
)
from eigenstream.kernels import language

_ROUNDED = """\
/* The value as computed: not even -Ofast may regroup the arithmetic on either side of it. */
static inline float rounded(float value)
{
#if defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP)
    __asm__("" : "+t"(value)); /* costs no instruction */
    return value;
#else
    volatile float stored = value;
    return stored;
#endif
}"""
ROUNDED = Helper("rounded", _ROUNDED)
ROUNDED_LANES = Helper(
    "rounded_lanes",
    _ROUNDED.replace("float", "lanes").replace("rounded", "rounded_lanes"),
    (LANES,),
)
SQRT = Helper(
    "sqrtf",
    """\
/* At -Os, GCC calls the library for the sake of errno, which nothing here reads. */
#if defined(__OPTIMIZE_SIZE__) && defined(__arm__) && defined(__ARM_FP)
#undef sqrtf
#define sqrtf square_root
static inline __attribute__((always_inline)) float square_root(float value)
{
    __asm__("vsqrt.f32 %0, %0" : "+t"(value));
    return value;
}
#endif""",
)
MAGNITUDE_BITS = Helper(
    "magnitude_bits",
    """\
/* -Ofast deletes isfinite() and isnan(), so the tests read the bits. */
static inline uint32_t magnitude_bits(float value)
{
    const float opaque = rounded(value);
    uint32_t bits;
    memcpy(&bits, &opaque, sizeof bits);
    return bits & 0x7FFFFFFFu;
}""",
    (ROUNDED,),
)


def _one_line(name: str, result: str, parameters: str, value: str, *needs: Helper) -> Helper:
    head = f"static inline {result} {name}({parameters})"
    return Helper(name, f"{head}\n{{\n    return {value};\n}}", needs)


def _of_pair(name: str, kind: str, value: str) -> Helper:
    c_type = C_TYPES[kind]
    suffix = {"Real": "", "int": "_int32", "Counter": "_int64"}[kind]
    return _one_line(name + suffix, c_type, f"{c_type} a, {c_type} b", value)


IS_FINITE, IS_NAN = (
    _one_line(
        name, "bool", "float value", f"magnitude_bits(value) {test} 0x7F800000u", MAGNITUDE_BITS
    )
    for name, test in (("is_finite", "<"), ("is_nan", ">"))
)
ABS2 = _one_line("abs2", "float", "float value", "value * value")


def _number(value: Any) -> Term:
    if not isinstance(value, Term):
        raise Refused("a number is needed here")
    return value


def _real_function(function: Helper | str, kind: str = "Real") -> Callable[..., Term]:
    name = function if isinstance(function, str) else function.name
    return lambda *given: invoke(
        name, kind, function, *(convert(_number(x), "Real") for x in given)
    )


def _rounded(value: Term) -> Term:
    if _number(value).kind == "Lanes":
        return invoke(ROUNDED_LANES.name, "Lanes", ROUNDED_LANES, value)
    return _real_function(ROUNDED)(value)


def _abs2(value: Term) -> Term:
    if _number(value).kind == "Lanes":
        return binary("*", value, value)
    return _real_function(ABS2)(value)


def across(value: Term) -> Term:
    return macro("ACROSS", "Real", value) if _number(value).kind == "Lanes" else value


def _extreme(name: str, symbol: str, first: Term, second: Term, *others: Term) -> Term:
    def pick(a: Term, b: Term) -> Term:
        kind = widest(_number(a).kind, _number(b).kind, "int")
        if kind == "Lanes":
            raise Refused(f"vector code has no {name}")
        helper = _of_pair(name, kind, f"a {symbol} b ? a : b")
        return invoke(helper.name, kind, helper, convert(a, kind), convert(b, kind))

    return reduce(pick, (second, *others), first)


def _absolute(value: Term) -> Term:
    if _number(value).kind == "Real":
        return invoke("fabsf", "Real", "fabsf", value)
    return _extreme("maximum", ">", value, binary("-", literal(0), value))


def _where(condition: Term, if_true: Term, if_false: Term) -> Term:
    if _number(if_true).writes or _number(if_false).writes:
        raise Refused("C computes only one side of where(): name this call's result first")
    return choice(convert(_number(condition), "bool"), if_true, if_false)


def length(array: Any) -> Term:
    if not isinstance(array, ArrayTerm):
        raise Refused("an array is needed here")
    return array.shape[0]


def _first_rows(matrix: ArrayTerm, count: Term) -> ArrayTerm:
    rows = replace(convert(_number(count), "int"), most=length(matrix).most)
    return replace(matrix, shape=(rows, *matrix.shape[1:]))


def _divide_whole(symbol: str, left: Term, right: Term) -> Term:
    """Python's ``//`` and ``%``, which round down where C's round toward zero."""
    kind = widest(left.kind, right.kind, "int")
    if kind not in ("int", "Counter") or not (right.value or 0) > 0:
        raise Refused("// and % take an integer and a positive constant")
    if left.most is not None:
        return binary(symbol, left, right)
    if symbol == "/":
        helper = _of_pair("floor_divide", kind, "a % b < 0 ? a / b - 1 : a / b")
    else:
        helper = _of_pair("modulo", kind, "a % b < 0 ? a % b + b : a % b")
    return invoke(helper.name, kind, helper, left, right)


ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_BITWISE = {ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"}
_WHOLE = {ast.FloorDiv: "/", ast.Mod: "%"}


def _bitwise(symbol: str, left: Term, right: Term) -> Term:
    if widest(left.kind, right.kind, "int") != "int":
        raise Refused(f"{symbol} takes two ints")
    if left.value is not None and right.value is not None:
        return literal(eval(f"{left.value} {symbol} {right.value}"))
    # An int may have only 16 bits, and a literal is an int.
    first = "(int32_t)" * (symbol == "<<" and left.value is not None) + left.within(UNARY)
    return compose(f"{first} {symbol} {right.within(UNARY)}", "int", CHOICE, left, right)


def _truncate(value: Term) -> Term:
    if _number(value).kind != "Real":
        return convert(value, "int")
    return compose(f"(int32_t){value.within(UNARY)}", "int", UNARY, value)


def arithmetic(operation: ast.operator, left: Term, right: Term) -> Term:
    if type(operation) in _BITWISE:
        return _bitwise(_BITWISE[type(operation)], left, right)
    if type(operation) in _WHOLE:
        return _divide_whole(_WHOLE[type(operation)], left, right)
    if type(operation) not in ARITHMETIC:
        raise Refused(f"the operator {type(operation).__name__} is outside the kernel language")
    least_kind = "Real" if isinstance(operation, ast.Div) else "int"
    return binary(ARITHMETIC[type(operation)], left, right, least_kind)


WORDS: dict[Any, Callable[..., Any]] = {
    language.across: across,
    language.any_lane: _number,
    language.conj: _number,
    language.real: _number,
    language.where: _where,
    language.first_rows: _first_rows,
    language.rounded: _rounded,
    language.is_finite: _real_function(IS_FINITE, "bool"),
    language.is_nan: _real_function(IS_NAN, "bool"),
    language.abs2: _abs2,
    language.sqrt: _real_function(SQRT),
    language.log: _real_function("logf"),
    language.exp: _real_function("expf"),
    language.power: _real_function("powf"),
    int: _truncate,
    len: length,
    abs: _absolute,
    min: partial(_extreme, "minimum", "<"),
    max: partial(_extreme, "maximum", ">"),
}

# What a kernel's names must keep clear of: keywords of C++ and C, the helpers, and the shorter
# names that <math.h> and <string.h> declare in common C libraries.
RESERVED = frozenset(
    """
    catch delete explicit export friend mutable namespace new operator private protected public
    template this throw using virtual xor
    asm auto bool case char const default do double enum extern false float goto inline int long
    register restrict short signed sizeof static struct switch true typedef typeof union unsigned
    void volatile far near repeat
    abs2 floor_divide is_finite is_nan magnitude_bits maximum minimum modulo rounded square_root
    image_crc image_field image_fields image_get image_load_field image_put image_save_field
    gain_and_offset IMAGE_FLOATS IMAGE_WHOLE IN_FLASH READ_TABLE UNROLLED
    lanes lanes_in_array part rounded_lanes width ACROSS ADD_PRODUCT ADD_SCALED FEW_REGISTERS
    FOR_LANES HAS_HELIUM LOAD LOAD_FEW OUT_OF_LINE SPLAT STORE
    cbrt ceil cos erf exp expf fabs fabsf finite floor fma gamma hypot index infinity j0 j1 jn log
    logf memcpy memset nan pow powf remainder rindex round sin sqrt sqrtf tan trunc y0 y1 yn
    DOMAIN HUGE INFINITY NAN NULL OVERFLOW SING UNDERFLOW
    """.split()  # noqa: SIM905
)


def c_name(name: str) -> str:
    """A kernel's name for something, as C can take it."""
    if not name.isascii():
        raise Refused(f"the name {name} is not ASCII")
    return name + "_" if name in RESERVED else name
