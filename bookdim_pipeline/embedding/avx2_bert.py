"""BERT's forward pass in Numba, with one token in each SIMD lane.

Texts are concatenated without padding and cut into tiles, as `avx2_linear` defines them. No
operation mixes the lanes of different texts, so a vector does not depend on its batch.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.core.simd import (
    LANE_COUNT,
    compile_kernel,
    compute_square_roots,
    fill_lanes,
    load_lanes,
    select_lanes,
    store_lanes,
    view_as_float32,
    view_as_int32,
)
from bookdim_pipeline.embedding.avx2_linear import (
    PackedLinear,
    Tile,
    apply_linear,
)
from bookdim_pipeline.embedding.bert import Affine

type Tiles = NDArray[np.float32]  # (tile, channel, lane)
type Indices = NDArray[np.intp]
LOG2_E = math.log2(math.e)
ROW_STEP = 4  # rows of an attention product at a time; a head's width is a multiple of it
_ROUNDING_OFFSET = 1.5 * 2**23 + 127  # 127 is the bias of a float32 exponent
_MIN_EXPONENT = -60  # keeps later products above the subnormal numbers, which are slow


class PackedLayer(NamedTuple):
    query_key_value: PackedLinear
    attention_out: PackedLinear
    attention_norm: Affine
    expand: PackedLinear
    contract: PackedLinear
    output_norm: Affine


class Buffers(NamedTuple):
    """The activations of one batch, aligned to cache lines and initially zero."""

    states: Tiles
    projections: Tiles  # queries, keys and values
    context: Tiles
    hidden: Tile
    output: Tile
    scores: Tile  # a row for each key
    quads: NDArray[np.int32]


@compile_kernel
def _compute_powers_of_two(exponents: Any) -> Any:
    """Return 2 ** `exponents`, with a relative error below 1e-4. They must be below 128."""
    exponents = max(exponents, _MIN_EXPONENT)
    rounded = exponents + _ROUNDING_OFFSET
    fraction = exponents - (rounded - _ROUNDING_OFFSET)
    polynomial = (
        (fraction * 0.05517167 + 0.24261113) * fraction + 0.69326097
    ) * fraction + 0.99992806
    return polynomial * view_as_float32(view_as_int32(rounded) << 23)


@compile_kernel
def _apply_gelu(tile: Tile) -> None:
    """Apply GELU in place, with a logistic function in place of the normal distribution's."""
    for channel in range(len(tile)):
        value = load_lanes(tile, channel)
        exponents = value * (value * value * (-0.070566 * LOG2_E) - 1.5976 * LOG2_E)
        denominator = _compute_powers_of_two(min(exponents, -_MIN_EXPONENT)) + 1
        store_lanes(tile, channel, value / denominator)


@compile_kernel
def add_and_normalize(states: Tile, addend: Tile, norm: Affine, epsilon: float) -> None:
    """Replace `states` by the layer normalization of their sum with `addend`."""
    width = len(norm.weight)
    total = squares = fill_lanes(np.float32(0))
    for channel in range(width):
        value = load_lanes(states, channel) + load_lanes(addend, channel)
        store_lanes(states, channel, value)
        total = total + value
    mean = total / width
    for channel in range(width):
        deviation = load_lanes(states, channel) - mean
        squares = squares + deviation * deviation
    factor = fill_lanes(np.float32(1)) / compute_square_roots(squares / width + epsilon)
    for channel in range(width):
        value = (load_lanes(states, channel) - mean) * factor
        store_lanes(states, channel, value * norm.weight[channel] + norm.bias[channel])


