"""Appeal on sparse data: book clubs, backtests, data without authors, and rings of accounts.

Each ring promotes either a new book or a little-read book of median appeal. A planted book is
ranked among the real gems as if it met every other condition for a gem.
"""

from dataclasses import replace
from itertools import batched, product
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.measuring import (
    DATA,
    GOODBOOKS,
    INGEST_STEPS,
    MINI,
    SCRATCH,
    build_data_directory,
    get_unpublished_table,
    print_result,
)
from bookdim_pipeline.gems import backtest
from bookdim_pipeline.gems.features import build_calibration_set
from bookdim_pipeline.gems.screening import screen_ratings
from bookdim_pipeline.ratings.content_features import add_content_features
from bookdim_pipeline.ratings.loading import load_ratings
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb
from bookdim_pipeline_tests.gems import simulations

CLUB_COUNT = 50
SPLIT_COUNT = 5
SEED = 10  # Nothing was tuned on the splits and rings that it selects.
GEM_STEPS = [
    *("description_encoder", "book_content", "rating_model", "appeal_rehearsal"),
    *("book_appeal", "book_neighbours", "hidden_gems"),
]
SOURCES = {
    "shelves": [DATA / "shelves"],
    "goodreads-mini": [MINI],
    "goodbooks-10k": [GOODBOOKS, DATA / "goodbooks-10k-content"],
}
RING_DESIGNS = (*simulations.RING_DESIGNS, *simulations.HELD_OUT_RING_DESIGNS)
RING_SIZES = (8, 15, 30)
TARGETS = ("new", "median")
MAX_FAKE_READER_FRACTION = 0.05  # More fake accounts in one fit would distort the whole model.
TOP_COUNT = 50


def plant_rings(dataset, designs, median_books, rng):
    """Return the screened ratings with a ring per design, target and size, and the planted books."""
    times_rated = dataset.book_attributes["times_rated"].to_numpy()
    ratings = dataset.ratings
    site_counts = dataset.site_counts
    has_site_counts = np.isfinite(site_counts).any()
    planted_books = {}
    for design, target, size in product(designs, TARGETS, RING_SIZES):
        book_index = median_books[len(planted_books)]
        if target == "new":
            ratings = simulations.add_book(ratings)
            site_counts = np.append(site_counts, size if has_site_counts else np.nan)
            book_index = ratings.n_books - 1
        ratings = simulations.plant_ring(
            ratings, dataset.ratings, times_rated, book_index, design, size, rng
        )
        planted_books[design, target, size] = book_index
    return screen_ratings(ratings, site_counts), planted_books


def iter_ring_ranks(dataset, books, seed):
    """Yield (design, target, size, rank) for each planted book."""
    rng = np.random.default_rng(seed)
    screened_ratings = screen_ratings(dataset.ratings, dataset.site_counts)
    calibration = build_calibration_set("bayes", screened_ratings, seed)
    is_median = (books["appeal"] - books["appeal"].median()).abs() < 0.01
    is_little_read = books["times_rated"] <= books["times_rated"].median()
    median_books = np.flatnonzero(is_median & is_little_read)
    gem_indices = np.flatnonzero(books["rank"].notna())
    accounts_per_design = len(TARGETS) * sum(RING_SIZES)
    batch_size = int(MAX_FAKE_READER_FRACTION * dataset.ratings.n_readers) // accounts_per_design
    for designs in batched(RING_DESIGNS, max(batch_size, 1)):
        ratings, planted_books = plant_rings(dataset, designs, rng.permutation(median_books), rng)
        lower_bounds = simulations.estimate_appeal(ratings, seed, calibration)[0].low
        ranks = simulations.compute_gem_ranks(
            ratings, lower_bounds, gem_indices, [*planted_books.values()]
        )
        yield from ((*key, rank) for key, rank in zip(planted_books, ranks, strict=True))


def measure_rings(data_directory):
    dataset = load_dataset(data_directory)
    gems = get_unpublished_table(data_directory, "hidden_gems").read_frame().set_index("book_id")
    leading_gems = gems.nlargest(TOP_COUNT, "appeal_low")
    top_gems = gems.nsmallest(TOP_COUNT, "rank")
    print_result(
        f"  of the {TOP_COUNT} best of {len(gems):,} gems by appeal_low: no coherent audience",
        (~leading_gems["has_coherent_audience"]).sum(),
    )
    print_result(
        f"  mean appeal of those {TOP_COUNT}; of the first {TOP_COUNT} by rank",
        f"{leading_gems['appeal'].mean():.3f}; {top_gems['appeal'].mean():.3f}",
    )
    books = get_unpublished_table(data_directory, "book_appeal").read_frame().set_index("book_id")
    books = books.join(gems["rank"]).loc[dataset.book_ids.to_pylist()]
    seeds = range(SEED * SPLIT_COUNT, (SEED + 1) * SPLIT_COUNT)
    rows = [row for seed in seeds for row in iter_ring_ranks(dataset, books, seed)]
    ranks = pd.DataFrame(rows, columns=["design", "target", "size", "rank"])
    summary = ranks.pivot_table("rank", "design", ["target", "size"], "min", sort=False)
    summary[f"in top {TOP_COUNT}"] = (ranks["rank"] <= TOP_COUNT).groupby(ranks["design"]).sum()
    print_result(f"  best rank in {SPLIT_COUNT} draws", f"\n{summary.to_string()}")


def measure_club_coverage():
    is_covered = []
    for ratings, like_rates in map(simulations.simulate_club, range(CLUB_COUNT, 2 * CLUB_COUNT)):
        appeal = simulations.estimate_appeal(ratings)[0]
        is_covered.append((appeal.low <= like_rates) & (like_rates <= appeal.high))
    print_result(f"interval coverage in {CLUB_COUNT} clubs", f"{np.mean(is_covered):.1%}")


def load_dataset(data_directory):
    ratings, books, *content_tables = (
        get_unpublished_table(data_directory, name)
        for name in ("ratings", "books", "book_content", "tag_vectors")
    )
    dataset = load_ratings(connect_duckdb(), ratings.scan, books.scan, 5)
    return add_content_features(dataset, *content_tables)


def print_backtest(label, ratings):
    summary, _ = backtest.run_backtest("bayes", ratings, SEED, SPLIT_COUNT)
    print_result(label, f"\n{summary.round(3).to_string(index=False)}")


def measure_backtests(ratings):
    """Run the backtest as published, then without content, then also without screening."""
    print_backtest("  backtest", ratings)
    if ratings.content_features is not None:
        ratings = replace(ratings, content_features=None)
        print_backtest("  backtest without content", ratings)
    with mock.patch.object(backtest, "SCREENED_ENGINES", ()):
        print_backtest("  backtest without content or screening", ratings)


def measure_backtest_without_authors():
    rows = pd.read_parquet(DATA / "shelves" / "ratings.parquet")
    path = SCRATCH / "ratings.parquet"
    rows.drop(columns=[name for name in rows if "author" in name.lower()]).to_parquet(path)
    print_backtest("shelves without authors", load_dataset(build_data_directory(path)).ratings)


def main():
    measure_club_coverage()
    measure_backtest_without_authors()
    for name, paths in SOURCES.items():
        print_result(name, "")
        data_directory = build_data_directory(
            paths[0], [*INGEST_STEPS, *GEM_STEPS], inputs=[*map(str, paths)]
        )
        measure_rings(data_directory)
        if paths != [MINI]:  # Its books have too few ratings for a backtest of newcomers.
            measure_backtests(load_dataset(data_directory).ratings)


if __name__ == "__main__":
    main()
