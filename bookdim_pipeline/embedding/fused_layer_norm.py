"""A Triton kernel that adds a residual and applies layer normalization in one pass over memory."""

import triton
import triton.language as tl
from torch import Tensor

ROWS_PER_PROGRAM = 4


@triton.jit(do_not_specialize=["row_count"])
def _normalize_rows(
    states: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    epsilon: float,
    row_count: int,
    WIDTH: tl.constexpr,
    PADDED_WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, PADDED_WIDTH)[None, :]
    is_column = columns < WIDTH
    mask = is_column & (rows < row_count)
    offsets = rows * WIDTH + columns
    x = (tl.load(states + offsets, mask, 0) + tl.load(residual + offsets, mask, 0)).to(tl.float32)
    centered = tl.where(is_column, x - tl.sum(x, 1, keep_dims=True) / WIDTH, 0)
    variance = tl.sum(centered * centered, 1, keep_dims=True) / WIDTH
    scaled = centered * tl.rsqrt(variance + epsilon) * tl.load(weight + columns, is_column)
    tl.store(states + offsets, scaled + tl.load(bias + columns, is_column), mask)


def add_and_normalize(
    states: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, epsilon: float
) -> Tensor:
    """Overwrite `states` with layer_norm(states + residual). Both must be contiguous matrices."""
    row_count, width = states.shape
    launch = _normalize_rows[(triton.cdiv(row_count, ROWS_PER_PROGRAM),)]
    sizes = (row_count, width, triton.next_power_of_2(width), ROWS_PER_PROGRAM)
    launch(states, residual, weight, bias, epsilon, *sizes, enable_fp_fusion=True)
    return states
