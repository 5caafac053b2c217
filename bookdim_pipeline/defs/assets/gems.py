"""The assets of the gems branch: from ratings to the rating model, appeal, gems and picks."""

from typing import Any

import pyarrow as pa

from bookdim_pipeline.defs import checks
from bookdim_pipeline.defs.step import step
from bookdim_pipeline.gems import features, model_tables, principal_axes
from bookdim_pipeline.gems.appeal_table import score_appeal
from bookdim_pipeline.gems.backtest import MIN_BACKTEST_RATINGS, run_backtest
from bookdim_pipeline.gems.config import AppealConfig, GemConfig
from bookdim_pipeline.gems.ranking import MODEL_COLUMNS, rank_gems
from bookdim_pipeline.gems.screening import screen_dataset
from bookdim_pipeline.incremental.step_context import StepContext
from bookdim_pipeline.ratings.config import EngineConfig, EvaluationConfig, RatingSampleConfig
from bookdim_pipeline.ratings.content_features import add_content_features
from bookdim_pipeline.ratings.engines import fit_model
from bookdim_pipeline.ratings.evaluation import cross_validate
from bookdim_pipeline.ratings.loading import RatingDataset, load_model_ratings
from bookdim_pipeline.schemas.metadata import (
    BacktestAttributes,
    CalibrationAttributes,
    TableAttributes,
)
from bookdim_pipeline.storage.table_writer import Rows, TableOutput
from bookdim_pipeline.storage.tables import Table


@step(group_name="gems", code_version="5", also_writes=["reader_factors"], priority=3)
def rating_model(
    ratings: Table,
    books: Table,
    book_content: Table,
    tag_vectors: Table,
    config: EngineConfig,
    context: StepContext,
) -> tuple[TableOutput, pa.Table]:
    """Factorizes the ratings of the books that have at least `min_ratings`."""
    dataset = load_model_ratings(context.connection, ratings, books, config)
    context.close_connection()  # frees memory for the model
    summary = model_tables.summarize_ratings(dataset.ratings)
    dataset = screen_dataset(dataset, config.engine)
    dataset = add_content_features(dataset, book_content, tag_vectors)
    model = fit_model(config.engine, dataset.ratings, config.seed)
    return (
        model_tables.build_book_factor_table(
            dataset, model, config.engine, ratings.metadata.row_count, summary
        ),
        model_tables.build_reader_factor_table(dataset, model),
    )


@step(group_name="gems", code_version="3")
def appeal_rehearsal(
    ratings: Table,
    books: Table,
    book_content: Table,
    tag_vectors: Table,
    rating_model: Table,
    reader_factors: Table,
    config: EngineConfig,
    context: StepContext,
) -> TableOutput:
    """Refits with held-out ratings, to calibrate appeal and count the significant axes."""
    dataset = load_model_ratings(context.connection, ratings, books, config, sampled=True)
    dataset = add_content_features(dataset, book_content, tag_vectors)
    sample = screen_dataset(dataset, config.engine).ratings
    rows = model_tables.build_calibration_table(
        features.build_calibration_set(config.engine, sample, config.seed)
    )
    is_sampled = ratings.metadata.row_count > config.evaluation_ratings
    model = None if is_sampled else model_tables.load_factor_model(rating_model, reader_factors)
    axis_count = principal_axes.count_significant_axes(config.engine, sample, config.seed, model)
    return TableOutput(rows, attributes=CalibrationAttributes(axis_count=axis_count))


@step(
    group_name="gems",
    code_version="2",
    checks=[checks.MODEL_BEATS_MEAN],
    is_evaluation=True,
    is_deferrable=True,
)
def model_evaluation(
    ratings: Table,
    books: Table,
    book_content: Table,
    tag_vectors: Table,
    config: EvaluationConfig,
    context: StepContext,
) -> list[dict[str, Any]]:
    """Cross-validates both engines and two baselines on the same folds."""
    sample = load_model_ratings(context.connection, ratings, books, config, sampled=True)
    sample = add_content_features(sample, book_content, tag_vectors)
    return cross_validate(sample.ratings, config.folds, config.seed)


