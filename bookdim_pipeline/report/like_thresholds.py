"""Builds the like thresholds that the report's quality slider offers."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bookdim_pipeline.core.types import Floats
from bookdim_pipeline.gems.appeal import get_like_weights_for_percentile
from bookdim_pipeline.gems.appeal_table import CURVE_PERCENTILES
from bookdim_pipeline.gems.config import AppealConfig
from bookdim_pipeline.gems.features import STAR_LEVELS
from bookdim_pipeline.schemas.metadata import AppealAttributes
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.storage.tables import Table


def list_like_thresholds(tables: Mapping[str, Table], config: AppealConfig) -> list[dict[str, Any]]:
    """Return the thresholds in ascending order.

    `step` is an index into `appeal_curve`, or None for the run's configured threshold.
    """
    attributes = tables["book_appeal"].read_attributes(AppealAttributes)
    configured_threshold = {
        "percentile": attributes.like_percentile,
        "description": attributes.like_description,
        "step": None,
    }
    if config.appeal_method == "normal":
        descriptions = [
            f"rate it in the top {100 - p}% of predicted ratings" for p in CURVE_PERCENTILES
        ]
    else:
        descriptions = list(
            _describe_in_stars(to_array(tables["rating_model"].read(["stars"])["stars"]))
        )
    other_thresholds = [
        {"percentile": CURVE_PERCENTILES[step], "description": description, "step": step}
        for step, description in enumerate(descriptions)
        if CURVE_PERCENTILES[step] != round(attributes.like_percentile)
    ]
    return sorted(
        [configured_threshold, *other_thresholds], key=lambda threshold: threshold["percentile"]
    )


def _describe_in_stars(star_counts: Floats) -> Iterator[str]:
    """Describe each percentile in stars, stopping at the first that counts only the top level."""
    level_counts = star_counts.sum(axis=0).astype(int)
    for percentile in CURVE_PERCENTILES:
        weights = get_like_weights_for_percentile(percentile, level_counts).round(2) * (
            level_counts > 0
        )
        liked_levels = STAR_LEVELS[weights == 1]
        phrases = (
            [f"{liked_levels[0]:g} stars{' or more' if len(liked_levels) > 1 else ''}"]
            if len(liked_levels)
            else []
        )
        for level_index in np.flatnonzero((weights > 0) & (weights < 1)):
            phrases.append(
                f"{weights[level_index]:.0%} of the {STAR_LEVELS[level_index]:g}-star ratings"
            )
        yield f"rate it in the top {100 - percentile}% of all ratings ({', and '.join(phrases)})"
        if np.count_nonzero(weights) == 1:
            return
