"""Selects the report's books and merges the columns of both branches."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from bookdim_pipeline.storage.tables import Table

MAX_BOOKS = 100_000  # per branch
MAX_UNSCORED_BOOKS = 50_000
ENTROPY_SCORES = ("entropy", "entropy_adjusted")
NAME_COLUMNS = ["book_id", "title", "author", "genre", "language"]
ENTROPY_COLUMNS = [
    *(f"{score}{part}" for score in ENTROPY_SCORES for part in ("", "_low", "_high", "_error")),
    *("order2_dimensions", "polarisation", "average_rating", "n_reviews", "n_used"),
]
APPEAL_COLUMNS = [
    *("appeal", "appeal_low", "appeal_high", "audience_appeal", "mean", "stdev"),
    *("like_count", "mean_stars", "excluded_count"),
    *("n_ratings", "times_rated", *(f"factor_{n}" for n in range(1, 6))),
]


class Catalogue(NamedTuple):
    """The report's books, indexed by URL key and sorted by descending popularity."""

    books: pd.DataFrame
    omitted_count: int


def build_catalogue(tables: Mapping[str, Table]) -> Catalogue:
    book_frames: list[pd.DataFrame] = []
    selected_keys: list[pd.Index] = []
    if "book_appeal" in tables:
        rated_books = _load_rated_books(tables)
        is_top_gem = rated_books["gem"] <= MAX_BOOKS // 4
        book_frames.append(rated_books)
        selected_keys.append(_select_top_keys(is_top_gem, rated_books["n_ratings"]))
    if "book_entropy" in tables:
        reviewed_books = _load_reviewed_books(tables["book_entropy"])
        book_frames += [reviewed_books, _load_unscored_books(tables)]
        unit_keys = _select_top_keys(reviewed_books["entropy"].notna(), reviewed_books["n_reviews"])
        selected_keys += [unit_keys, pd.Index(reviewed_books.loc[unit_keys, "work_id"])]

    works = tables["books"].read([*NAME_COLUMNS, "ratings_count"])
    works = works.sort_by([("ratings_count", "descending")]).to_pandas()
    works = works.set_index("book_id", drop=False)
    # pandas hashes string keys in Python, so they are numbered once, in order of appearance.
    frames = [*book_frames, works]
    key_indexes = [*(frame.index for frame in frames), *selected_keys]
    codes, keys = pd.factorize(key_indexes[0].append(key_indexes[1:]))
    code_arrays = np.split(codes, np.cumsum(list(map(len, key_indexes))))
    is_scored, is_selected = np.zeros((2, len(keys)), bool)
    for frame, frame_codes in zip(book_frames, code_arrays, strict=False):
        is_scored[frame_codes] |= "is_unscored" not in frame
    is_selected[np.concatenate(code_arrays[len(frames) :])] = True
    # Books in unscored_books precede the rest of the catalogue.
    is_selected[np.flatnonzero(~is_scored)[:MAX_UNSCORED_BOOKS]] = True

    *book_frames, works = (
        frame[is_selected[frame_codes]]
        for frame, frame_codes in zip(frames, code_arrays, strict=False)
    )
    books = pd.concat([frame[NAME_COLUMNS] for frame in (*book_frames, works)])
    books = books[~books.index.duplicated()]
    for book_frame in book_frames:
        books = books.join(book_frame.drop(columns=NAME_COLUMNS))
    popularity_counts = books.filter(["times_rated", "n_reviews"]).join(works["ratings_count"])
    books = books.iloc[
        np.argsort(-popularity_counts.max(axis=1).fillna(0).to_numpy(), kind="stable")
    ]
    return Catalogue(books, len(keys) - len(books))


def build_url_keys(units: pd.DataFrame) -> pd.Index:
    """Prefix the ids of separately scored editions, which can collide with a work's id."""
    ids = units["book_id"]
    return pd.Index(ids.where(ids == units["work_id"], "edition-" + ids), name=None)


def _select_top_keys(
    has_priority: "pd.Series[bool]", popularity_counts: "pd.Series[int]"
) -> pd.Index:
    order = np.lexsort((-popularity_counts.to_numpy(), ~has_priority.to_numpy()))
    return popularity_counts.index[order[:MAX_BOOKS]]


def _load_rated_books(tables: Mapping[str, Table]) -> pd.DataFrame:
    books = (
        tables["book_appeal"]
        .read_frame([*NAME_COLUMNS, *APPEAL_COLUMNS])
        .reindex(columns=[*NAME_COLUMNS, *APPEAL_COLUMNS])  # A column that the file lacks is NaN.
        .set_index("book_id", drop=False)
    )
    gems = tables["hidden_gems"].read_frame(["book_id", "rank"]).set_index("book_id")
    return books.assign(
        gem=gems["rank"],
        appeal_rank=books["appeal_low"].rank(method="first", ascending=False),
        appeal_row=np.arange(len(books)),
    )


def _load_reviewed_books(book_entropy: Table) -> pd.DataFrame:
    books = book_entropy.read_frame([*NAME_COLUMNS, "work_id", *ENTROPY_COLUMNS])
    for score in ENTROPY_SCORES:
        books[f"{score}_rank"] = books[score].rank(method="first", ascending=False)
    return books.set_index(build_url_keys(books))


def _load_unscored_books(tables: Mapping[str, Table]) -> pd.DataFrame:
    units = tables["genre_books"].read(["book_id", "work_id", "genre", "language"])
    names = tables["unscored_books"].read(["book_id", "title", "author"])
    books = units.take(pc.index_in(names["book_id"], units["book_id"])).to_pandas()
    books[["title", "author"]] = names.select(["title", "author"]).to_pandas()
    return books.set_index(build_url_keys(books))[NAME_COLUMNS].assign(is_unscored=1)
