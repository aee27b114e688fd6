"""Calls from one kernel to another, typed by the callee's annotations."""

from collections.abc import Callable
from functools import cache, partial
from inspect import get_annotations, signature
from typing import Any

from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr

from eigenstream.kernels.language import GROUP, HOT_KERNELS, KERNELS, kind_of
from eigenstream.kernels.native.memory import LANE, StateType, type_of
from eigenstream.kernels.native.pipeline import caller, compile_into_caller
from eigenstream.kernels.native.primitive import Definition, primitive
from eigenstream.kernels.native.simd import Number
from eigenstream.kernels.native.stacks import MemberType

Kernel = Callable[..., Any]


@cache
def kinds_of(function: Kernel) -> tuple[list[Any], Any]:
    """The kinds of a kernel's parameters (None for ``self``), and of its result."""
    annotations = get_annotations(function, eval_str=True)
    names = signature(function).parameters
    parameters = [kind_of(annotations[name]) if name in annotations else None for name in names]
    return parameters, kind_of(annotations["return"])


def _define_call(function: Kernel, *arguments: types.Type) -> Definition:
    kinds, result_kind = kinds_of(function)
    data = next((argument.data for argument in arguments if hasattr(argument, "data")), None)
    if all(kind == "int" for kind in (*kinds, result_kind)):
        data = "float64"  # whole numbers have no precision
    if data is None or len(kinds) != len(arguments):
        return None
    # Literals take the annotated type; all else keeps its own, be it real, complex or wide.
    parameters = [
        argument if hasattr(argument, "data") or argument == LANE else type_of(kind, data)
        for kind, argument in zip(kinds, arguments, strict=True)
    ]
    result = type_of(result_kind, data)
    is_wide = any(given == LANE or getattr(given, "wide", False) for given in arguments)
    if isinstance(result, Number) and is_wide:
        result = result.but(wide=True)
    call = result(*parameters)
    if any(getattr(given, "is_absent", False) for given in arguments):  # it is never reached
        return call, lambda context, *_: context.get_constant_null(result)
    if "Fixed" in kinds:
        return call, partial(_call_by_count, function, call, kinds.index("Fixed"))
    return call, lambda context, builder, *values: _call(context, builder, function, call, values)


def _call_by_count(
    function: Kernel, call: Any, place: int, context: Any, builder: Any, *values: Any
) -> Any:
    """Call the copy of a kernel that is compiled for the value of its ``Fixed`` argument."""
    result = cgutils.alloca_once(builder, context.get_value_type(call.return_type))
    cases = [builder.append_basic_block() for _ in range(GROUP)]
    end = builder.append_basic_block()
    switch = builder.switch(values[place], cases[-1])
    for count, case in enumerate(cases, 1):
        switch.add_case(count, case)
        builder.position_at_end(case)
        arguments = *call.args[:place], types.literal(count), *call.args[place + 1 :]
        value = _call(context, builder, function, call.replace(args=arguments), values)
        builder.store(value, result)
        builder.branch(end)
    builder.position_at_end(end)
    return builder.load(result)


def _call(context: Any, builder: Any, function: Kernel, call: Any, values: Any) -> Any:
    """Call a kernel, and ignore its status: kernels raise nothing."""
    inlines = caller() in HOT_KERNELS or "Fixed" in kinds_of(function)[0]
    callee = context.declare_function(builder.module, compile_into_caller(context, function, call))
    return context.call_conv.call_function(
        builder, callee, call.return_type, call.args, values, ["alwaysinline"] * inlines
    )[1]


@infer_getattr
class _Methods(AttributeTemplate):
    key = StateType

    def generic_resolve(self, state: StateType, name: str) -> types.Type | None:
        method = getattr(state.declared, name, None)
        return types.BoundFunction(_bound(method), state) if method in _registered else None


@infer_getattr
class _MemberMethods(_Methods):
    key: Any = MemberType


@cache
def _bound(method: Kernel) -> type[AbstractTemplate]:
    class Template(AbstractTemplate):
        key = method

        def generic(self, arguments: Any, keywords: Any) -> Any:
            definition = _define_call(method, self.this, *arguments)
            if definition is None:
                return None
            return definition[0].replace(args=definition[0].args[1:], recvr=self.this)

    return Template


_registered: list[Kernel] = []


def register_kernels() -> None:
    """Make every kernel that has been imported callable from compiled code."""
    for function in KERNELS[len(_registered) :]:
        primitive(function, types.Any, partial(_define_call, function))
        _registered.append(function)
