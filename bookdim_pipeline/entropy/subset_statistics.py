"""Two-sample statistics that detect a subset of similar reviews in only one of two groups.

A difference of means dilutes such a subset. Each function takes `labels`, with a row per permutation
and a column per review that is positive in the first group, and the reviews' similarity `kernel`.
It returns a statistic for each row.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logsumexp

from bookdim_pipeline.core.linalg import normalize_rows

Matrix = NDArray[np.float32]
NEIGHBOUR_WEIGHT_EXPONENT = 1.5
SCAN_EFFECT_SIZE = 1.5  # The z-score of a neighbourhood under the alternative hypothesis.
SUBSET_ITERATION_COUNT = 4
MEMBERSHIP_SLOPE = 2.5  # Of the logistic function from a review's z-score to its membership.
MEMBERSHIP_MIDPOINT = 1.0
OTHER_GROUP_WEIGHT = -0.5


def compute_scan_statistic(labels: Matrix, kernel: Matrix) -> Matrix:
    """Return the log-likelihood ratio that some review's neighbourhood is mostly of one group."""
    weights = kernel.clip(min=0) ** NEIGHBOUR_WEIGHT_EXPONENT
    np.fill_diagonal(weights, 0)
    np.fill_diagonal(weights, weights.max(axis=1))
    weights = normalize_rows(weights - weights.mean(axis=1, keepdims=True))
    z_scores = labels @ weights.T / (labels[0].std() + 1e-9)
    return np.asarray(logsumexp(SCAN_EFFECT_SIZE * np.hstack([z_scores, -z_scores]), axis=1))


def compute_subset_statistic(labels: Matrix, kernel: Matrix) -> Matrix:
    """Fit a soft subset of reviews to each group, and return the larger label imbalance.

    The iterations alternate, as in expectation-maximization, between a direction from the subset's
    members and the membership from each review's similarity to that direction.
    """
    kernel = kernel - np.diag(np.diag(kernel))
    kernel = kernel - kernel.mean(axis=0) - kernel.mean(axis=1, keepdims=True) + kernel.mean()
    imbalances = []
    for signed_labels in (labels, -labels):
        weights = (signed_labels > 0).astype(np.float32)
        group_weights = weights + OTHER_GROUP_WEIGHT * (1 - weights)
        for _ in range(SUBSET_ITERATION_COUNT):
            similarities = weights @ kernel
            z_scores = similarities / (similarities.std(axis=1, keepdims=True) + 1e-9)
            membership = expit(MEMBERSHIP_SLOPE * (z_scores - MEMBERSHIP_MIDPOINT))
            weights = membership * group_weights
        membership -= membership.mean(axis=1, keepdims=True)
        imbalances.append(np.sum(normalize_rows(membership) * signed_labels, axis=1))
    return np.asarray(np.maximum(*imbalances))
