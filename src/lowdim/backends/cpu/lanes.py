"""SIMD vectors as a Numba type.

Numba's `exp` is a scalar call, and LLVM does not keep a block of accumulators in registers by
itself. These are plain LLVM vectors, which it maps to whatever the processor has. Arithmetic mixes
vectors and scalars, and scalars take the vector's precision. Arrays must have unit stride along
their last axis, and nothing here checks bounds.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_INT32 = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _broadcast(builder: Any, scalar: Any, count: int) -> Any:
    blank = ir.VectorType(scalar.type, count)(ir.Undefined)
    first = builder.insert_element(blank, scalar, _INT32(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(_INT32, count)(None))


def _as_lanes(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> Any:
    if isinstance(given, Lanes):
        return value
    return _broadcast(builder, context.cast(builder, value, given, lanes.dtype), lanes.count)


def _define_binary(function: Any, emit: Any) -> None:
    @type_callable(function)
    def infer(context: Any) -> Any:
        def result_type(left: Any, right: Any) -> Any:
            return next((side for side in (left, right) if isinstance(side, Lanes)), None)

        return result_type

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = zip(values, signature.args, strict=True)
        lanes = signature.return_type
        return emit(builder, *(_as_lanes(context, builder, *side, lanes) for side in operands))

    for sides in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *sides)(lower)


def _fusable(name: str) -> Any:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=("contract",))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)


def _suffix(vector_type: Any) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def at_most(value: Any, bound: Any) -> Any:
    """min(value, bound), keeping NaN."""


def with_sign(value: Any, sign: Any) -> Any:
    """The magnitude of `value` with the sign of `sign`."""


_define_binary(operator.add, _fusable("fadd"))
_define_binary(operator.sub, _fusable("fsub"))
_define_binary(operator.mul, _fusable("fmul"))
_define_binary(operator.truediv, _fusable("fdiv"))
_define_binary(at_most, lambda ir_, a, b: ir_.select(ir_.fcmp_ordered(">", a, b), b, a))
_define_binary(
    with_sign, lambda ir_, a, b: _call(ir_, f"llvm.copysign.{_suffix(a.type)}", a.type, a, b)
)


@intrinsic(prefer_literal=True)
def zeros(typing: Any, array: Any, size: Any) -> Any:
    """A vector of `size` bytes in the array's precision."""
    lanes = Lanes(array.dtype, 8 * size.literal_value // array.dtype.bitwidth)
    return lanes(array, size), lambda context, *_: context.get_value_type(lanes)(None)


@intrinsic
def if_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values[:2]), *values[2:])

    return then(left, right, then, otherwise), emit


@intrinsic
def lane_count(typing: Any, lanes: Any) -> Any:
    return types.int64(lanes), lambda context, *_: context.get_constant(types.int64, lanes.count)


def _address(context: Any, builder: Any, array_type: Any, array: Any, row: Any, column: Any) -> Any:
    array = context.make_array(array_type)(context, builder, array)
    row_bytes = builder.mul(row, builder.extract_value(array.strides, 0))
    start = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [row_bytes])
    return builder.gep(builder.bitcast(start, array.data.type), [column])


def _first_lanes(builder: Any, count: Any, lanes: Lanes) -> Any:
    positions = ir.VectorType(count.type, lanes.count)(list(range(lanes.count)))
    return builder.icmp_signed("<", positions, _broadcast(builder, count, lanes.count))


def _is_full(builder: Any, count: Any, lanes: Lanes) -> Any:
    return builder.icmp_signed(">=", count, count.type(lanes.count))


@intrinsic
def entry(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column], without the test for negative indices."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values))

    return array.dtype(array, types.int64, types.int64), emit


