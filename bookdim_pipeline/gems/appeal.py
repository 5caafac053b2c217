"""The proportion of readers who would like each book, calibrated on held-out ratings.

A like threshold is represented by `like_weights`: for each of STAR_LEVELS, the fraction of the
ratings at that level that count as likes. A histogram times `like_weights` is a like count.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, betaln, expit, logit

from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.gems.features import STAR_LEVELS, BookFeatures, CalibrationSet
from bookdim_pipeline.ratings.data import Ints32

# The Gaussian prior on the coefficients. Those after the first four have a mean of 0.
PRIOR_COEFFICIENTS = np.array([0.0, 1.0, 0.5, 0.0])
PRIOR_PRECISION = 3.0
MODEL_PSEUDO_COUNT = 150  # The regression's weight against a book's observed likes, in ratings.
PRIOR_CONCENTRATION = 10.0  # The median of the log-normal prior on the beta concentration.
CONCENTRATION_GRID = np.geomspace(2, 200, 40)
NEWTON_TOLERANCE = 1e-10
MAX_EFFECTIVE_TRIALS = 60
MAX_EFFECTIVE_FANS = 20
# With this many calibration books, the regression and the observed likes have equal weight.
EQUAL_WEIGHT_BOOK_COUNT = 25
UNCALIBRATED_PSEUDO_COUNT = 3.0  # The base rate's weight against observed likes, in ratings.


class ProportionEstimate(NamedTuple):
    """A proportion for each book, with the bounds of its 95% interval."""

    value: Floats
    low: Floats
    high: Floats


def get_like_weights_for_stars(stars: float) -> Floats:
    """Return the like weights under which a rating of at least `stars` is a like."""
    return (stars <= STAR_LEVELS).astype(float)


def get_like_weights_for_percentile(percentile: float, histogram: NDArray[np.integer]) -> Floats:
    """Return the like weights that select the top (100 - `percentile`)% of `histogram`.

    The level that contains the percentile has a fractional weight.
    """
    fractions = histogram / histogram.sum()
    return np.clip((np.cumsum(fractions) - percentile / 100) / np.maximum(fractions, 1e-12), 0, 1)


class _LikeRegression:
    """A logistic regression of the like rate on book features, with beta-binomial dispersion."""

    def __init__(self, histogram: NDArray[np.number], like_weights: Floats, prior: Floats) -> None:
        self.like_weights = like_weights
        self.base_rate = (histogram @ like_weights + 0.5) / (histogram.sum() + 1)
        self.coefficients = prior.copy()
        self.concentration = PRIOR_CONCENTRATION
        self.weight = 0.0

    def fit(
        self, design: Floats, train: Ints32, sample_sizes: NDArray[np.number], held_out: Ints32
    ) -> None:
        """Fit the MAP coefficients by Newton's method, then the concentration by grid search.

        `train` and `held_out` are rating histograms, and `sample_sizes` holds the effective sample
        sizes of `train`.
        """
        like_counts = held_out @ self.like_weights
        trial_counts = held_out.sum(axis=1)
        # A book's ratings are correlated, so its weighted trials saturate at MAX_EFFECTIVE_TRIALS.
        weights = 1 / (1 + trial_counts / MAX_EFFECTIVE_TRIALS)
        prior = self.coefficients.copy()
        for _ in range(25):
            fitted_rates = expit(logit(self.base_rate) + design @ self.coefficients)
            gradient = design.T @ (weights * (like_counts - trial_counts * fitted_rates))
            gradient -= PRIOR_PRECISION * (self.coefficients - prior)
            hessian = (
                design.T * (weights * trial_counts * fitted_rates * (1 - fitted_rates))
            ) @ design
            step = np.linalg.solve(hessian + PRIOR_PRECISION * np.eye(len(gradient)), gradient)
            self.coefficients += step.clip(-1, 1)
            if np.abs(step).max() < NEWTON_TOLERANCE:
                break
        rates = self.predict_like_rate(design, train)
        a, b = (p * (CONCENTRATION_GRID[:, None] + sample_sizes) for p in (rates, 1 - rates))
        log_likelihood = (
            betaln(a + like_counts, b + trial_counts - like_counts) - betaln(a, b)
        ).sum(axis=1)
        penalty = np.log(CONCENTRATION_GRID / PRIOR_CONCENTRATION) ** 2
        self.concentration = CONCENTRATION_GRID[np.argmax(log_likelihood - penalty)]
        squared_count = np.count_nonzero(trial_counts) ** 2
        self.weight = squared_count / (squared_count + EQUAL_WEIGHT_BOOK_COUNT**2)

    def compute_posterior(
        self, design: Floats, histograms: Ints32, effective_histograms: Floats
    ) -> tuple[Floats, Floats]:
        """Return the mean and the concentration of each book's beta distribution.

        A regression on few calibration books is unreliable, so it is averaged with the posterior
        that `effective_histograms` alone give under a weak prior.
        """
        sample_sizes = effective_histograms.sum(axis=1)
        like_counts = (
            effective_histograms @ self.like_weights + UNCALIBRATED_PSEUDO_COUNT * self.base_rate
        )
        uncalibrated_rates = like_counts / (sample_sizes + UNCALIBRATED_PSEUDO_COUNT)
        calibrated_rates = self.predict_like_rate(design, histograms)
        rates = self.weight * calibrated_rates + (1 - self.weight) * uncalibrated_rates
        prior_size = (
            self.weight * self.concentration + (1 - self.weight) * UNCALIBRATED_PSEUDO_COUNT
        )
        return rates, prior_size + sample_sizes

    def predict_like_rate(self, design: Floats, histograms: Ints32) -> Floats:
        """Return the like rate in `histograms`, shrunk towards the regression's prediction."""
        fitted_rates = expit(logit(self.base_rate) + design @ self.coefficients)
        like_counts = MODEL_PSEUDO_COUNT * fitted_rates + histograms @ self.like_weights
        rates = like_counts / (MODEL_PSEUDO_COUNT + histograms.sum(axis=1))
        return np.asarray(rates.clip(1e-4, 1 - 1e-4))

    def count_excess_likes(self, histograms: Ints32) -> Floats:
        """Return each histogram's like count minus its expectation at the base rate."""
        return np.asarray(histograms @ self.like_weights - self.base_rate * histograms.sum(axis=1))


