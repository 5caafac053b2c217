"""Computation of book_appeal's scores from the stored model, by either `appeal_method`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.gems import appeal
from bookdim_pipeline.gems.config import AppealConfig
from bookdim_pipeline.gems.features import BookFeatures, CalibrationSet, HeldOutCounts
from bookdim_pipeline.gems.prediction_distribution import (
    PredictionDistribution,
    compute_normality_p_values,
    compute_prediction_distribution,
)
from bookdim_pipeline.gems.principal_axes import compute_principal_axes
from bookdim_pipeline.ratings.data import Ints32, LatentFactors
from bookdim_pipeline.schemas.metadata import (
    AppealAttributes,
    CalibrationAttributes,
    RatingModelAttributes,
)
from bookdim_pipeline.storage.arrays import to_array, to_record, to_table
from bookdim_pipeline.storage.tables import Table

CURVE_PERCENTILES = range(10, 100, 10)


class _AppealEstimates(NamedTuple):
    newcomers: appeal.ProportionEstimate
    audience: appeal.ProportionEstimate
    curve: list[Floats]  # Newcomer appeal with the like threshold at each of CURVE_PERCENTILES.
    percentile: float  # The percentile of the configured like threshold.


def score_appeal(
    rating_model: Table, reader_factors: Table, calibration: Table, config: AppealConfig
) -> tuple[pa.Table, AppealAttributes]:
    """Return scores for each book of `rating_model`, and a description of the like threshold."""
    model_rows = rating_model.read()
    model_attributes = rating_model.read_attributes(RatingModelAttributes)
    reader_latent_factors = to_record(LatentFactors, reader_factors.read(["bias", "factors"]))
    book_latent_factors = to_record(LatentFactors, model_rows)
    histograms = to_array(model_rows["stars"])
    excluded_histograms = to_array(model_rows["excluded_stars"])
    features = to_record(BookFeatures, model_rows)._replace(stars=histograms - excluded_histograms)
    like_weights = _get_like_weights(histograms.sum(axis=0), config)
    distribution = compute_prediction_distribution(
        model_attributes.mean, reader_latent_factors, book_latent_factors
    )
    if config.appeal_method == "normal":
        estimates = _estimate_normal_appeal(features, distribution, model_attributes.noise, config)
    else:
        estimates = _estimate_calibrated_appeal(features, calibration.read(), like_weights, config)
    columns = {
        "n_ratings": histograms.sum(axis=1),
        "like_count": np.rint(histograms @ like_weights).astype(int),
        "mean_stars": to_array(model_rows["mean_stars"]),
        "excluded_count": excluded_histograms.sum(axis=1),
        **distribution._asdict(),
        "normality_p": compute_normality_p_values(
            reader_latent_factors, book_latent_factors, config.seed
        ),
        "appeal_curve": np.column_stack(estimates.curve).astype(np.float32),
    }
    for axis_number, coordinates in enumerate(
        compute_principal_axes(reader_latent_factors, book_latent_factors).T, 1
    ):
        columns[f"factor_{axis_number}"] = coordinates
    for name, rate in (("appeal", estimates.newcomers), ("audience_appeal", estimates.audience)):
        columns |= {name: rate.value, f"{name}_low": rate.low, f"{name}_high": rate.high}
    like_description = f"give it {config.like_stars:g} stars or more"
    if config.like_percentile:
        like_description = f"rate it in the top {100 - estimates.percentile:g}% of all ratings"
    attributes = AppealAttributes(
        like_description=like_description,
        like_percentile=estimates.percentile,
        axis_count=calibration.read_attributes(CalibrationAttributes).axis_count,
    )
    return to_table(columns, book_id=model_rows["book_id"]), attributes


def _get_like_weights(histogram: Ints32, config: AppealConfig) -> Floats:
    if config.like_percentile:
        return appeal.get_like_weights_for_percentile(config.like_percentile, histogram)
    return appeal.get_like_weights_for_stars(config.like_stars)


def _estimate_calibrated_appeal(
    books: BookFeatures, calibration_rows: pa.Table, like_weights: Floats, config: AppealConfig
) -> _AppealEstimates:
    if len(calibration_rows):
        train = to_record(BookFeatures, calibration_rows)
        held_out = [to_array(calibration_rows[f"hidden_{name}"]) for name in HeldOutCounts._fields]
    else:  # An empty list column has no width, so take the array shapes from `books`.
        train = books.select_books(np.arange(0))
        held_out = [train.stars, train.new_stars]
    calibration = CalibrationSet(train, HeldOutCounts(*held_out))
    histogram = books.stars.sum(axis=0)
    curve = []
    for percentile in CURVE_PERCENTILES:
        weights = appeal.get_like_weights_for_percentile(percentile, histogram)
        curve.append(appeal.AppealModel(books, calibration, weights).predict_newcomer_appeal(books))
    newcomers, audience = appeal.AppealModel(books, calibration, like_weights).estimate_appeal(
        books
    )
    dislike_percent = float(100 * (1 - histogram @ like_weights / histogram.sum()))
    return _AppealEstimates(newcomers, audience, curve, config.like_percentile or dislike_percent)


def _estimate_normal_appeal(
    books: BookFeatures, distribution: PredictionDistribution, noise: float, config: AppealConfig
) -> _AppealEstimates:
    percentile = config.like_percentile
    threshold = distribution.find_threshold(percentile) if percentile else config.like_stars
    standard_error = noise / np.sqrt(books.rating_counts + 5)
    audience_distribution = distribution._replace(mean=books.for_audience.astype(float))
    curve_thresholds = map(distribution.find_threshold, CURVE_PERCENTILES)
    return _AppealEstimates(
        newcomers=distribution.compute_tail_area(threshold, standard_error),
        audience=audience_distribution.compute_tail_area(threshold, standard_error),
        curve=[
            distribution.compute_tail_area(stars, standard_error).value
            for stars in curve_thresholds
        ],
        percentile=percentile or distribution.compute_percentile(threshold),
    )
