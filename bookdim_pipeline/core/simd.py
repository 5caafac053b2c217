"""Numba types for `LANE_COUNT` numbers, with elementwise arithmetic.

Numba does not vectorize a loop with a short constant length, so kernels use these types instead.
LLVM splits them into the registers that the processor has. A scalar as the right operand of an
operator applies to every lane.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from bookdim_pipeline.core.cache_directories import has_user_cache

LANE_COUNT = 16
CACHE_LINE_BYTES = 64
compile_kernel = njit(cache=has_user_cache(), nogil=True, error_model="numpy")


def allocate_aligned(*shape: int) -> NDArray[np.float32]:
    """Return float32 zeros of `shape` that start at a cache line, which NumPy does not ensure."""
    byte_count = 4 * int(np.prod(shape))
    memory = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE_BYTES
    return memory[start : start + byte_count].view(np.float32).reshape(shape)


class Lanes(types.Type):
    """The Numba type of `LANE_COUNT` values of the scalar type `dtype`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"{dtype}_lanes")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        scalar_type = manager.lookup(numba_type.dtype).get_value_type()
        super().__init__(manager, numba_type, ir.VectorType(scalar_type, LANE_COUNT))


def emit_broadcast(builder: Any, scalar: Any, count: int = LANE_COUNT) -> Any:
    """Return an LLVM vector of `count` copies of `scalar`."""
    vector = ir.VectorType(scalar.type, count)(ir.Undefined)
    vector = builder.insert_element(vector, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), count)(None))


def emit_llvm_call(builder: Any, name: str, result_type: Any, *arguments: Any) -> Any:
    """Call the LLVM intrinsic `name`."""
    function_type = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), arguments
    )


@contextmanager
def emit_rolled_loop(builder: Any, count: int) -> Iterator[Any]:
    """Yield the index of a loop that LLVM does not unroll, which would spill its registers."""
    entry_block = builder.block
    body_block, exit_block = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(body_block)
    builder.position_at_end(body_block)
    index = builder.phi(cgutils.intp_t)
    index.add_incoming(index.type(0), entry_block)
    yield index
    next_index = builder.add(index, index.type(1))
    index.add_incoming(next_index, builder.block)
    is_running = builder.icmp_unsigned("<", next_index, index.type(count))
    option = builder.module.add_metadata(["llvm.loop.unroll.disable"])
    loop_id = builder.module.add_metadata([option, option])
    loop_id.operands = (loop_id, option)  # LLVM identifies a loop by a node that refers to itself.
    builder.cbranch(is_running, body_block, exit_block).set_metadata("llvm.loop", loop_id)
    builder.position_at_end(exit_block)


def _emit_row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offset = builder.mul(arguments[1], arguments[1].type(LANE_COUNT))
    vector_type = context.get_value_type(Lanes(signature.args[0].dtype))
    return builder.bitcast(builder.gep(data, [offset]), vector_type.as_pointer())


@intrinsic
def load_lanes(typing_context: Any, array: Any, row_index: Any) -> Any:
    """Return a row of the C-contiguous `array`, taken as a matrix with `LANE_COUNT` columns."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = _emit_row_pointer(context, builder, signature, arguments)
        return builder.load(pointer, align=4, typ=context.get_value_type(signature.return_type))

    return Lanes(array.dtype)(array, types.intp), emit_code


@intrinsic
def store_lanes(typing_context: Any, array: Any, row_index: Any, value: Any) -> Any:
    """Write `value` to a row of `array`, as `load_lanes` reads it."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _emit_row_pointer(context, builder, signature, arguments)
        builder.store(arguments[2], pointer, align=4)

    return types.none(array, types.intp, Lanes(array.dtype)), emit_code


@intrinsic
def fill_lanes(typing_context: Any, value: Any) -> Any:
    """Return lanes that all hold the scalar `value`, in its type."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_broadcast(builder, arguments[0])

    return Lanes(value)(value), emit_code


@intrinsic
def select_lanes(typing_context: Any, condition: Any, if_nonzero: Any, if_zero: Any) -> Any:
    """Return `if_nonzero` in the lanes where `condition` is not 0, and `if_zero` in the others."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_nonzero = builder.fcmp_unordered("!=", arguments[0], arguments[0].type(None))
        return builder.select(is_nonzero, arguments[1], arguments[2])

    return condition(condition, condition, condition), emit_code


@intrinsic
def compute_square_roots(typing_context: Any, lanes: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.sqrt.v{LANE_COUNT}f{lanes.dtype.bitwidth}"
        return emit_llvm_call(builder, name, arguments[0].type, arguments[0])

    return lanes(lanes), emit_code


def _define_conversion(source: Any, target: Any, instruction: str) -> Any:
    @intrinsic
    def convert_lanes(typing_context: Any, lanes: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, context.get_value_type(Lanes(target)))

        return Lanes(target)(Lanes(source)), emit_code

    return convert_lanes


convert_to_float32 = _define_conversion(types.int32, types.float32, "sitofp")
view_as_float32 = _define_conversion(types.int32, types.float32, "bitcast")
view_as_int32 = _define_conversion(types.float32, types.int32, "bitcast")


def _define_operator(function: Callable[..., Any], emit_instruction: Callable[..., Any]) -> None:
    @type_callable(function)
    def infer_type(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, Lanes) else None

    @lower_builtin(function, Lanes, Lanes)
    @lower_builtin(function, Lanes, types.Number)
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = arguments
        left_type, right_type = signature.args
        if not isinstance(right_type, Lanes):
            right = emit_broadcast(
                builder, context.cast(builder, right, right_type, left_type.dtype)
            )
        return emit_instruction(builder, left, right)


def _define_arithmetic(function: Callable[..., Any], instruction: str) -> None:
    def emit_instruction(builder: Any, left: Any, right: Any) -> Any:
        if isinstance(left.type.element, ir.IntType):
            return getattr(builder, instruction)(left, right)
        return getattr(builder, f"f{instruction}")(left, right, flags=["contract"])

    _define_operator(function, emit_instruction)


def _define_extremum(function: Callable[..., Any], comparison: str) -> None:
    def emit_instruction(builder: Any, left: Any, right: Any) -> Any:
        return builder.select(builder.fcmp_ordered(comparison, left, right), left, right)

    _define_operator(function, emit_instruction)


_define_arithmetic(operator.add, "add")
_define_arithmetic(operator.sub, "sub")
_define_arithmetic(operator.mul, "mul")
_define_arithmetic(operator.truediv, "div")
_define_arithmetic(operator.lshift, "shl")
_define_extremum(max, ">")
_define_extremum(min, "<")
