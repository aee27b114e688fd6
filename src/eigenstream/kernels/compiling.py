"""Turn a kernel into a function that Python can call, compiled once and kept on disk."""

import gc
import hashlib
import platform
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from inspect import get_annotations, getmodule
from pathlib import Path
from types import ModuleType
from typing import Any, get_origin

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic, register_jitable
from platformdirs import user_cache_path

from eigenstream.kernels import on_compile
from eigenstream.kernels.language import KERNELS
from eigenstream.kernels.native.cache import CheckedCache
from eigenstream.kernels.native.calls import Kernel, kinds_of, register_kernels
from eigenstream.kernels.native.memory import Array, type_of
from eigenstream.kernels.native.pipeline import one_program
from eigenstream.kernels.native.simd import Number, call_llvm
from eigenstream.kernels.native.stacks import StackType
from eigenstream.kernels.sources import source_digest
from eigenstream.kernels.state import State

_ENTRY = "def {name}({parameters}):\n    return enter({parameters})\n"
_FLUSH_TO_ZERO = 0x8040  # the FTZ and DAZ bits of x86's MXCSR register
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@cache
def compiled(
    function: Kernel, state: type[State], dtype: np.dtype[Any], read_only: int = 0
) -> Callable[..., Any]:
    """Compile a kernel whose first parameter is a state of the given class, or a ``Stack``.

    Call the result with ``state.address``, then numbers and C-contiguous arrays; any other array
    raises TypeError. The first ``read_only`` arrays need not be writable. Shapes are not checked.
    A kernel that takes a matrix releases the GIL.
    """
    kinds, result_kind = kinds_of(function)
    inner = [type_of(kind, dtype.name) for kind in (state, *kinds[1:])]
    if get_origin(next(iter(get_annotations(function).values()))) is list:
        inner[0] = StackType(state, dtype.name)
    inner = [Array(t.entry, t.ndim, padded=False) if isinstance(t, Array) else t for t in inner]
    frozen = [i for i, kind in enumerate(inner) if isinstance(kind, Array)][:read_only]
    outer = [types.int64, *(_outside(t, i in frozen) for i, t in enumerate(inner) if i)]
    signature = _outside(type_of(result_kind, dtype.name))(*outer)

    name = f"{function.__name__}_{state.__name__}_{dtype.name}"
    source = _ENTRY.format(name=name, parameters=", ".join(f"a{i}" for i in range(len(outer))))
    namespace = {"__name__": __name__, "enter": _entrance(function, inner)}
    exec(source, namespace)
    nogil = any(isinstance(kind, Array) and kind.ndim == 2 for kind in inner)
    entry = numba.njit(nogil=nogil, _nrt=False, no_cfunc_wrapper=True)(namespace[name])
    file_name = f"{name}-{_fingerprint(signature, function, state)}.kernel"
    entry._cache = CheckedCache(_cache_folder() / file_name)
    announcing = event.install_listener("numba:compile", _Announcer(name))
    with global_compiler_lock, announcing, _seldom_collecting():
        register_kernels()
        entry.compile(signature)
    entry.disable_compile()
    return entry


def compiled_loop(
    function: Callable[..., Any], helpers: tuple[Callable[..., Any], ...], *arguments: Any
) -> Callable[..., Any]:
    """Compile plain Numba code, which is not exported as C, for arguments like these."""
    return _compiled_loop(function, helpers, tuple(map(numba.typeof, arguments)))


@cache
def _compiled_loop(function: Any, helpers: tuple[Any, ...], signature: tuple[Any, ...]) -> Any:
    for helper in helpers:
        register_jitable(helper)
    cpu_target.target_context.refresh()  # unlike a kernel, it may call into Numba's runtime
    entry = numba.njit(function, nogil=True, boundscheck=True)
    file_name = f"{function.__name__}-{_fingerprint(signature, function)}.kernel"
    entry._cache = CheckedCache(_cache_folder() / file_name)
    entry.compile(signature)
    entry.disable_compile()
    return entry


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Numba makes millions of objects, among which Python would keep searching for cycles."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and _OBJECTS_BETWEEN_COLLECTIONS)  # 0 means never
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _outside(kind: types.Type, read_only: bool = False) -> types.Type:
    """The type in which Python holds a kernel's argument or result."""
    if isinstance(kind, Array):
        dtype = np.dtype(kind.data) if kind.entry.is_complex else np.finfo(kind.data).dtype
        return types.Array(numba.from_dtype(dtype), kind.ndim, "C", readonly=read_only)
    return types.float64 if isinstance(kind, Number) else kind


def _entrance(function: Kernel, inner: list[types.Type]) -> Any:
    """An intrinsic that converts Python's arguments and calls the kernel."""

    @intrinsic
    def enter(typing_context: Any, *outer: types.Type) -> Any:
        callee = typing_context.resolve_value_type(function)
        call = callee.get_call_type(typing_context, tuple(inner), {})

        def emit(context: Any, builder: Any, _: Any, packed: Any) -> Any:
            given = zip(cgutils.unpack_tuple(builder, packed[0]), outer, call.args, strict=True)
            values = [context.cast(builder, *conversion) for conversion in given]
            restore = _flush_subnormals(builder)
            with one_program(context):
                result = context.get_function(callee, call)(builder, values)
            restore()
            return context.cast(builder, result, call.return_type, _outside(call.return_type))

        return _outside(call.return_type)(types.StarArgTuple.from_types(outer)), emit

    return enter


def _flush_subnormals(builder: Any) -> Callable[[], None]:
    """Long silence fades state into subnormal numbers, which only x86 handles slowly."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return lambda: None
    word = ir.IntType(32)
    before, during = cgutils.alloca_once(builder, word), cgutils.alloca_once(builder, word)
    call_llvm(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), before)
    builder.store(builder.or_(builder.load(before), word(_FLUSH_TO_ZERO)), during)
    call_llvm(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), during)
    return lambda: call_llvm(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), before)


def _cache_folder() -> Path:
    return Path(numba.config.CACHE_DIR or user_cache_path()) / "eigenstream"


def _sources(*roots: Any) -> bytes:
    """The digests of every module that these kernels, states or compiler parts may reach."""
    modules: set[ModuleType] = set()
    waiting = [*map(getmodule, roots)]
    while waiting:
        module = waiting.pop()
        if module and module not in modules:
            modules.add(module)
            waiting += [getmodule(value) for value in vars(module).values() if _is_ours(value)]
    return b"".join(sorted(source_digest(module.__name__) for module in modules))


def _fingerprint(signature: Any, *roots: Any) -> str:
    """A hash of all that a kernel's machine code depends on."""
    processor = cpu_target.target_context.codegen().magic_tuple()  # its triple, name and features
    setting = f"{signature}{numba.__version__}{sys.version}{processor}".encode()
    return hashlib.sha256(setting + _COMPILER + _sources(*roots)).hexdigest()[:16]


def _is_ours(value: Any) -> bool:
    """Whether a module's global leads to more kernels, or to the code that compiles them."""
    home = getattr(getmodule(value), "__name__", "")
    return home.startswith("eigenstream.kernels") or any(value is known for known in KERNELS)


class _Announcer(event.Listener):
    def __init__(self, name: str) -> None:
        self.name = name

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"].__name__ == self.name:
            for callback in on_compile:
                callback(self.name)

    def on_end(self, ended: event.Event) -> None:
        pass


_COMPILER = _sources(compiled)
