"""Simulated book clubs with known like rates, and rings of accounts that promote one book."""

from dataclasses import replace

import numpy as np

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.gems import appeal, features
from bookdim_pipeline.gems.audience_coherence import detect_coherent_audiences
from bookdim_pipeline.gems.ranking import rerank_gems
from bookdim_pipeline.ratings.engines import fit_model
from bookdim_pipeline_tests.ratings.synthetic_ratings import build_ratings

POPULATION_SIZE = 4000
NICHE_COUNT = 12
RING_DESIGNS = (
    "same bestsellers",
    "random bestsellers",
    "no history",
    "20 random books",
    "60 popular books",
    "one copied history",
    "half of a history shared",
    "distinct copied histories",
)
# No threshold was chosen on these designs.
HELD_OUT_RING_DESIGNS = (
    "recruited readers",
    "three histories mixed",
    "distinct histories, 4 or 5 stars",
    "tenth of a history shared",
    "similar readers' histories",
)


def estimate_appeal(ratings, seed=0, calibration=None):
    """Return the newcomer and audience estimates of every book, for likes of 4 stars or more."""
    model = fit_model("bayes", ratings, seed)
    audiences = features.estimate_audiences(ratings, model)
    book_features = features.compute_book_features(ratings, model, audiences)
    calibration = calibration or features.build_calibration_set("bayes", ratings, seed)
    like_weights = appeal.get_like_weights_for_stars(4)
    return appeal.AppealModel(book_features, calibration, like_weights).estimate_appeal(
        book_features
    )


def simulate_club(seed, reader_count=30, book_count=12):
    """Return the ratings of a club drawn from a population, and the population's like rates.

    The dispersion of book quality, the attendance and the number of authors vary with `seed`.
    """
    rng = np.random.default_rng(seed)
    quality = rng.normal(3.6, rng.uniform(0.2, 0.9), book_count)
    reader_bias = rng.normal(0, 0.35, (POPULATION_SIZE, 1))
    interactions = rng.normal(0, 1, (POPULATION_SIZE, 2)) @ rng.normal(0, 0.3, (2, book_count))
    noise = rng.normal(0, 0.7, interactions.shape)
    stars = np.rint(quality + reader_bias + interactions + noise).clip(1, 5)
    reader_indices, book_indices = np.nonzero(
        rng.random((reader_count, book_count)) < rng.uniform(0.4, 0.95)
    )
    author_indices = np.arange(book_count) % round(book_count * rng.uniform(0.7, 1))
    ratings = build_ratings(
        reader_indices,
        book_indices,
        stars[reader_indices, book_indices],
        reader_count,
        author_indices,
    )
    return ratings, (stars >= 4).mean(axis=0)


def generate_niche_ratings(book_count, niche_affinity, reader_count=900):
    """Return ratings by readers who each rate mainly one niche, with skewed popularity."""
    rng = np.random.default_rng(0)
    popularity = rng.lognormal(0, 0.8, book_count)
    reader_niches = rng.integers(NICHE_COUNT, size=(reader_count, 1))
    affinity = np.where(reader_niches == np.arange(book_count) % NICHE_COUNT, niche_affinity, 0.004)
    reader_indices, book_indices = np.nonzero(rng.random(affinity.shape) < affinity * popularity)
    quality = rng.normal(3.7, 0.4, book_count)
    stars = np.rint(quality[book_indices] + rng.normal(0, 0.8, len(book_indices))).clip(1, 5)
    return build_ratings(reader_indices, book_indices, stars, reader_count, np.arange(book_count))


def add_book(ratings):
    """Return `ratings` with one more book, which has a new author and no ratings."""
    content = ratings.content_features
    return replace(
        ratings,
        authors=np.append(ratings.authors, ratings.authors.max() + 1),
        side_features=np.pad(ratings.side_features, ((0, 1), (0, 0))),
        volumes=np.pad(ratings.volumes, (0, 1)),
        content_features=None if content is None else np.pad(content, ((0, 1), (0, 0))),
    )


