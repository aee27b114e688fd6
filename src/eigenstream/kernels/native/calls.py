"""Calls from one kernel to another, typed by the callee's annotations."""

from collections.abc import Callable
from functools import cache, partial
from inspect import get_annotations, signature
from typing import Any

from numba.core import types
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr

from eigenstream.kernels.language import KERNELS, kind_of
from eigenstream.kernels.native.memory import LANE, StateType, type_of
from eigenstream.kernels.native.pipeline import compile_into_caller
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
        argument
        if kind == "Fixed" or hasattr(argument, "data") or argument == LANE
        else type_of(kind, data)
        for kind, argument in zip(kinds, arguments, strict=True)
    ]
    result = type_of(result_kind, data)
    is_wide = any(given == LANE or getattr(given, "wide", False) for given in arguments)
    if isinstance(result, Number) and is_wide:
        result = result.but(wide=True)
    call = result(*parameters)
    if any(getattr(given, "is_absent", False) for given in arguments):  # it is never reached
        return call, lambda context, *_: context.get_constant_null(result)
    return call, lambda context, builder, *values: _call(context, builder, function, call, values)


def _call(context: Any, builder: Any, function: Kernel, call: Any, values: Any) -> Any:
    return context.call_internal(
        builder, compile_into_caller(context, function, call), call, values
    )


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