@intrinsic
def prefetch(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """Start to load array[row, column] into the second-level cache. Any address will do."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *values), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT32(0), _INT32(2), _INT32(1))

    return types.void(array, types.int64, types.int64), emit


@intrinsic
def strided_entry(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """`entry` for an array of any layout."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        fields = context.make_array(array)(context, builder, values[0])
        return builder.load(cgutils.get_item_pointer(context, builder, array, fields, values[1:]))

    return array.dtype(array, types.int64, types.int64), emit


@intrinsic
def load(typing: Any, like: Any, array: Any, row: Any, column: Any, count: Any) -> Any:
    """array[row, column : column + count] as a vector such as `like`, filled up with zeros."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type = context.get_value_type(like)
        address = _address(context, builder, array, *values[1:4])
        address = builder.bitcast(address, vector_type.as_pointer())
        result = cgutils.alloca_once(builder, vector_type)
        with builder.if_else(_is_full(builder, values[4], like), likely=True) as (full, partial):
            with full:
                builder.store(builder.load(address, align=1), result)
            with partial:
                name = f"llvm.masked.load.{_suffix(vector_type)}.p0"
                mask = _first_lanes(builder, values[4], like)
                arguments = address, _INT32(1), mask, vector_type(None)
                builder.store(_call(builder, name, vector_type, *arguments), result)
        return builder.load(result)

    return like(like, array, types.int64, types.int64, types.int64), emit


@intrinsic
def store(typing: Any, vector: Any, array: Any, row: Any, column: Any, count: Any) -> Any:
    """Write the first `count` lanes, or all if that is more, from array[row, column] on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        lanes = values[0]
        address = _address(context, builder, array, *values[1:4])
        address = builder.bitcast(address, lanes.type.as_pointer())
        with builder.if_else(_is_full(builder, values[4], vector), likely=True) as (full, partial):
            with full:
                builder.store(lanes, address, align=1)
            with partial:
                name = f"llvm.masked.store.{_suffix(lanes.type)}.p0"
                mask = _first_lanes(builder, values[4], vector)
                _call(builder, name, ir.VoidType(), lanes, address, _INT32(1), mask)

    return types.void(vector, array, types.int64, types.int64, types.int64), emit


@intrinsic
def add_to(typing: Any, vector: Any, array: Any, row: Any, column: Any, wanted: Any) -> Any:
    """If `wanted`, add a whole vector to the entries from array[row, column] on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, *values[1:4])
        address = builder.bitcast(address, values[0].type.as_pointer())
        with builder.if_then(values[4], likely=True):
            total = _fusable("fadd")(builder, builder.load(address, align=1), values[0])
            builder.store(total, address, align=1)

    return types.void(vector, array, types.int64, types.int64, types.boolean), emit


@intrinsic
def transpose_square(typing: Any, like: Any, source: Any, row: Any, column: Any, out: Any) -> Any:
    """Write the square of `source` at (row, column), a vector wide, transposed into `out`."""
    count = like.count
    halves = [
        ir.VectorType(_INT32, count)([start + k // 2 + k % 2 * count for k in range(count)])
        for start in (0, count // 2)
    ]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def line(array_type: Any, array: Any, top: Any, left: Any, k: int) -> Any:
            address = _address(
                context, builder, array_type, array, builder.add(top, top.type(k)), left
            )
            return builder.bitcast(address, values[0].type.as_pointer())

        _, tile, i, j, target = values
        lines = [builder.load(line(source, tile, i, j, k), align=1) for k in range(count)]
        for _ in range(count.bit_length() - 1):  # log2(count) perfect shuffles transpose
            pairs = zip(lines[: count // 2], lines[count // 2 :], strict=True)
            lines = [builder.shuffle_vector(a, b, half) for a, b in pairs for half in halves]
        for k, vector in enumerate(lines):
            builder.store(vector, line(out, target, j, i, k), align=1)

    return types.void(like, source, types.int64, types.int64, out), emit


def _row_in_python(array: Any, row: int, size: int) -> Any:
    return array[row : row + size] if array.ndim == 1 else array[row, :size]


@intrinsic
def _compiled_row(typing: Any, array: Any, row: Any, size: Any) -> Any:
    """It spares an atomic count by holding no reference, so the array must stay in use."""
    view_type = array.copy(ndim=1, layout="C")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = _address(context, builder, array, values[0], values[1], values[1].type(0))
        itemsize = context.get_constant(types.intp, array.dtype.bitwidth // 8)
        view = context.make_array(view_type)(context, builder)
        layout = {"shape": [values[2]], "strides": [itemsize], "itemsize": itemsize}
        context.populate_array(view, data=start, meminfo=None, **layout)
        return view._getvalue()

    return view_type(array, types.int64, types.int64), emit


#: `size` entries from the start of a row, typed so that plain loops over them vectorise.
row_of: Any = _row_in_python if config.DISABLE_JIT else _compiled_row
