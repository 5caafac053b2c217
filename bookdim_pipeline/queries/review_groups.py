"""Grouping of sampled reviews by rating, by date, or by a column from `keep_columns`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.reviews.rating_thresholds import MAX_HATER_STARS, MIN_LOVER_STARS

COLUMN_BY_ALIAS = {"stars": "rating", "period": "date"}
MAX_GROUPS = 12
MIN_GROUP_SIZE = 10
SIDES_SPLIT = "lovers-haters"  # The split of stars that excludes the middle ratings.


def resolve_group_column(group_by: str, extra_columns: list[str]) -> str:
    """Return the column of selected_reviews that matches `group_by`, ignoring case."""
    choices = {name.lower(): name for name in extra_columns} | COLUMN_BY_ALIAS
    if group_by.lower() not in choices:
        raise BookdimError(
            f"--by takes one of {', '.join(choices)}; got {group_by!r}. "
            "`bookdim run --keep COLUMN` adds a column."
        )
    return choices[group_by.lower()]


def label_groups(reviews: pd.DataFrame, column: str, split: str | None) -> "pd.Series[str]":
    """Return each review's group as a categorical whose first category is the reference group.

    `split` is the numeric or date threshold that partitions `column`. A missing value has no group.
    """
    values = reviews[column]
    if column == "rating" and split == SIDES_SPLIT:
        values = values.where((values >= MIN_LOVER_STARS) | (values <= MAX_HATER_STARS))
        return _split_at_threshold(values, MIN_LOVER_STARS, "haters", "lovers")
    if column == "rating":
        stars = _parse_split_number(split) if split else MIN_LOVER_STARS
        return _split_at_threshold(
            values, stars, f"under {stars:g} stars", f"{stars:g} stars and more"
        )
    if column == "date" and split:
        date = _parse_split_date(split)
        return _split_at_threshold(values, date, f"before {date:%Y-%m-%d}", f"from {date:%Y-%m-%d}")
    if column == "date":
        median_dates = values.groupby(reviews["book_id"]).transform("median")
        return _split_at_threshold(values, median_dates, "earlier half", "later half")
    numbers = pd.to_numeric(values, errors="coerce")
    if split or (numbers.nunique() > MAX_GROUPS and numbers.count() > values.count() / 2):
        cutoff = _parse_split_number(split) if split else numbers[numbers > numbers.min()].median()
        labels = (f"{column} under {cutoff:g}", f"{column} from {cutoff:g}")
        return _split_at_threshold(numbers, cutoff, *labels)
    names = values.str.strip().str.casefold().replace("", None)
    group_sizes = names.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    categories = group_sizes.index[:MAX_GROUPS]
    return names.where(names.isin(categories)).astype(pd.CategoricalDtype(categories))


def count_group_sizes(reviews: pd.DataFrame, labels: Sequence[str], key: str) -> pd.DataFrame:
    """Count the reviews whose `group` is each of `labels`, with a row per value of column `key`."""
    membership = pd.DataFrame({label: reviews["group"] == label for label in labels})
    return membership.groupby(reviews[key], sort=False).sum()


def _split_at_threshold(
    values: "pd.Series", threshold: object, lower_label: str, upper_label: str
) -> "pd.Series[str]":
    codes = np.where(values.isna(), -1, values >= threshold)
    categories = pd.Index([lower_label, upper_label])
    return pd.Series(pd.Categorical.from_codes(codes, categories), values.index)


def _parse_split_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise BookdimError(
            f"--split must be a number for this column, or {SIDES_SPLIT} with --by stars; got {text!r}."
        ) from None


def _parse_split_date(text: str) -> pd.Timestamp:
    try:
        return pd.to_datetime(text, format="ISO8601", utc=True).tz_localize(None)
    except ValueError:
        raise BookdimError(
            f"--split must be a date like 2020 or 2020-03-01; got {text!r}."
        ) from None