@step(
    group_name="gems",
    code_version="3",
    also_writes=["backtest_calibration"],
    is_evaluation=True,
    is_deferrable=True,
)
def backtest(
    ratings: Table,
    books: Table,
    book_content: Table,
    tag_vectors: Table,
    config: EngineConfig,
    context: StepContext,
) -> tuple[TableOutput, Rows]:
    """Ranks well-rated books from a few of their ratings, and evaluates on the rest."""
    sample = load_model_ratings(context.connection, ratings, books, config, sampled=True)
    sample = add_content_features(sample, book_content, tag_vectors)
    if tables := run_backtest(config.engine, sample.ratings, config.seed):
        summary, calibration = tables
        return TableOutput(summary), calibration
    return TableOutput(
        [],
        attributes=BacktestAttributes(
            empty_reason=f"too few books have {MIN_BACKTEST_RATINGS} ratings"
        ),
    ), []


@step(group_name="gems", code_version="2")
def book_appeal(
    rating_model: Table,
    reader_factors: Table,
    appeal_rehearsal: Table,
    books: Table,
    config: AppealConfig,
    context: StepContext,
) -> TableOutput:
    """Estimates the share of readers who would like each book."""
    scores, attributes = score_appeal(rating_model, reader_factors, appeal_rehearsal, config)
    context.connection.register("scores", scores)
    query = f"""
        SELECT * REPLACE (coalesce(average_rating, mean_stars) AS average_rating),
            greatest(n_ratings, ratings_count) AS times_rated
        FROM scores JOIN {books.scan} USING (book_id) ORDER BY appeal DESC, book_id"""
    return TableOutput(context.build_query(query, is_sorted=True), attributes=attributes)


@step(group_name="gems", code_version="2")
def book_neighbours(
    ratings: Table, books: Table, config: RatingSampleConfig, context: StepContext
) -> pa.Table:
    """Counts the readers that pairs of books share, and finds each book's previous volume."""
    from bookdim_pipeline.picks.tables import build_neighbour_table  # Numba is slow to import

    dataset = load_model_ratings(context.connection, ratings, books, config)
    context.close_connection()
    return build_neighbour_table(dataset, books)


@step(group_name="gems", code_version="2", is_deferrable=True)
def comparable_books(
    ratings: Table,
    books: Table,
    book_content: Table,
    tag_vectors: Table,
    config: RatingSampleConfig,
    context: StepContext,
) -> pa.Table:
    """Finds each book's comparable titles, from shared readers and content."""
    from bookdim_pipeline.picks.comparables import build_comparable_table

    dataset = load_model_ratings(context.connection, ratings, books, config)
    context.close_connection()
    return build_comparable_table(dataset, (book_content, tag_vectors), config.seed)


@step(
    group_name="gems",
    code_version="3",
    also_writes=["recommendation_evaluation"],
    is_deferrable=True,
)
def book_links(
    ratings: Table,
    books: Table,
    rating_model: Table,
    book_content: Table,
    tag_vectors: Table,
    config: EngineConfig,
    context: StepContext,
) -> tuple[TableOutput, Rows]:
    """Fits the item-item weights and the ranker for picks, and evaluates on held-out ratings."""
    from bookdim_pipeline.picks.tables import build_pick_tables

    def load_dataset() -> RatingDataset:
        dataset = load_model_ratings(context.connection, ratings, books, config)
        context.close_connection()
        return dataset

    return build_pick_tables(
        load_dataset, rating_model, (book_content, tag_vectors), config.engine, config.seed
    )


@step(group_name="gems", code_version="2")
def hidden_gems(
    book_appeal: Table, book_neighbours: Table, rating_model: Table, config: GemConfig
) -> TableOutput:
    """Finds the little-read books that new readers would like, ranked by confidence."""
    model_rows = rating_model.read(MODEL_COLUMNS)
    return rank_gems(book_appeal.read(), book_neighbours.read(), model_rows, config)


@step(group_name="gems", code_version="1", is_deferrable=True)
def pick_links(
    ratings: Table,
    books: Table,
    book_content: Table,
    tag_vectors: Table,
    rating_model: Table,
    book_neighbours: Table,
    book_links: Table,
    hidden_gems: Table,
    config: RatingSampleConfig,
    context: StepContext,
) -> TableOutput:
    """Scores each book's best picks, which the report and `recommend --like` sum over the liked books."""
    from bookdim_pipeline.picks.link_table import LinkInputs, build_link_table

    if not book_links.metadata.row_count:  # The budget deferred it.
        return TableOutput([], attributes=TableAttributes(is_partial=True, is_deferred=True))
    dataset = load_model_ratings(context.connection, ratings, books, config)
    context.close_connection()
    inputs = LinkInputs(
        books, book_content, tag_vectors, rating_model, book_neighbours, book_links, hidden_gems
    )
    return TableOutput(build_link_table(dataset, inputs))
