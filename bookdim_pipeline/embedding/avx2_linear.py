"""A linear layer on 7-bit weights and 8-bit inputs, for x86 processors with AVX2 and without VNNI.

Products are summed in 16 bits over blocks of `BLOCK_SIZE` input channels, which needs half the
multiply instructions of 32-bit sums. Each token is scaled so that no such sum can overflow.

A tile is a float32 matrix with a row for each channel and a column for each of `LANE_COUNT` tokens.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from bookdim_pipeline.core.simd import (
    LANE_COUNT,
    compile_kernel,
    compute_square_roots,
    convert_to_float32,
    emit_broadcast,
    emit_llvm_call,
    emit_rolled_loop,
    fill_lanes,
    load_lanes,
    store_lanes,
    view_as_int32,
)
from bookdim_pipeline.embedding.quantization import QuantizedLinear, Scheme

type Tile = NDArray[np.float32]
# A pair of products with inputs of up to 255 then never saturates 16 bits.
SCHEME = Scheme(weight_bits=7, smoothing_alpha=0.65)
BLOCK_SIZE = 64
QUAD_COUNT = BLOCK_SIZE // 4  # a quad is 4 consecutive input channels in one int32
PANEL_SIZE = 6  # output channels at a time, whose sums fill 12 of the 16 registers
ZERO_POINT = 128
MAX_INPUT = 127
# Adding this to a positive float32 rounds it to an integer, which the low bits of the sum then hold.
ROUNDING_OFFSET = 2.0**23
REGISTER_LANES = 8  # int32 values in a register
_BYTE_VECTOR, _INT16_VECTOR, _INT32_VECTOR = (
    ir.VectorType(ir.IntType(bits), 32 * REGISTER_LANES // bits) for bits in (8, 16, 32)
)
# Each multiplies two vectors and adds adjacent pairs of products, in twice the width.
_MULTIPLY_BYTES = "llvm.x86.avx2.pmadd.ub.sw"
_MULTIPLY_WORDS = "llvm.x86.avx2.pmadd.wd"


class PackedLinear(NamedTuple):
    """A `QuantizedLinear` in the layout of `apply_linear`. Channels are padded with zeros."""

    input_factors: NDArray[np.float32]
    input_offsets: NDArray[np.float32]
    # (panel, block, 1 + QUAD_COUNT, PANEL_SIZE). Row 0 of a block cancels `ZERO_POINT` in its sums.
    weights: NDArray[np.int32]
    scales: NDArray[np.float32]
    bias: NDArray[np.float32]
    max_block_norms: NDArray[np.float32]  # for each block, of the integer inputs of one sum


def pack_linear(linear: QuantizedLinear) -> PackedLinear:
    output_count, input_count = linear.int8_weights.shape
    output_padding, input_padding = (0, -output_count % PANEL_SIZE), (0, -input_count % BLOCK_SIZE)
    weights = np.pad(linear.int8_weights, [output_padding, input_padding])
    # Each 16-bit sum takes one of the two pairs of every quad.
    pairs = weights.reshape(len(weights), -1, QUAD_COUNT, 2, 2)
    initial_sums = (-ZERO_POINT * pairs.sum(axis=(2, 4), dtype=np.int32)).astype(np.int16)
    quads = weights.view(np.int32).reshape(pairs.shape[:3])
    rows = np.concatenate([initial_sums.view(np.int32), quads], axis=2)
    # By Cauchy-Schwarz, a sum is at most the norm of its weights times the norm of its inputs.
    weight_norms = np.sqrt(np.square(pairs, dtype=float).sum(axis=(2, 4))).max(axis=(0, 2))
    rounding_norm = np.sqrt(BLOCK_SIZE / 2) / 2
    max_block_norms = np.iinfo(np.int16).max / weight_norms.clip(min=1) - rounding_norm
    bias = linear.bias + (linear.int8_weights * linear.scales) @ linear.input_mean
    return PackedLinear(
        np.pad(1 / linear.smoothing_factors, input_padding),
        np.pad(-linear.input_mean, input_padding),
        np.ascontiguousarray(rows.reshape(-1, PANEL_SIZE, *rows.shape[1:]).transpose(0, 2, 3, 1)),
        np.pad(linear.scales[:, 0], output_padding),
        np.pad(bias, output_padding),
        max_block_norms.astype(np.float32),
    )


def _emit_panel_product(
    builder: Any, quads: Any, weights: Any, totals: Any, block_count: Any
) -> None:
    """Emit the loops of `_multiply_panel`. The first three operands are pointers to int32."""

    def get_pointer(base: Any, index: Any, stride: int, offset: int, value_type: Any) -> Any:
        element_index = builder.add(builder.mul(index, index.type(stride)), index.type(offset))
        return builder.bitcast(builder.gep(base, [element_index]), value_type.as_pointer())

    def broadcast_weights(row: Any, channel: int, vector_type: Any) -> Any:
        quad = builder.load(get_pointer(weights, row, PANEL_SIZE, channel, ir.IntType(32)))
        return builder.bitcast(emit_broadcast(builder, quad, REGISTER_LANES), vector_type)

    lane_offsets = range(0, LANE_COUNT, REGISTER_LANES)
    sums = {
        (channel, lane): cgutils.alloca_once(builder, _INT16_VECTOR)
        for channel in range(PANEL_SIZE)
        for lane in lane_offsets
    }
    integer = block_count.type
    with cgutils.for_range(builder, block_count) as block_loop:
        first_quad = builder.mul(block_loop.index, integer(QUAD_COUNT))
        first_row = builder.add(first_quad, block_loop.index)
        for (channel, _), register in sums.items():
            builder.store(broadcast_weights(first_row, channel, _INT16_VECTOR), register)
        with emit_rolled_loop(builder, QUAD_COUNT) as step:
            row = builder.add(first_row, builder.add(step, integer(1)))
            quad_index = builder.add(first_quad, step)
            inputs = {
                lane: builder.load(
                    get_pointer(quads, quad_index, LANE_COUNT, lane, _BYTE_VECTOR), align=4
                )
                for lane in lane_offsets
            }
            for (channel, lane), register in sums.items():
                operands = (inputs[lane], broadcast_weights(row, channel, _BYTE_VECTOR))
                products = emit_llvm_call(builder, _MULTIPLY_BYTES, _INT16_VECTOR, *operands)
                builder.store(builder.add(builder.load(register), products), register)
        for (channel, lane), register in sums.items():
            operands = (builder.load(register), _INT16_VECTOR([1] * 2 * REGISTER_LANES))
            widened_sums = emit_llvm_call(builder, _MULTIPLY_WORDS, _INT32_VECTOR, *operands)
            pointer = get_pointer(totals, integer(channel), LANE_COUNT, lane, _INT32_VECTOR)
            builder.store(
                builder.add(builder.load(pointer, align=4), widened_sums), pointer, align=4
            )


@intrinsic
def _multiply_panel(
    typing_context: Any, quads: Any, weights: Any, totals: Any, block_count: Any
) -> Any:
    """Add the products of `quads` and one panel of `weights` to the first rows of `totals`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        quad_data, weight_data, total_data = (
            context.make_array(array_type)(context, builder, array).data
            for array_type, array in zip(signature.args[:3], arguments, strict=False)
        )
        _emit_panel_product(builder, quad_data, weight_data, total_data, arguments[3])

    return types.none(quads, weights, totals, types.intp), emit_code


