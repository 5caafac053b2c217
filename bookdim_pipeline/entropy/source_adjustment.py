"""Regression adjustment of entropy for the sites or files that a book's reviews come from.

As for length and rating, the effects are estimated within books: each book with enough reviews
from two sources is scored on each source alone, and on all its reviews. The covariates are the
share of each source, and the probability that two reviews have different sources, because a
mixture of styles is more varied than either style.
"""

from collections import Counter
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtr

from bookdim_pipeline.core.significance import decide_claims
from bookdim_pipeline.core.statistics import MIN_BOOKS
from bookdim_pipeline.core.types import Floats, Row
from bookdim_pipeline.entropy import adjustment, scores

MIN_SOURCE_SHARE = 0.02  # a smaller source of a book's sample is not recorded
MAX_SOURCES = 12
SOURCE_COLUMNS = ["source_names", "source_shares", "source_scores"]


def measure_sources(
    gram: Floats,
    covariates: Floats,
    sources: NDArray[np.object_],
    draw_size: int,
    rng: np.random.Generator,
) -> Row:
    """Return one book's `SOURCE_COLUMNS`. `sources` has a name, or "", for each review."""
    counts = Counter(sources.tolist())
    names = sorted(
        name for name, count in counts.items() if name and count >= MIN_SOURCE_SHARE * len(sources)
    )
    group_sizes = [counts[name] for name in names if counts[name] >= max(draw_size // 2, 3)]
    source_scores = None
    if len(group_sizes) >= 2:
        size = min(draw_size, *group_sizes)
        groups = [*(np.flatnonzero(sources == name) for name in names), np.arange(len(sources))]
        source_scores = np.full((len(groups), adjustment.COVARIATE_COUNT + 1), np.nan)
        for index, rows in enumerate(groups):
            if len(rows) >= size:
                source_scores[index] = scores.score_subset(gram, covariates, rows, size, rng)
    return {
        "source_names": names,
        "source_shares": [counts[name] / len(sources) for name in names],
        "source_scores": None if source_scores is None else source_scores.ravel(),
    }


def rank_sources(books: pd.DataFrame, min_book_count: int) -> list[str]:
    """Return the sources of at least `min_book_count` of `books`, by descending book count."""
    counts = Counter(chain.from_iterable(books["source_names"]))
    names = [name for name, count in counts.items() if count >= min_book_count]
    return sorted(names, key=lambda name: (-counts[name], name))


def build_share_matrix(books: pd.DataFrame, sources: list[str]) -> Floats:
    """Return the share of each of `sources` (columns) in the sample of each book (rows)."""
    share_maps = (
        dict(zip(names, shares, strict=True))
        for names, shares in zip(books["source_names"], books["source_shares"], strict=True)
    )
    rows = [[share_by_name.get(name, 0) for name in sources] for share_by_name in share_maps]
    return np.array(rows, float).reshape(len(books), len(sources))


def _build_covariates(books: pd.DataFrame, sources: list[str]) -> Floats:
    """Return the shares of `sources`, then the Gini-Simpson index of all sources of each book."""
    mixing = [np.sum(shares) ** 2 - np.sum(np.square(shares)) for shares in books["source_shares"]]
    return np.column_stack([build_share_matrix(books, sources), mixing])


def adjust_for_sources(books: pd.DataFrame, weights: Floats) -> tuple[Floats, Floats]:
    """Return each book's additive correction for its sources, and the variance of the correction.

    Both are zero unless a coefficient is significant, so that files which merely split one source
    leave the scores alone. `weights` adjust each observation for length and rating first.
    """
    no_adjustment = np.zeros(len(books)), np.zeros(len(books))
    mixed_books = books[books["source_scores"].notna()]
    sources = rank_sources(mixed_books, MIN_BOOKS)[:MAX_SOURCES]
    if not sources:
        return no_adjustment
    products = []
    for names, source_scores, sample_covariates in zip(
        mixed_books["source_names"],
        mixed_books["source_scores"],
        _build_covariates(mixed_books, sources),
        strict=True,
    ):
        single_source_covariates = [[*(name == s for s in sources), 0] for name in names]
        entropies = np.reshape(source_scores, (len(names) + 1, -1)) @ weights
        observations = np.column_stack([[*single_source_covariates, sample_covariates], entropies])
        observations = observations[np.isfinite(entropies)]
        observations -= observations.mean(axis=0)
        products.append(observations[:, :-1].T @ observations)
    slopes = adjustment.fit_slopes(np.array(products))
    t_values = np.abs(slopes.values) / np.sqrt(np.diag(slopes.covariance) + 1e-18)
    if not decide_claims(2 * stdtr(len(products) - 1, -t_values)).is_significant.any():
        return no_adjustment
    return adjustment.compute_corrections(_build_covariates(books, sources), slopes)
