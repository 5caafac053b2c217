"""The distribution of each book's predicted ratings over readers, as in the hidden-gems article."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.gems.appeal import ProportionEstimate
from bookdim_pipeline.ratings.data import Floats32, LatentFactors

NORMALITY_SAMPLE_SIZE = 500
BLOCK_BOOKS = 256


class PredictionDistribution(NamedTuple):
    """A normal approximation for each book. The field names are column names."""

    mean: Floats
    stdev: Floats

    def compute_percentile(self, threshold: float) -> float:
        """Return the percentage of all predicted ratings, of all books, below `threshold`."""
        return float(100 * ndtr((threshold - self.mean) / self.stdev).mean())

    def find_threshold(self, percentile: float) -> float:
        """Invert `compute_percentile` by root finding."""
        return float(brentq(lambda x: self.compute_percentile(x) - percentile, -50, 50, xtol=1e-5))

    def compute_tail_area(self, threshold: float, error: Floats | float) -> ProportionEstimate:
        """Return P(prediction > threshold), with bounds from shifting the mean by 1.96 * `error`."""
        return ProportionEstimate(
            *(ndtr((self.mean + z * error - threshold) / self.stdev) for z in (0, -1.96, 1.96))
        )


def _augment_book_factors(books: LatentFactors) -> Floats32:
    """Append a column of ones, which multiplies the reader's bias."""
    return np.column_stack([books.factors, np.ones_like(books.bias)])


def compute_prediction_distribution(
    global_mean: float, readers: LatentFactors, books: LatentFactors
) -> PredictionDistribution:
    """Compute the moments in closed form, from the mean and covariance of the reader vectors."""
    reader_vectors = readers.stack_columns()
    book_vectors = _augment_book_factors(books)
    variance = np.einsum("bk,bk->b", book_vectors @ np.cov(reader_vectors.T, ddof=0), book_vectors)
    mean = global_mean + books.bias + book_vectors @ reader_vectors.mean(axis=0, dtype=float)
    return PredictionDistribution(mean, np.sqrt(np.maximum(variance, 1e-12)))


def compute_normality_p_values(readers: LatentFactors, books: LatentFactors, seed: int) -> Floats:
    """Return each book's Jarque-Bera p-value, on the predictions for a random sample of readers."""
    indices = np.random.default_rng(seed).permutation(len(readers.bias))[:NORMALITY_SAMPLE_SIZE]
    sample = readers.stack_columns()[indices]
    sample = sample - sample.mean(axis=0)
    book_vectors = _augment_book_factors(books)
    statistics = []
    for start in range(0, len(book_vectors), BLOCK_BOOKS):
        deviations = book_vectors[start : start + BLOCK_BOOKS] @ sample.T
        squares = deviations * deviations
        # m2, m3 and m4 are the central moments.
        m2 = squares.mean(axis=1, dtype=float) + 1e-30
        m3, m4 = (np.einsum("bu,bu->b", squares, x) / len(sample) for x in (deviations, squares))
        statistics.append(m3**2 / m2**3 + (m4 / m2**2 - 3) ** 2 / 4)
    return np.asarray(np.exp(-len(sample) / 12 * np.concatenate(statistics)))
