"""A numba type for `LANES` floats, with arithmetic, comparisons, loads and stores.

These are LLVM's own vectors and portable intrinsics, so they compile for any CPU. Nothing here is
"fast math": NaN and infinity behave as they do in NumPy. A number can stand for a vector of it.
"""

import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from opforge_kernels.fast.jobs import LANES

Vector: TypeAlias = Any

INT32, INT64 = ir.IntType(32), ir.IntType(64)
FLOATS, _BITS, _FLAGS = (ir.VectorType(x, LANES) for x in (ir.FloatType(), INT32, ir.IntType(1)))


class _Lanes(types.Type):
    def __init__(self, name: str, llvm_type: Any) -> None:
        super().__init__(name)
        self.llvm_type = llvm_type


register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, kind.llvm_type))
VECTOR, MASK = _Lanes("Vector", FLOATS), _Lanes("Mask", _FLAGS)


def primitive(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *values)` a function that loops can call.

    Numbers are converted to the types in `parameters`. None there takes any type as it is.
    """

    def register(emit: Callable[..., Any]) -> Any:
        def typer(*_: Any) -> Any:
            return result

        typer.pysig = inspect.Signature(  # type: ignore[attr-defined]
            list(inspect.signature(emit).parameters.values())[1:]
        )
        type_callable(emit)(lambda _: typer)
        _lower(emit, [types.Any] * len(parameters), parameters, emit)
        return emit

    return register


def _lower(function: Any, kinds: Any, parameters: Any, emit: Callable[..., Any]) -> None:
    @lower_builtin(function, *kinds)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def convert(value: Any, kind: Any, wanted: Any) -> Any:
            if wanted in (None, kind):
                return value
            if wanted == VECTOR:
                return broadcast(builder, context.cast(builder, value, kind, types.float32))
            return context.cast(builder, value, kind, wanted)

        result = emit(builder, *map(convert, values, signature.args, parameters))
        return context.get_dummy_value() if result is None else result


def _operator(function: Any, result: Any, emit: Callable[..., Any], operand: Any = VECTOR) -> None:
    type_callable(function)(lambda _: lambda a, b: result if operand in (a, b) else None)
    for kinds in [(operand, operand), (operand, types.Number), (types.Number, operand)]:
        _lower(function, kinds, (operand, operand), emit)


for _name, _emit in [("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")]:
    for _prefix in ("", "i"):
        _operator(getattr(operator, _prefix + _name), VECTOR, getattr(ir.IRBuilder, _emit))
_operator(operator.lt, MASK, lambda builder, a, b: builder.fcmp_ordered("<", a, b))
_operator(operator.gt, MASK, lambda builder, a, b: builder.fcmp_ordered(">", a, b))
_operator(operator.eq, MASK, lambda builder, a, b: builder.fcmp_ordered("==", a, b))
_operator(operator.ne, MASK, lambda builder, a, b: builder.fcmp_unordered("!=", a, b))


def call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, **options)


def _lanewise(builder: Any, name: str, *vectors: Any) -> Any:
    return call(builder, f"llvm.{name}.v{LANES}f32", FLOATS, *vectors)


def broadcast(builder: Any, scalar: Any) -> Any:
    undefined = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    first = builder.insert_element(undefined, scalar, INT32(0))
    return builder.shuffle_vector(first, undefined, _BITS(None))


@primitive(VECTOR, VECTOR)
def splat(builder: Any, number: Any) -> Any:
    return number


@primitive(VECTOR, VECTOR, VECTOR, VECTOR)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once where the CPU can."""
    return _lanewise(builder, "fmuladd", a, b, c)


@primitive(VECTOR, VECTOR)
def sqrt(builder: Any, x: Any) -> Any:
    return _lanewise(builder, "sqrt", x)


@primitive(VECTOR, VECTOR)
def absolute(builder: Any, x: Any) -> Any:
    return _lanewise(builder, "fabs", x)


@primitive(VECTOR, VECTOR, VECTOR)
def copysign(builder: Any, size: Any, sign: Any) -> Any:
    return _lanewise(builder, "copysign", size, sign)


@primitive(VECTOR, MASK, VECTOR, VECTOR)
def where(builder: Any, mask: Any, a: Any, b: Any) -> Any:
    return builder.select(mask, a, b)


@primitive(VECTOR, VECTOR, None)
def polynomial(builder: Any, x: Any, coefficients: Any) -> Any:
    """The coefficients are a tuple of float32, from the highest power down."""
    total, *rest = [broadcast(builder, c) for c in cgutils.unpack_tuple(builder, coefficients)]
    for coefficient in rest:
        total = fma(builder, total, x, coefficient)
    return total


@primitive(VECTOR, VECTOR)
def power_of_two(builder: Any, n: Any) -> Any:
    """For whole numbers from -126 to 127."""
    biased = builder.fadd(n, FLOATS([2.0**23 + 127] * LANES))  # now in the lowest bits
    return builder.bitcast(builder.shl(builder.bitcast(biased, _BITS), _BITS([23] * LANES)), FLOATS)


@primitive(VECTOR, VECTOR)
def exponent(builder: Any, x: Any) -> Any:
    """`floor(log2(x))`, for positive normal numbers."""
    biased = builder.lshr(builder.bitcast(x, _BITS), _BITS([23] * LANES))
    return builder.sitofp(builder.sub(biased, _BITS([127] * LANES)), FLOATS)


@primitive(VECTOR, VECTOR)
def mantissa(builder: Any, x: Any) -> Any:
    """`x / 2 ** exponent(x)`."""
    fraction = builder.and_(builder.bitcast(x, _BITS), _BITS([(1 << 23) - 1] * LANES))
    return builder.bitcast(builder.or_(fraction, _BITS([127 << 23] * LANES)), FLOATS)


def _fold(builder: Any, x: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for bit in reversed(range(LANES.bit_length() - 1)):
        partners = _BITS([lane ^ (1 << bit) for lane in range(LANES)])
        x = combine(x, builder.shuffle_vector(x, x, partners))
    return builder.extract_element(x, INT32(0))


@primitive(types.float32, VECTOR)
def total(builder: Any, x: Any) -> Any:
    return _fold(builder, x, builder.fadd)


@primitive(types.float32, VECTOR)
def greatest(builder: Any, x: Any) -> Any:
    """For a vector without NaN."""
    return _fold(builder, x, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@primitive(MASK, types.int64)
def first(builder: Any, count: Any) -> Any:
    """True in the first `count` lanes."""
    is_all = builder.icmp_signed(">", count, INT64(LANES))
    limit = builder.trunc(builder.select(is_all, INT64(LANES), count), INT32)
    return builder.icmp_signed("<", _BITS(list(range(LANES))), broadcast(builder, limit))


@primitive(VECTOR, None)
def load(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, FLOATS.as_pointer()), align=4)


@primitive(types.none, None, VECTOR)
def store(builder: Any, pointer: Any, x: Any) -> None:
    builder.store(x, builder.bitcast(pointer, FLOATS.as_pointer()), align=4)


@primitive(types.none, None, VECTOR)
def stream(builder: Any, pointer: Any, x: Any) -> None:
    """Store a whole cache line without reading it first. Other threads see it after a `fence`."""
    instruction = builder.store(x, builder.bitcast(pointer, FLOATS.as_pointer()), align=4 * LANES)
    instruction.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))


@primitive(types.none)
def fence(builder: Any) -> None:
    builder.fence("seq_cst")


@primitive(VECTOR, None, types.int64)
def load_some(builder: Any, pointer: Any, count: Any) -> Any:
    """Reads no more than `count` floats. Any other lanes are zero."""
    result = cgutils.alloca_once(builder, FLOATS)
    with builder.if_else(builder.icmp_signed(">=", count, INT64(LANES)), True) as (whole, part):
        with whole:
            builder.store(load(builder, pointer), result)
        with part:
            arguments = pointer, INT32(4), first(builder, count), FLOATS(None)
            some = call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOATS, *arguments)
            builder.store(some, result)
    return builder.load(result)


@primitive(types.none, None, VECTOR, types.int64)
def store_some(builder: Any, pointer: Any, x: Any, count: Any) -> None:
    """Writes no more than `count` floats."""
    with builder.if_else(builder.icmp_signed(">=", count, INT64(LANES)), True) as (whole, part):
        with whole:
            store(builder, pointer, x)
        with part:
            arguments = x, pointer, INT32(4), first(builder, count)
            call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *arguments)
