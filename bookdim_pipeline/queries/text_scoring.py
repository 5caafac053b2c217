"""Entropy scores for reviews in memory, with the pipeline's filtering and sampling."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.embedding.encoder_selection import (
    CHECK_TEXT_COUNT,
    EncoderSpec,
    select_encoder,
)
from bookdim_pipeline.embedding.encoder_table import (
    get_recorded_revision,
    load_encoder_spec,
    open_vector_cache,
)
from bookdim_pipeline.embedding.model_files import find_model
from bookdim_pipeline.embedding.protocol import Encoded, Encoder
from bookdim_pipeline.embedding.texts import embed_texts
from bookdim_pipeline.entropy.book_table import compare_books, measure_books
from bookdim_pipeline.reviews import selection
from bookdim_pipeline.reviews.candidates import Candidates
from bookdim_pipeline.reviews.masking_batches import add_embedded_texts, get_titles_and_authors
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.settings.file import load_settings
from bookdim_pipeline.settings.model import Settings, parse_settings
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb

type Reviews = Sequence[str] | Mapping[str, Sequence[str]] | pd.DataFrame
ENCODER_SETTINGS = ("model", "precision", "device", "allowed_error", "token_limit", "whole_reviews")
_validated_encoders: dict[tuple[str, str], EncoderSpec] = {}  # by settings and model revision


def score_texts(
    reviews: Reviews,
    encoder: Encoder | None = None,
    folder: str | Path | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Clean, sample, embed and score reviews as the pipeline does.

    Args:
        reviews: One book's review texts, a mapping from titles to review texts, or a DataFrame
            with `review_text` and either `book_id` or `title`. The columns `author`, `rating`,
            `user_id`, `spoiler` and `review_source` are optional.
        encoder: An object whose `encode(texts)` returns unit vectors and, for each text, whether
            it was truncated. By default the `model` setting is loaded. Its backend is validated on
            the first call with these settings that has 50 usable reviews.
        folder: A data directory whose settings, book titles and vector cache are used.
        **settings: Settings of bookdim.toml, such as `max_reviews`.

    Returns:
        One row per book, with the score columns of book_entropy. A book with too few usable
        reviews has only `book_id` and `reason`.

    Raises:
        BookdimError: `reviews` is empty or lacks a required column, a setting is invalid, no book
            has enough usable reviews, or `folder` is combined with `encoder` or an encoder setting.

    Example:
        >>> reviews = api.reviews("the dinner", spoilers=True)
        >>> api.score_texts(reviews, folder="bookdim-data")[["book_id", "entropy"]]
    """
    data_directory = DataDirectory.from_path(folder) if folder else None
    conflicts = ["encoder"] if encoder else sorted(settings.keys() & ENCODER_SETTINGS)
    if data_directory and conflicts:
        raise BookdimError(
            f"folder={str(folder)!r} determines the encoder, so it conflicts with "
            f"{', '.join(conflicts)}. Pass one or the other."
        )
    if encoder and "model" not in settings:  # There is no model card to list the languages.
        settings.setdefault("languages", ["en"])
    stored_settings = load_settings(data_directory).model_dump() if data_directory else {}
    config = parse_settings(stored_settings | settings)
    frame = _to_review_frame(reviews)
    classified_reviews = _classify_reviews(_to_review_table(frame), config, data_directory)
    reasons = selection.explain_unscored_books(selection.count_statuses(classified_reviews), config)
    selected_reviews = classified_reviews[
        classified_reviews["filter_status"] == selection.KEPT
    ].reset_index(drop=True)
    if selected_reviews.empty:
        raise BookdimError(f"No book has enough usable reviews: {next(iter(reasons.values()))}.")
    names_by_book = get_titles_and_authors(frame)
    if data_directory and "title" not in frame:
        stored_books = data_directory.require_table("genre_books").read_books(list(names_by_book))
        names_by_book |= get_titles_and_authors(stored_books.to_pandas())
    selected_reviews = add_embedded_texts(selected_reviews, names_by_book, config)
    vectors, selected_reviews["truncated"] = _embed_reviews(
        selected_reviews, config, encoder, data_directory
    )
    measurements = measure_books(
        selected_reviews, normalize_rows(vectors).astype(np.float32), config
    )
    books = compare_books(pd.DataFrame(measurements), config.headline)
    columns = [name for name in SCHEMAS["book_entropy"].column_names if name in books]
    unscored_books = pd.DataFrame(reasons.items(), columns=["book_id", "reason"])
    return pd.concat([books[columns], unscored_books], ignore_index=True)


