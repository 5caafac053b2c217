"""Estimation of a new reader's factors without refitting the model."""

import numpy as np

from bookdim_pipeline.ratings.data import Floats32, LatentFactors, ReaderPrior
from bookdim_pipeline.ratings.implicit_embedding import build_reader_features


def fold_in_reader(
    mean: float,
    noise: float,
    prior: ReaderPrior,
    books: LatentFactors,
    embeddings: Floats32,
    stars: Floats32,
) -> Floats32:
    """Return the posterior mean of a reader's (factors, bias), with the book factors fixed.

    This is a Bayesian linear regression of `stars - mean - books.bias` on the book factors and
    a constant, with residual standard deviation `noise`. `books`, `embeddings` (the implicit
    embedding) and `stars` have a row for each book that the reader rated.
    """
    features = build_reader_features(embeddings.sum(axis=0, keepdims=True), np.array([len(stars)]))
    prior_mean = features[0] @ prior.weights
    design = np.column_stack([books.factors, np.ones(len(stars))])
    posterior_precision = design.T @ design / noise**2 + np.diag(prior.precision)
    weighted_mean = design.T @ (stars - mean - books.bias) / noise**2 + prior.precision * prior_mean
    return np.linalg.solve(posterior_precision, weighted_mean).astype(np.float32)
