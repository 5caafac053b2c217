"""Estimates the sentiment polarity of a sentence from its embedding."""

from pathlib import Path

import numpy as np

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.topics.clusters import Vectors

# Sentences that could describe any book.
GENERIC_SENTENCES = Path(__file__).with_name("generic.txt").read_text("utf-8").splitlines()
# Indices of those with positive and with negative sentiment.
POSITIVE_ROWS = [0, 1, 2, 3, 7]
NEGATIVE_ROWS = [4, 5, 6, 9]


def compute_tones(vectors: Vectors, stars: Floats, generic_vectors: Vectors) -> Floats:
    """Return each sentence's standardized tone, which is positive for praise.

    The tone axis is the sum of two unit vectors: generic praise minus generic criticism, and the
    covariance of `vectors` with `stars`, which holds the rating of each sentence's review or NaN.
    """
    if not len(vectors):
        return np.empty(0)
    positive_centroid, negative_centroid = (
        generic_vectors[rows].mean(0) for rows in (POSITIVE_ROWS, NEGATIVE_ROWS)
    )
    is_rated = np.isfinite(stars)
    deviations = stars[is_rated] - stars[is_rated].sum() / max(is_rated.sum(), 1)
    axes = normalize_rows(
        np.stack([positive_centroid - negative_centroid, deviations @ vectors[is_rated]])
    )
    tones = vectors @ axes.sum(axis=0)
    return np.asarray((tones - tones.mean()) / (tones.std() + 1e-9))
