"""Eigenvalues of many small symmetric matrices, with one matrix in each SIMD lane.

The algorithms are LAPACK's (dsytd2, then dsterf), in float64. LAPACK solves one matrix at a time,
which leaves the vector units idle at 50 rows.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.core.simd import (
    LANE_COUNT,
    compile_kernel,
    fill_lanes,
    load_lanes,
    select_lanes,
    store_lanes,
)
from bookdim_pipeline.core.types import Floats

MAX_SWEEPS = 30  # for one eigenvalue; about three are needed
# These apply to squared off-diagonal entries, in a matrix whose largest diagonal entry is 1.
_CONVERGED_SQUARE = 1e-28
_MIN_SQUARE = 1e-40


def solve_eigenvalues(grams: Floats, draws: NDArray[np.intp]) -> Floats:
    """Return the ascending eigenvalues of the submatrix that each row of `draws` selects.

    Args:
        grams: A stack of positive semidefinite matrices: one for all draws, or one for each.
        draws: The row and column indices of each submatrix.

    Raises:
        numpy.linalg.LinAlgError: The iteration does not converge, as with NaN in `grams`.
    """
    eigenvalues = np.empty(draws.shape)
    arguments = (np.ascontiguousarray(grams, np.float64), np.ascontiguousarray(draws, np.intp))
    if not _solve_blocks(*arguments, eigenvalues):
        raise np.linalg.LinAlgError("Eigenvalues did not converge")
    eigenvalues.sort(axis=1)
    return eigenvalues


@compile_kernel
def _solve_blocks(grams: Floats, draws: NDArray[np.intp], eigenvalues: Floats) -> bool:
    draw_count, size = draws.shape
    triangles = np.empty((size * (size + 1) // 2, LANE_COUNT))  # packed lower triangles, by row
    diagonal = np.empty((size, LANE_COUNT))
    squares = np.empty((size, LANE_COUNT))
    scales = np.empty(LANE_COUNT)
    for first_draw in range(0, draw_count, LANE_COUNT):
        for lane in range(LANE_COUNT):
            draw_index = min(first_draw + lane, draw_count - 1)  # spare lanes repeat the last draw
            gram = grams[draw_index % len(grams)]
            scales[lane] = _pack_submatrix(gram, draws[draw_index], triangles, lane)
        _tridiagonalize_matrices(triangles, diagonal, squares)
        if not _diagonalize_matrices(diagonal, squares):
            return False
        for lane in range(min(LANE_COUNT, draw_count - first_draw)):
            for row in range(size):
                eigenvalues[first_draw + lane, row] = diagonal[row, lane] * scales[lane]
    return True


@compile_kernel
def _pack_submatrix(gram: Floats, draw: NDArray[np.intp], triangles: Floats, lane: int) -> float:
    """Copy the submatrix into `lane`, divided by its largest diagonal entry, which is returned."""
    scale = 0.0
    for index in draw:
        scale = max(scale, gram[index, index])
    factor = 1 / scale if scale else 1.0
    offset = np.uintp(0)  # unsigned indices need no check for negative values
    for row in range(len(draw)):
        gram_row = np.uintp(draw[row])
        for column in range(row + 1):
            triangles[offset, lane] = gram[gram_row, np.uintp(draw[column])] * factor
            offset += np.uintp(1)
    return scale


@compile_kernel
def _tridiagonalize_matrices(triangles: Floats, diagonal: Floats, squares: Floats) -> None:
    """Apply Householder reflections. squares[i] becomes the square of the entry (i + 1, i)."""
    products = np.empty_like(diagonal)
    factors = np.empty((1, LANE_COUNT))
    for size in range(len(diagonal) - 1, 0, -1):
        # The row `size` becomes the reflector, which transforms the leading `size` rows.
        start = size * (size + 1) // 2
        store_lanes(diagonal, size, load_lanes(triangles, start + size))
        total = fill_lanes(0.0)
        for column in range(size):
            entry = load_lanes(triangles, start + column)
            total = total + entry * entry
        store_lanes(squares, size - 1, total)
        for lane in range(LANE_COUNT):
            square = squares[size - 1, lane]
            pivot = triangles[start + size - 1, lane]
            norm = math.copysign(math.sqrt(square), pivot)
            triangles[start + size - 1, lane] = pivot + norm
            factors[0, lane] = 1 / (square + pivot * norm) if square > _MIN_SQUARE else 0.0
        _reflect_rows(triangles, size, factors, products)
    store_lanes(diagonal, 0, load_lanes(triangles, 0))


@compile_kernel
def _reflect_rows(triangles: Floats, size: int, factors: Floats, products: Floats) -> None:
    """Replace the leading `size` rows A by H A H, where H = I - factor * v v' and v is row `size`."""
    start = size * (size + 1) // 2
    offset = 0
    for row in range(size):  # products = A v
        row_weight = load_lanes(triangles, start + row)
        total = load_lanes(triangles, offset + row) * row_weight
        for column in range(row):
            entry = load_lanes(triangles, offset + column)
            total = total + entry * load_lanes(triangles, start + column)
            store_lanes(products, column, load_lanes(products, column) + entry * row_weight)
        store_lanes(products, row, total)
        offset += row + 1
    factor = load_lanes(factors, 0)
    total = fill_lanes(0.0)
    for row in range(size):
        total = total + load_lanes(products, row) * load_lanes(triangles, start + row)
    correction = total * factor * fill_lanes(0.5)
    offset = 0
    for row in range(size):  # A -= v w' + w v', with w stored in products
        row_weight = load_lanes(triangles, start + row)
        row_product = (load_lanes(products, row) - correction * row_weight) * factor
        store_lanes(products, row, row_product)
        for column in range(row + 1):
            entry = load_lanes(triangles, offset + column)
            entry = entry - row_weight * load_lanes(products, column)
            entry = entry - row_product * load_lanes(triangles, start + column)
            store_lanes(triangles, offset + column, entry)
        offset += row + 1


