"""Filters reviews by their text, removes duplicates, and samples each book's reviews."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from bookdim_pipeline.embedding.model_files import find_model
from bookdim_pipeline.reviews.cleaning import clean_texts, compute_duplicate_keys, mentions_spoilers
from bookdim_pipeline.reviews.config import ScreeningConfig, SelectionConfig
from bookdim_pipeline.reviews.language import detect_languages, normalize_language_codes

# Filter statuses. They are stored in row_counts as reasons.
KEPT = "kept"
TOO_SHORT = "too short"
OTHER_LANGUAGE = "in a language that is not embedded"
TOO_FEW = "its book has too few reviews"
DUPLICATE_TEXT = "a copy of another review"
DUPLICATE_READER = "its reader has another review of the book"
NOT_SAMPLED = "beyond its book's sample"


def resolve_languages(config: ScreeningConfig, model_revision: str | None = None) -> list[str]:
    """Return the language codes to keep. "auto" reads the model card at `model_revision`."""
    if config.languages != ["auto"]:
        return normalize_language_codes(config.languages)
    return normalize_language_codes(find_model(config.model, model_revision).languages)


def filter_reviews(
    reviews: pa.Table, config: ScreeningConfig, languages: Sequence[str]
) -> pa.Table:
    """Clean each review, and set its filter status from its length and language.

    No row is removed. The sampling hash and duplicate key for `sample_reviews` are added.
    """
    texts = pc.fill_null(reviews["review_text"], "").combine_chunks()
    is_spoiler = pc.or_(reviews["spoiler"], mentions_spoilers(texts))
    texts = clean_texts(texts, config.keep_shop_sentences) if config.clean_reviews else texts
    statuses = pc.if_else(pc.less(pc.utf8_length(texts), config.min_characters), TOO_SHORT, KEPT)
    detected_languages = pa.nulls(len(texts), pa.string())
    if "all" not in languages:
        detected_languages = detect_languages(texts)
        is_supported = pc.is_in(detected_languages, pa.array(languages))
        is_dropped = pc.not_equal(statuses, KEPT)
        statuses = pc.if_else(pc.or_(is_supported, is_dropped), statuses, OTHER_LANGUAGE)
    hashes = (xxhash.xxh3_64_intdigest(text.encode(), config.seed) for text in texts.to_pylist())
    new_columns = {
        "review_text": texts,
        "spoiler": is_spoiler,
        "filter_status": statuses,
        "detected_language": detected_languages,  # null if every language is kept
        "sample_hash": np.fromiter(hashes, np.uint64, len(texts)),
        "duplicate_key": compute_duplicate_keys(texts),
    }
    return pa.table({name: reviews[name] for name in reviews.column_names} | new_columns)


def _mask_pseudonyms(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Return a sort key that does not depend on the data directory's key for reader names."""
    if column.name != "user_id":
        return column
    return column.astype("str").str.replace("anon_.*", "anon_", regex=True)


def sample_reviews(filtered: pd.DataFrame, config: SelectionConfig) -> pd.DataFrame:
    """Set the final status of each row from `filter_reviews`, and add its book's `n_reviews`.

    Hash sampling keeps the lowest seeded hashes. The sample is therefore independent of row order,
    and changes little when reviews are added.
    """
    sort_columns = (
        ["position"]
        if config.sampling == "first"
        else ["sample_hash", "user_id", "rating", "position"]
    )
    reviews = filtered.sort_values(
        ["book_id", *sort_columns], key=_mask_pseudonyms, ignore_index=True
    )
    keys = reviews[["book_id", "user_id", "duplicate_key"]]  # filtering these copies no review text

    def mark_dropped(reason: str, is_dropped: "pd.Series[bool]") -> pd.DataFrame:
        """Set the status of the flagged rows to `reason`, and return the keys of the kept rows."""
        reviews.loc[is_dropped.index[is_dropped.to_numpy(bool)], "filter_status"] = reason
        return keys[reviews["filter_status"] == KEPT]

    usable_keys = keys[reviews["filter_status"] == KEPT]
    if config.clean_reviews:
        usable_keys = mark_dropped(
            DUPLICATE_TEXT, usable_keys.duplicated(["book_id", "duplicate_key"])
        )
        is_duplicate_reader = (
            usable_keys.duplicated(["book_id", "user_id"]) & usable_keys["user_id"].notna()
        )
        usable_keys = mark_dropped(DUPLICATE_READER, is_duplicate_reader)
    reviews["n_reviews"] = usable_keys.groupby("book_id")["book_id"].transform("size")
    usable_keys = mark_dropped(TOO_FEW, reviews["n_reviews"] < config.min_reviews)
    mark_dropped(NOT_SAMPLED, usable_keys.groupby("book_id").cumcount() >= config.max_reviews)
    return reviews


def count_statuses(reviews: pd.DataFrame) -> dict[str, dict[str, int]]:
    """Count each book's rows from `sample_reviews` by their status."""
    sizes = reviews.groupby(["book_id", "filter_status"], observed=True).size()
    status_counts: dict[str, dict[str, int]] = {}
    for (book_id, status), row_count in zip(sizes.index, sizes.tolist(), strict=True):
        status_counts.setdefault(str(book_id), {})[status] = row_count
    return status_counts


def explain_unscored_books(
    status_counts: Mapping[str, Mapping[str, int]], config: ScreeningConfig
) -> dict[str, str]:
    """Return an explanation for each book in the result of `count_statuses` with no kept review."""
    reasons = {}
    for book_id, counts in status_counts.items():
        if KEPT not in counts:
            causes = sorted({*counts} - {TOO_FEW}, key=lambda cause: (-counts[cause], cause))
            reasons[book_id] = (
                f"{counts.get(TOO_FEW, 0)} of {sum(counts.values())} reviews are usable, and "
                f"{config.min_reviews} are needed"
                + "".join(f"; {counts[cause]} {cause}" for cause in causes)
            )
    return reasons