class AppealModel:
    """Like-rate regressions for newcomers and for all readers, fitted on `calibration`.

    `books` covers all books, and supplies the base rates.
    """

    def __init__(
        self, books: BookFeatures, calibration: CalibrationSet, like_weights: Floats
    ) -> None:
        histogram = books.stars.sum(axis=0)
        newcomer_histogram = books.new_stars.sum(axis=0)
        self.mean_stars = histogram @ STAR_LEVELS / histogram.sum()
        prior = np.append(PRIOR_COEFFICIENTS, np.zeros(books.leanings.shape[1] + 2))
        self.audience = _LikeRegression(histogram, like_weights, prior)
        # Smooth with 30 pseudo-ratings, because a dense data set can have very few newcomers.
        smoothed_histogram = newcomer_histogram + 30 * histogram / histogram.sum()
        self.newcomers = _LikeRegression(smoothed_histogram, like_weights, prior)
        self.fans = _LikeRegression(histogram - newcomer_histogram, like_weights, prior)
        train, held_out = calibration
        design = self._build_design_matrix(train)
        self.audience.fit(design, train.stars, train.rating_counts, held_out.stars)
        self.newcomers.fit(design, train.new_stars, _get_sample_sizes(train), held_out.new_stars)

    def _build_design_matrix(self, books: BookFeatures) -> Floats:
        author_weight = 20 / (20 + books.rating_counts)
        author_excess = self.newcomers.count_excess_likes(books.author_new_stars)
        damped_sizes = _get_sample_sizes(books) + 6
        columns = [
            np.ones(len(author_weight)),
            books.for_audience - self.mean_stars,
            books.for_all - self.mean_stars,
            author_weight * author_excess / (books.author_new_stars.sum(axis=1) + 10),
            self.newcomers.count_excess_likes(books.new_stars) / damped_sizes,
            self.fans.count_excess_likes(books.stars - books.new_stars) / damped_sizes,
        ]
        return np.column_stack([*columns, books.leanings])

    def predict_newcomer_appeal(self, books: BookFeatures) -> Floats:
        return self._compute_newcomer_posterior(self._build_design_matrix(books), books)[0]

    def _compute_newcomer_posterior(
        self, design: Floats, books: BookFeatures
    ) -> tuple[Floats, Floats]:
        fan_stars = books.stars - books.new_stars
        effective_histograms = _compute_fan_weights(books)[:, None] * fan_stars + books.new_stars
        return self.newcomers.compute_posterior(
            design, books.new_stars, effective_histograms.astype(float)
        )

    def estimate_appeal(self, books: BookFeatures) -> tuple[ProportionEstimate, ProportionEstimate]:
        """Return the like rates of `books` among newcomers and among their likely audience."""
        design = self._build_design_matrix(books)
        audience_posterior = self.audience.compute_posterior(
            design, books.stars, books.stars.astype(float)
        )
        newcomer_posterior = self._compute_newcomer_posterior(design, books)
        return _add_interval(*newcomer_posterior), _add_interval(*audience_posterior)


def _compute_fan_weights(books: BookFeatures) -> Floats:
    """Return each book's per-fan weight: at most 0.5, and summing to under MAX_EFFECTIVE_FANS."""
    fan_counts = books.rating_counts - books.new_stars.sum(axis=1)
    return np.asarray(1 / (2 + fan_counts / MAX_EFFECTIVE_FANS))


def _get_sample_sizes(books: BookFeatures) -> Floats:
    """Return each book's newcomer count plus its weighted fan count."""
    newcomer_counts = books.new_stars.sum(axis=1)
    fan_counts = books.rating_counts - newcomer_counts
    return np.asarray(newcomer_counts + fan_counts * _compute_fan_weights(books))


def _add_interval(rates: Floats, concentration: NDArray[np.floating]) -> ProportionEstimate:
    """Add the central 95% interval of Beta(rates * concentration, (1 - rates) * concentration)."""
    p = rates.clip(1e-6, 1 - 1e-6)
    low, high = (betaincinv(p * concentration, (1 - p) * concentration, q) for q in (0.025, 0.975))
    return ProportionEstimate(rates, np.minimum(low, rates), np.maximum(high, rates))
