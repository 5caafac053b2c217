"""The tables of a fitted model and of a calibration set."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.gems import features
from bookdim_pipeline.ratings.data import FactorModel, Ints32, LatentFactors, Ratings, ReaderPrior
from bookdim_pipeline.ratings.loading import RatingDataset
from bookdim_pipeline.schemas.metadata import RatingModelAttributes
from bookdim_pipeline.storage.arrays import to_record, to_table
from bookdim_pipeline.storage.table_writer import TableOutput
from bookdim_pipeline.storage.tables import Table


class RatingSummary(NamedTuple):
    """Each book's histogram over STAR_LEVELS, and its exact mean rating."""

    histograms: Ints32
    mean_stars: Floats


def summarize_ratings(ratings: Ratings) -> RatingSummary:
    histograms = features.count_star_levels(ratings)
    star_sums = np.bincount(ratings.books, ratings.stars, ratings.n_books)
    return RatingSummary(histograms, star_sums / histograms.sum(axis=1))


def build_book_factor_table(
    dataset: RatingDataset,
    model: FactorModel,
    engine: str,
    input_count: int,
    summary: RatingSummary,
) -> TableOutput:
    """Return rating_model, for a `model` that was fitted on the screened ratings in `dataset`.

    `input_count` is the rating count before the min_ratings filter, and `summary` describes each
    book's ratings before screening.
    """
    from bookdim_pipeline.gems.audience_coherence import detect_coherent_audiences  # Imports Numba.

    ratings = dataset.ratings
    audience = features.estimate_audiences(ratings, model)
    book_features = features.compute_book_features(ratings, model, audience)
    columns = {
        **model.books._asdict(),
        **book_features._replace(stars=summary.histograms)._asdict(),
        "excluded_stars": summary.histograms - book_features.stars,
        "mean_stars": summary.mean_stars,
        "reading": ratings.implicit_embedding,
        "audience": audience,
        "has_coherent_audience": detect_coherent_audiences(ratings),
    }
    eligible_count = int(summary.histograms.sum())
    row_counts = {
        "in": input_count,
        "kept": len(ratings),
        "its book has too few ratings": input_count - eligible_count,
        "screened out to limit a few raters' influence": eligible_count - len(ratings),
    }
    attributes = RatingModelAttributes(
        engine=engine,
        mean=float(model.mean),
        noise=float(model.noise),
        prior_weights=model.reader_prior.weights.tolist(),
        prior_precision=model.reader_prior.precision.tolist(),
    )
    return TableOutput(to_table(columns, book_id=dataset.book_ids), row_counts, attributes)


def build_reader_factor_table(dataset: RatingDataset, model: FactorModel) -> pa.Table:
    return to_table(model.readers._asdict(), user_id=dataset.user_ids)


def load_factor_model(rating_model: Table, reader_factors: Table) -> FactorModel:
    attributes = rating_model.read_attributes(RatingModelAttributes)
    readers, books = (
        to_record(LatentFactors, table.read(list(LatentFactors._fields)))
        for table in (reader_factors, rating_model)
    )
    prior = ReaderPrior.from_attributes(attributes)
    return FactorModel(attributes.mean, readers, books, attributes.noise, prior)


def build_calibration_table(calibration: features.CalibrationSet) -> pa.Table:
    """Return the rows of appeal_rehearsal."""
    held_out = {f"hidden_{name}": array for name, array in calibration.held_out._asdict().items()}
    return to_table(calibration.features._asdict() | held_out)