@compile_kernel
def _multiply_rows(
    scalars: NDArray[np.float32], row_offsets: Indices, offsets: Indices, tile: Tile, result: Tile
) -> None:
    """Set row i of `result` to the sum over j of tile[j] * scalars[row_offsets[i] + offsets[j]]."""
    for row in range(0, len(row_offsets), ROW_STEP):
        first, second, third, fourth = row_offsets[row : row + ROW_STEP]
        a = b = c = d = fill_lanes(np.float32(0))
        for index in range(len(offsets)):
            lanes, offset = load_lanes(tile, index), offsets[index]
            # Unsigned indices need no check for negative values.
            a = a + lanes * scalars[np.uintp(first + offset)]
            b = b + lanes * scalars[np.uintp(second + offset)]
            c = c + lanes * scalars[np.uintp(third + offset)]
            d = d + lanes * scalars[np.uintp(fourth + offset)]
        store_lanes(result, row, a)
        store_lanes(result, row + 1, b)
        store_lanes(result, row + 2, c)
        store_lanes(result, row + 3, d)


@compile_kernel
def _exponentiate_scores(scores: Tile, key_count: int) -> Any:
    """Replace `scores` by the numerators of their softmax, and return its denominators."""
    peak = load_lanes(scores, 0)
    for key in range(key_count):
        peak = max(peak, load_lanes(scores, key))
    total = fill_lanes(np.float32(0))
    for key in range(key_count):
        weight = _compute_powers_of_two((load_lanes(scores, key) - peak) * LOG2_E)
        store_lanes(scores, key, weight)
        total = total + weight
    return total


@compile_kernel
def _attend_within_text(
    buffers: Buffers, start: int, end: int, width: int, head_count: int
) -> None:
    """Write the context of the tokens from `start` to `end`, which are one text."""
    projections, scores, output = buffers.projections, buffers.scores, buffers.output
    scalars = projections.reshape(-1)
    tokens = np.minimum(np.arange(start, end + (start - end) % ROW_STEP), end - 1)
    token_offsets = tokens // LANE_COUNT * projections[0].size + tokens % LANE_COUNT
    head_width = width // head_count
    channel_offsets = np.arange(head_width) * LANE_COUNT
    is_in_text = np.empty(LANE_COUNT, np.float32)
    for first_channel in range(0, width, head_width):
        keys = scalars[(width + first_channel) * LANE_COUNT :]
        values = scalars[(2 * width + first_channel) * LANE_COUNT :]
        for tile in range(start // LANE_COUNT, (end - 1) // LANE_COUNT + 1):
            _multiply_rows(
                keys, token_offsets, channel_offsets, projections[tile, first_channel:], scores
            )
            factor = fill_lanes(np.float32(1)) / _exponentiate_scores(scores, end - start)
            _multiply_rows(values, channel_offsets, token_offsets[: end - start], scores, output)
            for lane in range(LANE_COUNT):
                is_in_text[lane] = start <= tile * LANE_COUNT + lane < end
            context = buffers.context[tile, first_channel:]
            for channel in range(head_width):
                new, old = load_lanes(output, channel) * factor, load_lanes(context, channel)
                store_lanes(context, channel, select_lanes(load_lanes(is_in_text, 0), new, old))


@compile_kernel
def apply_layer(
    buffers: Buffers, text_offsets: Indices, layer: PackedLayer, head_count: int, epsilon: float
) -> None:
    """Advance `buffers.states` by one layer. Text i has the tokens from `text_offsets[i]`."""
    states, projections, context, hidden, output, _, quads = buffers
    for tile in range(len(states)):
        apply_linear(states[tile], layer.query_key_value, projections[tile], quads)
    width = len(layer.output_norm.weight)
    for index in range(len(text_offsets) - 1):
        _attend_within_text(
            buffers, text_offsets[index], text_offsets[index + 1], width, head_count
        )
    for tile in range(len(states)):
        apply_linear(context[tile], layer.attention_out, output, quads)
        add_and_normalize(states[tile], output, layer.attention_norm, epsilon)
        apply_linear(states[tile], layer.expand, hidden, quads)
        _apply_gelu(hidden)
        apply_linear(hidden, layer.contract, output, quads)
        add_and_normalize(states[tile], output, layer.output_norm, epsilon)