@compile_kernel
def _quantize_tile(inputs: Tile, linear: PackedLinear, quads: NDArray[np.int32]) -> Any:
    """Write `inputs` to `quads` as unsigned bytes, and return each token's scale."""
    factors, offsets = linear.input_factors, linear.input_offsets
    squared_scales = fill_lanes(np.float32(1e-20))
    for block, max_norm in enumerate(linear.max_block_norms):
        for start in (block * BLOCK_SIZE, block * BLOCK_SIZE + 2):  # the pairs of one 16-bit sum
            total = peak = fill_lanes(np.float32(0))
            for first_channel in range(start, start + BLOCK_SIZE, 4):
                for channel in (first_channel, first_channel + 1):
                    value = load_lanes(inputs, channel) * factors[channel] + offsets[channel]
                    total = total + value * value
                    peak = max(peak, value * value)
            squared_scales = max(squared_scales, max(peak / MAX_INPUT**2, total / max_norm**2))
    scales = compute_square_roots(squared_scales)
    inverse_scales = fill_lanes(np.float32(1)) / scales
    for quad_index in range(len(factors) // 4):
        quad = fill_lanes(np.int32(0))
        for byte_index in range(4):
            channel = 4 * quad_index + byte_index
            value = load_lanes(inputs, channel) * factors[channel] + offsets[channel]
            bits = view_as_int32(value * inverse_scales + (ROUNDING_OFFSET + ZERO_POINT))
            quad = quad + (bits << 8 * byte_index)
        # Only the first byte's float32 exponent bits are not shifted out.
        store_lanes(quads, quad_index, quad - np.float32(ROUNDING_OFFSET).view(np.int32))
    return scales


@compile_kernel
def apply_linear(
    inputs: Tile, linear: PackedLinear, outputs: Tile, quads: NDArray[np.int32]
) -> None:
    """Write the layer's result to `outputs`. `quads` is scratch space for the quantized `inputs`.

    Both tiles must have rows for the padded channels, and those of `inputs` must be finite.
    """
    token_scales = _quantize_tile(inputs, linear, quads)
    weights = linear.weights
    totals = outputs.view(np.int32)
    for panel in range(len(weights)):
        first_row = panel * PANEL_SIZE
        for row in range(first_row, first_row + PANEL_SIZE):
            store_lanes(totals, row, fill_lanes(np.int32(0)))
        _multiply_panel(quads, weights[panel], totals[first_row:], weights.shape[1])
        for row in range(first_row, first_row + PANEL_SIZE):
            products = convert_to_float32(load_lanes(totals, row)) * token_scales
            store_lanes(outputs, row, products * linear.scales[row] + linear.bias[row])
