"""The compiled eigensolver agrees with LAPACK."""

import numpy as np
import pytest

from bookdim_pipeline.core import spectrum
from bookdim_pipeline.core.eigensolver import solve_eigenvalues
from bookdim_pipeline.entropy.scores import score_book
from bookdim_pipeline_tests.helpers import generate_unit_vectors

VECTORS = generate_unit_vectors(np.random.default_rng(0), 120, width=96)
VECTORS_BY_CASE = {
    "distinct": VECTORS,
    "orthogonal": np.eye(120),
    "identical": VECTORS[[0] * 120],
    "nearly identical": VECTORS[0] + 1e-7 * VECTORS,
    "repeated": VECTORS[np.arange(120) % 20],
    "repeated and orthogonal": np.eye(5)[np.arange(120) % 5],
    "low rank": VECTORS[:, :10],
    "graded": VECTORS * np.logspace(0, -12, 120)[:, None],
    "tiny": VECTORS * 1e-30,
    "zero": VECTORS * 0,
}


@pytest.mark.parametrize("case", VECTORS_BY_CASE)
@pytest.mark.parametrize("draw_size", [1, 2, 7, 50, 120])
def test_eigenvalues_match_lapack(case, draw_size):
    gram = spectrum.compute_gram_matrix(VECTORS_BY_CASE[case])
    rng = np.random.default_rng(draw_size)
    draws = np.stack([rng.permutation(120)[:draw_size] for _ in range(21)])
    submatrices = gram[draws[:, :, None], draws[:, None, :]]
    expected = np.linalg.eigvalsh(submatrices)
    all_rows = np.tile(np.arange(draw_size), (21, 1))
    for actual in (solve_eigenvalues(gram[None], draws), solve_eigenvalues(submatrices, all_rows)):
        assert np.abs(actual - expected).max() <= 1e-13 * expected.max()


def test_nan_is_an_error():
    with pytest.raises(np.linalg.LinAlgError):
        solve_eigenvalues(np.full((1, 5, 5), np.nan), np.arange(5)[None])


@pytest.mark.parametrize("case", ["distinct", "repeated", "low rank"])
def test_scores_are_the_same_with_either_solver(case):
    vectors = VECTORS_BY_CASE[case]
    arguments = (vectors, spectrum.compute_gram_matrix(vectors), np.empty((120, 0)), 50)
    expected, _ = score_book(*arguments, np.random.default_rng(0))
    with spectrum.use_compiled_solver():
        actual, _ = score_book(*arguments, np.random.default_rng(0))
    assert vars(actual) == pytest.approx(vars(expected), abs=1e-10)
