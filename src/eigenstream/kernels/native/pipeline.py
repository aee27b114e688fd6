"""Compile the kernels that an entry point reaches as one program.

Numba's own way gives each function a library, which is optimised and turned into machine code
again at every level above it: several times slower to compile, and no faster to run. Most kernels
serve many entry points, so each is lowered only once in a process.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from llvmlite import binding, ir
from numba.core import compiler, lowering, typed_passes, untyped_passes
from numba.core.compiler_machinery import PassManager, register_pass


@dataclass
class _Lowered:
    """A kernel as LLVM code for one signature, and what that code needs beside it."""

    function: Any
    descriptor: Any = None
    #: As text, since the objects that it was built of would slow each garbage collection.
    module: str = ""
    callees: list[tuple[Any, Any]] = field(default_factory=list)
    libraries: list[Any] = field(default_factory=list)  # Numba's own functions


_lowered: dict[tuple[Any, Any], _Lowered] = {}
_callers: list[_Lowered] = []  # those being lowered now, under Numba's lock


class _Lower(lowering.Lower):
    def lower(self) -> None:
        super().lower()
        _callers[-1].module = str(self.module)

    def post_lower(self) -> None:
        super().post_lower()
        # Or short loops become calls to memset. llvmlite's `add` does not know this attribute.
        set.add(self.function.attributes, '"no-builtins"')

    def post_block(self, block: Any) -> None:
        # Kernels choose their own lanes and groups, and their loops are short. LLVM's remainder
        # loops would only cost time. Loops of a fixed count still unroll.
        branch = self.builder.block.terminator
        if branch is not None and branch.opname == "br":
            module = self.module
            hints = [
                ["llvm.loop.unroll.runtime.disable"],
                ["llvm.loop.isvectorized", ir.IntType(32)(1)],
            ]
            loop = module.add_metadata(
                [f"{len(module.metadata)}", *map(module.add_metadata, hints)]
            )
            loop.operands = (loop, *loop.operands[1:])  # a loop's node must begin with itself
            branch.set_metadata("llvm.loop", loop)
        super().post_block(block)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed_passes.NativeLowering):
    _name = "eigenstream_lowering"
    lowering_class = _Lower


class _Compiler(compiler.CompilerBase):
    def define_pipelines(self) -> list[PassManager]:
        manager = PassManager("eigenstream")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            _Lowering,
            typed_passes.NoPythonBackend,
        ):
            manager.add_pass(step)
        manager.finalize()
        return [manager]


def _callees(context: Any) -> dict[Any, Any]:
    """The kernels in the library being compiled, with the outermost last."""
    callees: dict[Any, Any] = vars(context.active_code_library).setdefault("callees", {})
    return callees


def _lower(context: Any, function: Any, call: Any) -> _Lowered:
    """Lower a kernel into the library being compiled."""
    library = context.active_code_library
    n_linked = len(library._linking_libraries)
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    _callers.append(lowered := _Lowered(function))
    try:
        lowered.descriptor = compiler.compile_extra(
            context.typing_context,
            context,
            function,
            call.args,
            call.return_type,
            flags,
            locals={},
            library=library,
            pipeline_class=_Compiler,
        ).fndesc
    finally:
        _callers.pop()
    lowered.descriptor.typemap = lowered.descriptor.calltypes = None  # as Numba's cache drops them
    lowered.libraries = library._linking_libraries[n_linked:]
    return lowered


def _include(context: Any, key: tuple[Any, Any]) -> Any:
    callees = _callees(context)
    if key not in callees:
        if lowered := _lowered.get(key):
            for callee in lowered.callees:
                _include(context, callee)
            context.add_linking_libs(lowered.libraries)
            context.active_code_library.add_llvm_module(binding.parse_assembly(lowered.module))
        else:
            lowered = _lowered[key] = _lower(context, *key)
        callees[key] = lowered.descriptor
    return callees[key]


def caller() -> Any:
    """The kernel that is being lowered, or None in an entry point."""
    return _callers[-1].function if _callers else None


def compile_into_caller(context: Any, function: Any, call: Any) -> Any:
    """Add a kernel to the library being compiled, and return its descriptor."""
    if _callers:
        _callers[-1].callees.append((function, call))
    return _include(context, (function, call))


@contextmanager
def one_program(context: Any) -> Iterator[None]:
    """Have the kernels that are called meanwhile optimised together, and only once."""
    library = context.active_code_library

    def optimise() -> None:
        # Level 3 copies loops for each way of their branches: thrice the time, for no more speed.
        passes, builder = library.codegen._module_pass_manager(opt=2, loop_vectorize=False)
        passes.run(library._final_module, builder)

    library.add_llvm_module = library._final_module.link_in
    library._optimize_final_module = optimise
    yield
    # LLVM may inline and drop private functions as it sees fit.
    for callee in list(_callees(context).values())[:-1]:
        library.get_function(callee.mangled_name).linkage = "internal"