def build_ring_histories(ratings, times_rated, design, account_count, rng):
    """Return the (books, stars) that each ring account rates, apart from the promoted book."""
    bestseller_indices = np.argsort(-times_rated)[: max(5, ratings.n_books // 100)]
    history_lengths = ratings.by_reader.row_lengths
    active_reader_indices = np.flatnonzero(
        history_lengths >= np.median(history_lengths[ratings.readers])
    )
    copied_history = ratings.by_reader.get_row(rng.choice(active_reader_indices))

    def sample_books(book_count, weights=None):
        book_indices = rng.choice(ratings.n_books, book_count, replace=False, p=weights)
        return book_indices, rng.choice(ratings.stars, book_count)

    def build_history():
        match design:
            case "same bestsellers":
                return bestseller_indices[:5], rng.integers(2, 4, 5)
            case "random bestsellers":
                return rng.choice(bestseller_indices, 5, replace=False), rng.integers(2, 4, 5)
            case "no history":
                return sample_books(0)
            case "20 random books":
                return sample_books(20)
            case "60 popular books":
                return sample_books(60, times_rated / times_rated.sum())
            case "one copied history":
                return copied_history
            case "half of a history shared":
                is_kept = rng.random(len(copied_history[0])) < 0.5
                return copied_history[0][is_kept], copied_history[1][is_kept]
            case "tenth of a history shared":
                is_kept = rng.random(len(copied_history[0])) < 0.1
                return copied_history[0][is_kept], copied_history[1][is_kept]
            case "distinct copied histories" | "distinct histories, 4 or 5 stars":
                return ratings.by_reader.get_row(rng.choice(active_reader_indices))
            case "three histories mixed":
                is_source = np.isin(ratings.readers, rng.choice(active_reader_indices, 3))
                row_indices = np.flatnonzero(is_source & (rng.random(len(ratings)) < 1 / 3))
                book_indices, first_indices = np.unique(ratings.books[row_indices], True)
                return book_indices, ratings.stars[row_indices[first_indices]]

    if design == "similar readers' histories":
        tastes = normalize_rows(ratings.by_reader.sum_embeddings(ratings.implicit_embedding))
        cosines = tastes[active_reader_indices] @ tastes[rng.choice(active_reader_indices)]
        nearest_indices = active_reader_indices[np.argsort(-cosines)[:account_count]]
        return [ratings.by_reader.get_row(reader_index) for reader_index in nearest_indices]
    return [build_history() for _ in range(account_count)]


def plant_ring(ratings, source_ratings, times_rated, book_index, design, account_count, rng):
    """Return `ratings` with a ring that promotes `book_index`, and imitates `source_ratings`."""
    if design == "recruited readers":
        is_eligible = source_ratings.by_reader.row_lengths[source_ratings.readers] >= 10
        previous_raters = ratings.readers[ratings.books == book_index]
        candidates = np.setdiff1d(source_ratings.readers[is_eligible], previous_raters)
        reader_indices = np.sort(rng.choice(candidates, account_count, replace=False))
        offsets = np.searchsorted(ratings.readers, reader_indices, side="right")
        return replace(
            ratings,
            readers=np.insert(ratings.readers, offsets, reader_indices),
            books=np.insert(ratings.books, offsets, book_index),
            stars=np.insert(ratings.stars, offsets, 5),
        )
    histories = build_ring_histories(source_ratings, times_rated, design, account_count, rng)
    star_cycle = (5, 4) if design == "distinct histories, 4 or 5 stars" else (5,)
    return add_ring(ratings, book_index, histories, np.resize(star_cycle, account_count))


def compute_gem_ranks(ratings, lower_bounds, gem_indices, planted_indices):
    """Return the rank of each of `planted_indices`, if it alone were added to `gem_indices`."""
    is_coherent = detect_coherent_audiences(ratings)
    ranks = []
    for book_index in planted_indices:
        indices = np.append(np.setdiff1d(gem_indices, planted_indices), book_index)
        indices = indices[np.argsort(-lower_bounds[indices], kind="stable")]
        indices = indices[rerank_gems(ratings.implicit_embedding[indices], is_coherent[indices])]
        ranks.append(1 + int(np.flatnonzero(indices == book_index)[0]))
    return ranks


def add_ring(ratings, book_index, histories, promoted_stars):
    """Add an account for each of `histories`, which gives `book_index` its `promoted_stars`."""
    books_by_account = [
        np.append(others[others != book_index], book_index) for others, _ in histories
    ]
    stars_by_account = [
        np.append(values[others != book_index], stars)
        for (others, values), stars in zip(histories, promoted_stars, strict=True)
    ]
    reader_indices = ratings.n_readers + np.repeat(
        np.arange(len(books_by_account)), [*map(len, books_by_account)]
    )
    return replace(
        ratings,
        readers=np.concatenate([ratings.readers, reader_indices]).astype(np.int32),
        books=np.concatenate([ratings.books, *books_by_account]).astype(np.int32),
        stars=np.concatenate([ratings.stars, *stars_by_account]).astype(np.float32),
        n_readers=ratings.n_readers + len(books_by_account),
    )
