"""Builds the maps of reviews that web/scripts/review_map.js draws.

A review's distance is its part of the sum of a draw's singular values, so a book's mean distance
rises with its entropy. A projection onto two components would discard most of what entropy measures.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.core.spectrum import compute_gram_matrix, sample_balanced_draws
from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.reviews.alignment import filter_embedded_rows
from bookdim_pipeline.reviews.redaction import redact_personal_details
from bookdim_pipeline.schemas.metadata import EntropyAttributes
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.storage.tables import Table
from bookdim_pipeline.topics.sentences import is_quotable, is_self_contained, split_reviews

MAX_MAPPED_BOOKS = 200
MAX_DOTS = 100  # per book
SCALE_QUANTILES = (0.03, 0.998)  # of all dots' distances, for the centre and the rim
DRAW_COUNT = 12
DECIMALS = 3


def build_review_maps(
    tables: Mapping[str, Table], books: pd.DataFrame, has_quotes: bool
) -> dict[str, Any] | None:
    """Return the maps by report row and their common scale, or None if no book has entropy.

    Args:
        tables: The run's tables, by name.
        books: The catalogue's frame.
        has_quotes: Whether each dot may have a sentence of its review.
    """
    scored_books = books.assign(row=np.arange(len(books))).dropna(subset="entropy")
    if scored_books.empty:
        return None
    attributes = tables["book_entropy"].read_attributes(EntropyAttributes)
    topic_book_ids = tables["book_topics"].read_frame(["book_id"])["book_id"]
    mapped_books = _select_books(
        scored_books.set_index("book_id"), attributes.ranking_column, topic_book_ids
    )
    ids = mapped_books.index.tolist()
    embeddings = tables["review_embeddings"].read_books(ids, ["book_id", "vector"])
    reviews = tables["selected_reviews"].read_books(
        ids, ["book_id", "rating", "review_text", "spoiler"]
    )
    dots = filter_embedded_rows(reviews, embeddings).to_pandas()
    vectors = to_array(embeddings["vector"])
    distances = np.empty(len(dots))
    book_rows = list(dots.groupby("book_id").indices.values())
    tasks = ((vectors[rows], attributes.draw_size) for rows in book_rows)
    results = list(map_parallel(compute_review_distances, tasks, 0))
    distances[np.concatenate(book_rows)] = np.concatenate(results)
    dots = dots.assign(distance=distances, review=dots.groupby("book_id").cumcount())
    mean_distances = dots.groupby("book_id")["distance"].mean()
    shifts = _convert_adjustments_to_distances(mapped_books, mean_distances)

    mentions = tables["review_topics"].read_books(ids).to_pandas()
    nearest_mentions = mentions.sort_values(
        "closeness", ascending=False, kind="stable"
    ).drop_duplicates(["book_id", "review"])
    dots = dots[dots["review"] < MAX_DOTS].merge(nearest_mentions, "left", ["book_id", "review"])
    if has_quotes:
        texts = redact_personal_details(pa.array(dots["review_text"], pa.string()))
        dots = dots.assign(review_text=texts.to_pylist())
    maps = {
        int(mapped_books.at[book_id, "row"]): {
            "mean_distance": round(float(mean_distances[book_id]), DECIMALS + 1),
            "adjustment": round(float(shifts[book_id]), DECIMALS + 1),
            "distances": book_dots["distance"].round(DECIMALS).tolist(),
            "stars": book_dots["rating"].fillna(0).round(1).tolist(),
            "topics": book_dots["topic"].fillna(0).astype(int).tolist(),
            "sentences": _select_sentences(book_dots) if has_quotes else None,
        }
        for book_id, book_dots in dots.groupby("book_id")
    }
    scale = dots["distance"].quantile(list(SCALE_QUANTILES)).round(DECIMALS).tolist()
    return {"books": maps, "scale": scale, "typical_row": int(mapped_books["row"].iloc[0])}


def compute_review_distances(vectors: Floats, draw_size: int) -> Floats:
    """Return each review's diagonal element of the square root of the Gram matrix.

    The value is 1 for a review that is orthogonal to the others, and falls as it overlaps with them.
    It depends on the number of reviews, so it is a mean over draws.

    Args:
        vectors: A unit vector for each of at least `draw_size` reviews.
        draw_size: The number of reviews in a draw.
    """
    draws = sample_balanced_draws(len(vectors), draw_size, DRAW_COUNT, np.random.default_rng(0))
    gram = compute_gram_matrix(vectors)
    eigenvalues, eigenvectors = np.linalg.eigh(gram[draws[:, :, None], draws[:, None, :]])
    diagonals = eigenvectors**2 @ np.sqrt(eigenvalues.clip(0))[:, :, None]
    return np.bincount(draws.ravel(), diagonals.ravel()) / np.bincount(draws.ravel())


def _select_books(
    books: pd.DataFrame, ranking_column: str, topic_book_ids: "pd.Series[str]"
) -> pd.DataFrame:
    """Return the median book, those with topics, then the highest ranked and the most reviewed."""
    books = books.sort_values(f"{ranking_column}_rank")
    positions = np.arange(len(books))
    best_ranks = np.minimum(positions, books["n_reviews"].rank(method="first", ascending=False))
    order = np.lexsort(
        (best_ranks, ~books.index.isin(topic_book_ids), positions != len(books) // 2)
    )
    return books.iloc[order[:MAX_MAPPED_BOOKS]]


def _convert_adjustments_to_distances(
    books: pd.DataFrame, mean_distances: "pd.Series[float]"
) -> "pd.Series[float]":
    """Centre the books' entropy adjustments, and scale them by the ratio of the two standard deviations."""
    entropy_deviation = books["entropy"].std()
    ratio = mean_distances.std() / entropy_deviation if entropy_deviation > 0 else 0
    adjustments = (books["entropy_adjusted"] - books["entropy"]).fillna(0)
    return (adjustments - adjustments.mean()) * ratio


def _select_sentences(dots: pd.DataFrame) -> list[str]:
    """Return a quotable sentence of each review, preferring that of its topic, or ""."""
    selected_sentences = []
    for sentences, topic_sentence, is_spoiler in zip(
        split_reviews(dots["review_text"].tolist()),
        dots["sentence"].fillna(""),
        dots["spoiler"],
        strict=True,
    ):
        candidates = [topic_sentence, *filter(is_self_contained, sentences), *sentences]
        selected_sentences.append("" if is_spoiler else next(filter(is_quotable, candidates), ""))
    return selected_sentences
