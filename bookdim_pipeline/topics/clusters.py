"""Deterministic spherical k-means over the sentence vectors of one book."""

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.core.linalg import normalize_rows

Vectors = NDArray[np.float32]
CENTROID_COUNT = 14
MIN_MEMBER_COSINE = 0.3  # a sentence at or below this cosine with every centroid is unassigned
MIN_MERGE_COSINE = 0.5  # between two centroids
MAX_INITIALIZATION_SENTENCES = 2500
ITERATION_COUNT = 12


def fit_centroids(vectors: Vectors, review_indices: NDArray[np.intp]) -> Vectors:
    """Return at most `CENTROID_COUNT` unit centroids of the mean-centred unit `vectors`.

    `review_indices` maps each sentence to its review.
    """
    if len(vectors) < CENTROID_COUNT:
        return vectors[:0]
    centroids = _initialize_centroids(
        vectors[:MAX_INITIALIZATION_SENTENCES], review_indices[:MAX_INITIALIZATION_SENTENCES]
    )
    return _merge_similar_centroids(vectors, _refine_centroids(vectors, centroids))


def _initialize_centroids(vectors: Vectors, review_indices: NDArray[np.intp]) -> Vectors:
    """Select centroids by greedy maximum coverage.

    Each candidate is the mean of a sentence and its nearest neighbours in other reviews.
    """
    distances = -vectors @ vectors.T
    distances[review_indices[:, None] == review_indices] = 0
    neighbour_count = max(5, len(vectors) // 40)
    neighbour_indices = np.argpartition(distances, neighbour_count, axis=1)[:, :neighbour_count]
    sums = vectors.copy()
    for column in neighbour_indices.T:
        sums += vectors[column]
    candidates = normalize_rows(sums)
    coverage = np.matmul(vectors, candidates.T, out=distances)  # a column for each candidate
    coverage -= MIN_MEMBER_COSINE
    gains = coverage.clip(min=0, out=coverage).sum(axis=0, dtype=float)
    selected_indices = []
    for _ in range(CENTROID_COUNT):
        selected_indices.append(gains.argmax())
        rows = np.flatnonzero(coverage[:, selected_indices[-1]])
        covered = np.minimum(coverage[rows], coverage[rows, selected_indices[-1], None])
        coverage[rows] -= covered
        gains -= covered.sum(axis=0, dtype=float)
    return np.asarray(candidates[selected_indices])


def assign_sentences(vectors: Vectors, centroids: Vectors) -> NDArray[np.bool_]:
    """Return a (centroids, sentences) membership matrix. A sentence has at most one centroid."""
    if not len(centroids):
        return np.zeros((0, len(vectors)), bool)
    cosines = centroids @ vectors.T
    is_nearest = cosines.argmax(axis=0) == np.arange(len(centroids))[:, None]
    return np.asarray(is_nearest & (cosines > MIN_MEMBER_COSINE))


def _refine_centroids(vectors: Vectors, centroids: Vectors) -> Vectors:
    """Run the k-means iterations, dropping each centroid that has fewer than two members."""
    for _ in range(ITERATION_COUNT):
        is_member = assign_sentences(vectors, centroids)
        centroids = normalize_rows(
            is_member[is_member.sum(axis=1) > 1].astype(np.float32) @ vectors
        )
    return centroids


def _merge_similar_centroids(vectors: Vectors, centroids: Vectors) -> Vectors:
    """Merge the closest pair and refine, until every cosine is below `MIN_MERGE_COSINE`."""
    while len(centroids) > 1:
        cosines = np.triu(centroids @ centroids.T, 1)
        if cosines.max() < MIN_MERGE_COSINE:
            break
        first_index, second_index = np.unravel_index(cosines.argmax(), cosines.shape)
        centroids[first_index] = normalize_rows(centroids[first_index] + centroids[second_index])
        centroids = _refine_centroids(vectors, np.delete(centroids, second_index, axis=0))
    return centroids