@compile_kernel
def _diagonalize_matrices(diagonal: Floats, squares: Floats) -> bool:
    """Turn `diagonal` into the eigenvalues, by QL sweeps. Return whether all lanes converged."""
    shifts = np.empty((1, LANE_COUNT))
    for top in range(len(diagonal) - 1):
        for sweep_count in range(MAX_SWEEPS + 1):
            converged_count = 0
            for lane in range(LANE_COUNT):
                converged_count += squares[top, lane] <= _CONVERGED_SQUARE
            if converged_count == LANE_COUNT:
                break
            if sweep_count == MAX_SWEEPS:
                return False
            for lane in range(LANE_COUNT):
                square = squares[top, lane] + _MIN_SQUARE
                half_gap = (diagonal[top + 1, lane] - diagonal[top, lane]) / 2
                root = math.copysign(math.sqrt(half_gap**2 + square), half_gap)
                shifts[0, lane] = diagonal[top, lane] - square / (half_gap + root)  # Wilkinson's
            _sweep_rows(diagonal, squares, shifts, top)
    return True


@compile_kernel
def _sweep_rows(diagonal: Floats, squares: Floats, shifts: Floats, top: int) -> None:
    """Apply one root-free QL step (Pal, Walker and Kahan) to the rows from `top` on."""
    shift = load_lanes(shifts, 0)
    cosine_square = fill_lanes(1.0)
    sine_square = fill_lanes(0.0)
    gamma = load_lanes(diagonal, len(diagonal) - 1) - shift
    pivot_square = gamma * gamma
    for row in range(len(diagonal) - 2, top - 1, -1):
        square = load_lanes(squares, row) + fill_lanes(_MIN_SQUARE)
        radius_square = pivot_square + square
        store_lanes(squares, row + 1, sine_square * radius_square)
        limit_square = cosine_square * square  # the next pivot's, if this cosine is 0
        cosine_square = pivot_square / radius_square
        sine_square = square / radius_square
        entry = load_lanes(diagonal, row)
        next_gamma = cosine_square * (entry - shift) - sine_square * gamma
        store_lanes(diagonal, row + 1, gamma + (entry - next_gamma))
        gamma = next_gamma
        pivot_square = select_lanes(cosine_square, gamma * gamma / cosine_square, limit_square)
    store_lanes(squares, top, sine_square * pivot_square)
    store_lanes(diagonal, top, shift + gamma)
