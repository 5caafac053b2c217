"""Training of the ranker on held-out examples."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.picks.features import AUTHOR_HISTORY_COLUMN
from bookdim_pipeline.picks.holdout import RankingExample
from bookdim_pipeline.picks.ranker import (
    HIDDEN_UNITS,
    Ranker,
    build_default_ranker,
    compute_softplus,
    select_top_indices,
)
from bookdim_pipeline.ratings.config import LIKE_STARS
from bookdim_pipeline.ratings.data import Floats32

MIN_LIKED_BOOKS = 30
POWER_GRID = np.arange(0, 2.3, 0.25)
DISLIKE_REDUCTION = 0.22
RIDGE = 2.0
FULL_TRAINING_POSITIVES = 8000  # With fewer held-out books, the L2 penalty rises cubically.


def fit_ranker(examples: Sequence[RankingExample], seed: int, has_content: bool = False) -> Ranker:
    """Fit P(read), P(like) and the power. Below MIN_LIKED_BOOKS likes, return the default ranker."""
    default_ranker = build_default_ranker(has_content)
    if sum(len(example.liked_books) for example in examples) < MIN_LIKED_BOOKS:
        return default_ranker
    rng = np.random.default_rng([seed, 4])
    ranker = _fit_read_model(examples, default_ranker, rng)._replace(
        liking=_fit_like_model(examples, default_ranker)
    )
    full_examples = [example for example in examples if not example.is_truncated]
    return ranker._replace(power=_select_power(ranker, full_examples))


def _fit_read_model(
    examples: Sequence[RankingExample], default_ranker: Ranker, rng: np.random.Generator
) -> Ranker:
    """Fit the MLP by L-BFGS on the logistic loss, with an L2 penalty around `default_ranker`.

    Negatives are sampled at a rate that increases with their default score, and the offset
    -log(rate) on the logit corrects for that sampling.
    """
    batches = []
    for example in examples:
        rate = (0.02 + 10 * expit(default_ranker.predict_read_logit(example.features))).clip(max=1)
        is_positive = example.true_stars > 0
        mask = is_positive | (rng.random(len(rate)) < rate)
        # Downweight readers with many likes, who would otherwise dominate the loss.
        weight = np.full(mask.sum(), (1 + len(example.liked_books)) ** -0.5)
        batches.append((example.features[mask], is_positive[mask], -np.log(rate[mask]), weight))
    features, labels, offsets, weights = (
        np.concatenate(column).astype(np.float32) for column in zip(*batches, strict=True)
    )
    # A row for each input, so that NumPy's inner loops run over the examples.
    inputs = np.vstack([np.ascontiguousarray(features.T), np.ones(len(features), np.float32)])
    weights = weights / weights.mean()
    input_count = len(inputs)
    ridge = RIDGE * max(1, FULL_TRAINING_POSITIVES / max(int(labels.sum()), MIN_LIKED_BOOKS)) ** 3

    def unpack_parameters(parameters: Floats) -> Ranker:
        boundaries = [input_count, input_count * (HIDDEN_UNITS + 1)]
        skip_weights, hidden_weights, output_weights = np.split(
            parameters.astype(np.float32), boundaries
        )
        return default_ranker._replace(
            direct=skip_weights, inner=hidden_weights.reshape(input_count, -1), outer=output_weights
        )

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        ranker = unpack_parameters(parameters)
        hidden_activations = np.tanh(ranker.inner.T @ inputs)
        logits = ranker.direct @ inputs + ranker.outer @ hidden_activations + offsets
        softplus = compute_softplus(logits)
        loss = np.sum(weights * (softplus - labels * logits), dtype=float)
        errors = weights * (np.exp(logits - softplus) - labels)
        hidden_errors = (1 - hidden_activations * hidden_activations) * errors
        hidden_gradient = (inputs @ hidden_errors.T) * ranker.outer
        gradient = np.concatenate(
            [inputs @ errors, hidden_gradient.ravel(), hidden_activations @ errors]
        )
        deviation = parameters - prior_mean
        deviation[input_count - 1] = 0  # The bias is not penalized.
        return loss + ridge * deviation @ deviation, gradient + 2 * ridge * deviation

    prior_mean = np.concatenate([default_ranker.direct, np.zeros((input_count + 1) * HIDDEN_UNITS)])
    initial_parameters = prior_mean + np.append(
        np.zeros(input_count), rng.normal(0, 0.2, len(prior_mean) - input_count)
    )
    result = minimize(
        compute_loss_and_gradient,
        initial_parameters,
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": 80},
    )
    return unpack_parameters(result.x)


def _fit_like_model(examples: Sequence[RankingExample], default_ranker: Ranker) -> Floats32:
    """Return the slope and intercept of a logistic regression of likes on predicted ratings."""
    predicted_stars = np.concatenate([e.predicted_stars[e.true_stars > 0] for e in examples])
    labels = np.concatenate([e.true_stars[e.true_stars > 0] for e in examples]) >= LIKE_STARS

    def compute_loss(coefficients: Floats) -> float:
        logits = coefficients[0] * predicted_stars + coefficients[1]
        deviation = coefficients - default_ranker.liking
        log_loss = np.sum(np.logaddexp(0, logits) - labels * logits)
        return float(log_loss + 0.1 * deviation @ deviation)

    return np.asarray(minimize(compute_loss, default_ranker.liking.astype(float)).x, np.float32)


def _select_power(ranker: Ranker, examples: Sequence[RankingExample]) -> Floats32:
    """Return the lowest of POWER_GRID that lowers the expected dislike rate by DISLIKE_REDUCTION.

    The rate is expected dislikes over expected reads, in top lists of authors new to each reader,
    and the baseline is power 0. If no power reaches the target, the highest is returned.
    """
    expected_reads, expected_dislikes = np.zeros((2, len(POWER_GRID)))
    for example in examples:
        is_new_author = example.features[:, AUTHOR_HISTORY_COLUMN] == 0
        log_read = ranker.predict_log_read(example.features[is_new_author])
        log_like = ranker.predict_log_like(example.predicted_stars[is_new_author])
        for index, power in enumerate(POWER_GRID):
            top_indices = select_top_indices(log_read + power * log_like)
            expected_reads[index] += np.exp(log_read[top_indices]).sum()
            expected_dislikes[index] += np.exp(log_read[top_indices]) @ (
                1 - np.exp(log_like[top_indices])
            )
    if not expected_reads.all():
        return ranker.power
    dislike_rates = expected_dislikes / expected_reads
    feasible_powers = POWER_GRID[dislike_rates <= (1 - DISLIKE_REDUCTION) * dislike_rates[0]]
    return np.asarray(feasible_powers.min(initial=POWER_GRID[-1]), np.float32)