def _embed_reviews(
    reviews: pd.DataFrame,
    settings: Settings,
    encoder: Encoder | None,
    data_directory: DataDirectory | None,
) -> Encoded:
    """Embed with `encoder`, the encoder and cache of `data_directory`, or `settings.model`."""
    texts = reviews["embedded_text"].tolist()
    if encoder:
        return encoder.encode(texts)
    if data_directory:
        spec = load_encoder_spec(data_directory.require_table("encoder"), settings.model)
        return embed_texts(texts, spec, open_vector_cache(data_directory, spec))
    return embed_texts(texts, _select_encoder(reviews, settings))


def _select_encoder(reviews: pd.DataFrame, settings: Settings) -> EncoderSpec:
    """Validate a backend on `reviews`, unless this process has done so with the same settings."""
    key = (settings.model_dump_json(), find_model(settings.model).revision)
    if spec := _validated_encoders.get(key):
        return spec
    check_texts = reviews.sort_values("sample_hash")["embedded_text"].head(CHECK_TEXT_COUNT)
    spec, _ = select_encoder(settings, check_texts.tolist())
    if len(check_texts) == CHECK_TEXT_COUNT:
        _validated_encoders[key] = spec
    return spec


def _to_review_frame(reviews: Reviews) -> pd.DataFrame:
    """Convert any accepted form of `reviews` to a DataFrame with a string column `book_id`."""
    if isinstance(reviews, Mapping):
        pairs = [(title, text) for title, texts in reviews.items() for text in texts]
        reviews = pd.DataFrame(pairs, columns=["title", "review_text"])
    elif not isinstance(reviews, pd.DataFrame):
        reviews = pd.DataFrame({"book_id": "book", "review_text": list(reviews)})
    id_column = "book_id" if "book_id" in reviews else "title"
    has_columns = id_column in reviews and "review_text" in reviews
    if not has_columns or reviews.empty or reviews[id_column].isna().any():
        raise BookdimError(
            "reviews must have at least one review_text, and a book_id or a title in every row; "
            f"got {len(reviews):,} rows with the columns {list(reviews.columns)}."
        )
    return reviews.assign(book_id=reviews[id_column].astype("string"))


def _classify_reviews(
    reviews: pa.Table, settings: Settings, data_directory: DataDirectory | None
) -> pd.DataFrame:
    """Return every review with its filter status, as the pipeline's selection step assigns it."""
    connection = connect_duckdb()
    connection.register("input_reviews", reviews)
    connection.execute("""
        CREATE TEMP TABLE raw_reviews AS SELECT *, book_id AS edition_id,
            md5_number_lower(review_text) AS text_hash, coalesce(length(review_text), 0) AS characters
        FROM input_reviews""")
    candidates = Candidates(connection, "raw_reviews", "raw_reviews", settings)
    prefiltered_reviews = connection.sql(candidates.status_query).to_arrow_table()
    is_kept = pc.equal(prefiltered_reviews["filter_status"], selection.KEPT)
    frames = [prefiltered_reviews.filter(pc.invert(is_kept)).to_pandas()]
    if pc.any(is_kept).as_py():
        revision = get_recorded_revision(data_directory, settings.model) if data_directory else None
        languages = selection.resolve_languages(settings, revision)
        filtered_reviews = selection.filter_reviews(
            prefiltered_reviews.filter(is_kept), settings, languages
        )
        frames.insert(0, selection.sample_reviews(filtered_reviews.to_pandas(), settings))
    return pd.concat(frames, ignore_index=True)


def _to_review_table(reviews: pd.DataFrame) -> pa.Table:
    """Return the columns that selection reads. Absent columns, and ratings of 0, become null."""
    text_columns = ["book_id", "review_text", "user_id", "review_source"]
    frame = reviews.reindex(columns=[*text_columns, "rating", "spoiler"])
    return pa.table(
        {
            **{name: pa.array(frame[name].astype("string"), pa.string()) for name in text_columns},
            "rating": pa.array(frame["rating"].astype(float).replace(0, np.nan), from_pandas=True),
            "spoiler": frame["spoiler"].eq(True).to_numpy(bool),
            "position": np.arange(len(frame)),
        }
    )
