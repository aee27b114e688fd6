"""Teach Numba a function by giving its signature and the LLVM code that it stands for."""

from collections.abc import Callable
from typing import Any, ClassVar

from numba.core import types
from numba.core.typing.templates import AbstractTemplate, Signature, infer_global
from numba.extending import lower_builtin

#: A signature, whose argument types Numba converts to, and ``emit(context, builder, *values)``.
Definition = tuple[Signature, Callable[..., Any]] | None


def primitive(function: Any, first: Any, define: Callable[..., Definition]) -> None:
    """Define ``function`` for the argument types that ``define`` accepts.

    ``first`` is the class of the first argument's type. Unlike an ``overload`` of an
    ``intrinsic``, this compiles no wrapper for each combination of types, which saves seconds.
    """

    class Template(AbstractTemplate):
        key = function
        prefer_literal = True
        metadata: ClassVar = {"target": "cpu"}  # so it is tried before Numba's many generic ones

        def generic(self, args: Any, keywords: Any) -> Signature | None:
            definition = None if keywords else define(*args)
            return definition and definition[0]

    def lower(context: Any, builder: Any, signature: Signature, values: Any) -> Any:
        definition = define(*signature.args)
        assert definition
        result = definition[1](context, builder, *values)
        return context.get_dummy_value() if result is None else result

    infer_global(function, types.Function(Template))
    lower_builtin(function, first, types.VarArg(types.Any))(lower)
