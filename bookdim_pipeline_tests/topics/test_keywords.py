import numpy as np
from scipy.stats import hypergeom

from bookdim_pipeline.topics.keywords import _compute_hypergeometric_tails


def test_hypergeometric_tails_match_scipy():
    rng = np.random.default_rng(0)
    for size, draw_count in ((5, 5), (40, 30), (3000, 200)):
        total_counts = rng.integers(1, size + 1, 50)
        observed_counts = rng.integers(1, np.minimum(total_counts, draw_count) + 1)
        expected = hypergeom.sf(observed_counts - 1, size, total_counts, draw_count)
        actual = _compute_hypergeometric_tails(observed_counts, total_counts, draw_count, size)
        assert np.allclose(actual, expected, rtol=1e-8, atol=1e-300)
