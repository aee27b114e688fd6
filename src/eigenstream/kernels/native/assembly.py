"""Small vector routines, written straight in LLVM's language.

They compile in a tenth of a second and need no cache, whereas importing Numba takes longer than
many of the jobs that they serve.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import get_annotations
from typing import Any

import numpy as np
from llvmlite import binding, ir

INDEX, WORD, FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
LANES = 16  # a cache line, which LLVM splits into the processor's vectors
FLOATS, WORDS = ir.VectorType(FLOAT, LANES), ir.VectorType(WORD, LANES)


class Value:
    """An integer, a float or a vector in a routine, with Python's operators."""

    def __init__(self, code: "Code", llvm: Any) -> None:
        self.code, self.llvm = code, llvm

    def _apply(self, name: str, other: "Value | float") -> "Value":
        kind, builder = self.llvm.type, self.code.builder
        operand = other.llvm if isinstance(other, Value) else kind(other)
        if getattr(kind, "element", kind) == FLOAT:
            result = getattr(builder, f"f{name}")(self.llvm, operand, flags=["contract"])
        else:
            result = getattr(builder, name)(self.llvm, operand)
        return Value(self.code, result)

    def __add__(self, other: "Value | float") -> "Value":
        return self._apply("add", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._apply("sub", other)

    def __mul__(self, other: "Value | float") -> "Value":
        return self._apply("mul", other)

    def __floordiv__(self, other: int) -> "Value":
        return self._apply("udiv", other)

    def __and__(self, other: "Value | int") -> "Value":
        return self._apply("and_", other)

    def __or__(self, other: "Value") -> "Value":
        return self._apply("or_", other)

    def __lshift__(self, other: int) -> "Value":
        return self._apply("shl", other)

    def __lt__(self, other: "Value") -> "Value":
        kind, builder = self.llvm.type, self.code.builder
        is_float = getattr(kind, "element", kind) == FLOAT
        compare = builder.fcmp_ordered if is_float else builder.icmp_signed
        return Value(self.code, compare("<", self.llvm, other.llvm))

    def where(self, if_true: "Value", if_false: "Value") -> "Value":
        """Choose by this comparison, lane by lane."""
        return Value(self.code, self.code.builder.select(self.llvm, if_true.llvm, if_false.llvm))

    def cast(self, how: str, kind: ir.Type) -> "Value":
        """Convert by one of LLVM's instructions, such as "bitcast" or "sitofp"."""
        return Value(self.code, getattr(self.code.builder, how)(self.llvm, kind))

    def lanes(self, places: Any) -> "Value":
        """A vector of the lanes at these places."""
        order = ir.VectorType(WORD, len(places))(list(places))
        return Value(self.code, self.code.builder.shuffle_vector(self.llvm, self.llvm, order))

    def spread(self, count: int = LANES) -> "Value":
        """A vector with this number in every lane."""
        empty = ir.VectorType(self.llvm.type, count)(ir.Undefined)
        first = self.code.builder.insert_element(empty, self.llvm, WORD(0))
        return Value(self.code, first).lanes([0] * count)


class Place:
    """The address of an array of 32-bit entries, or of a local variable."""

    def __init__(self, code: "Code", pointer: Any) -> None:
        self.code, self.pointer = code, pointer

    def __add__(self, entries: Value | int) -> "Place":
        offset = entries.llvm if isinstance(entries, Value) else INDEX(entries)
        return Place(self.code, self.code.builder.gep(self._as(WORD), [offset]))

    def get(self, kind: ir.Type | None = None) -> Value:
        """What lies here: a variable's value, or one of the given type."""
        pointer = self.pointer if kind is None else self._as(kind)
        return Value(self.code, self.code.builder.load(pointer, align=1))

    def get_some(self, mask: Value, others: Value) -> Value:
        """A vector of floats, of which only the lanes in ``mask`` are read."""
        operands = Value(self.code, self._as(FLOATS)), self.code.constant(WORD, 4), mask, others
        return self.code.call(f"masked.load.v{LANES}f32.p0", FLOATS, *operands)

    def set(self, value: Value) -> None:
        self.code.builder.store(value.llvm, self._as(value.llvm.type), align=4)

    def add(self, value: Value) -> None:
        self.set(self.get(value.llvm.type) + value)

    def prefetch(self) -> None:
        """Start to bring this line into the cache. Any address will do."""
        hints = [self.code.constant(WORD, hint) for hint in (0, 3, 1)]  # read, keep, data
        self.code.call("prefetch.p0", ir.VoidType(), Value(self.code, self._as(WORD)), *hints)

    def _as(self, kind: ir.Type) -> Any:
        return self.code.builder.bitcast(self.pointer, kind.as_pointer())


class Code:
    """The body of a routine, as it is being written."""

    def __init__(self, function: ir.Function) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())

    def constant(self, kind: ir.Type, value: Any) -> Value:
        return Value(self, kind(value))

    def variable(self, first: Value) -> Place:
        """A local variable, which LLVM keeps in a register if it can."""
        with self.builder.goto_entry_block():
            place = Place(self, self.builder.alloca(first.llvm.type))
        place.set(first)
        return place

    def call(self, intrinsic: str, returns: ir.Type, *values: Value) -> Value:
        module, operands = self.builder.module, [value.llvm for value in values]
        kind = ir.FunctionType(returns, [operand.type for operand in operands])
        name = f"llvm.{intrinsic}"
        function = module.globals.get(name) or ir.Function(module, kind, name)
        return Value(self, self.builder.call(function, operands))

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        """Run the body over a range, which must not be empty."""
        start, stop = (
            x if isinstance(x, Value) else self.constant(INDEX, x) for x in (start, stop)
        )
        counter = self.variable(start)
        body, after = self.builder.append_basic_block(), self.builder.append_basic_block()
        self.builder.branch(body)
        self.builder.position_at_end(body)
        yield (index := counter.get())
        counter.set(index + step)
        self.builder.cbranch((counter.get() < stop).llvm, body, after)
        self.builder.position_at_end(after)


def has_features(*names: str) -> bool:
    """Whether this processor has all of these, by LLVM's names."""
    features = binding.get_host_cpu_features()
    return all(features.get(name) for name in names)


def routine(write: Callable[..., None], *constants: Any) -> Callable[..., None]:
    """Compile ``write(code, *constants, ...)`` for this processor.

    The result takes a contiguous array for each further parameter that is a ``Place``, and an
    integer for each ``Value``. It checks nothing, and releases the GIL.
    """
    kinds = list(get_annotations(write).values())[1 + len(constants) : -1]
    types = [WORD.as_pointer() if kind is Place else INDEX for kind in kinds]
    function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), types), write.__name__)
    code = Code(function)
    write(code, *constants, *(kind(code, x) for kind, x in zip(kinds, function.args, strict=True)))
    code.builder.ret_void()

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
    )
    module = binding.parse_assembly(str(function.module))
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()  # the routines are already vectorised and unrolled
    passes.run(
        module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options())
    )
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(kinds))
    compiled = signature(engine.get_function_address(function.name))

    def call(*arguments: Any, _keeps_alive: Any = engine) -> None:
        compiled(*(x.ctypes.data if isinstance(x, np.ndarray) else x for x in arguments))

    return call
