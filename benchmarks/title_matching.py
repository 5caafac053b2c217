"""The title matcher's recall on mistyped titles, and its false match rate on unindexed titles."""

import random
import string
import tempfile
from collections import Counter
from pathlib import Path

import pandas as pd

from benchmarks.measuring import DATA, GOODBOOKS, MINI, SCRATCH, build_data_directory, print_result
from bookdim_pipeline.queries.title_search import TitleIndex, TitleQuery
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb
from bookdim_pipeline.storage.tables import Table

SAMPLE_SIZE = 500
SEED = 1


class UnverifiedDirectory(DataDirectory):
    """A directory of parquet files without checksums."""

    def get_table(self, name):
        return Table(name, self.root / f"{name}.parquet")


def add_typo(title, rng):
    """Delete, double, replace or transpose one letter of `title`."""
    index = rng.choice([n for n in range(len(title) - 1) if title[n : n + 2].isalpha()] or [0])
    pair = title[index : index + 2]
    edits = [pair[0], pair + pair[-1], pair[0] + rng.choice(string.ascii_lowercase), pair[::-1]]
    return title[:index] + rng.choice(edits) + title[index + 2 :]


def build_index(books, editions):
    """Index `books`, all of which count as scored."""
    directory = Path(tempfile.mkdtemp(dir=SCRATCH))
    books.to_parquet(directory / "books.parquet")
    editions[editions["book_id"].isin(books["book_id"])].to_parquet(directory / "editions.parquet")
    books.assign(times_rated=books["ratings_count"].fillna(1)).to_parquet(
        directory / "book_appeal.parquet"
    )
    return TitleIndex(connect_duckdb(), UnverifiedDirectory(directory), ["book_appeal"])


def classify_match(book, match, titles_by_id):
    """Return "right", "none", "namesake" for another book of the same title, or "wrong"."""
    if not match.book:
        return "none"
    if book.book_id in (match.book["book_id"], *match.duplicate_ids):
        return "right"
    return (
        "namesake" if get_main_title(book.title) in titles_by_id[match.book["book_id"]] else "wrong"
    )


def get_main_title(title):
    main_title = title.lower().split(":")[0].split(" (")[0].removeprefix("the ").removeprefix("a ")
    return "".join(filter(str.isalnum, main_title))


def evaluate_catalogue(name, tables_directory, seed=SEED, show_errors=False):
    books, editions = (
        pd.read_parquet(tables_directory / f"{n}.parquet") for n in ("books", "editions")
    )
    titles_by_id = editions["title"].map(get_main_title).groupby(editions["book_id"]).agg(set)
    sample = books.dropna(subset="author").sample(2 * SAMPLE_SIZE, random_state=seed)
    indexed_books = list(sample[:SAMPLE_SIZE].itertuples())
    unindexed_books = list(sample[SAMPLE_SIZE:].itertuples())
    title_index = build_index(books.drop(sample.index[SAMPLE_SIZE:]), editions)
    rng = random.Random(seed)
    for label, rows, edit_title in (
        ("as written", indexed_books, str),
        ("one typo", indexed_books, lambda title: add_typo(title, rng)),
        ("absent", unindexed_books, str),
    ):
        titles = [edit_title(book.title.split(" (")[0]) for book in rows]
        for has_author in (True, False):
            queries = [
                TitleQuery(t, b.author if has_author else None)
                for t, b in zip(titles, rows, strict=True)
            ]
            outcomes = Counter()
            for book, query, match in zip(
                rows, queries, title_index.match_titles(queries), strict=True
            ):
                outcome = classify_match(book, match, titles_by_id)
                outcomes[outcome] += 1
                if show_errors and outcome == "wrong":
                    print("   ", query.title, "|", book.author, "->", match.book, match.reason)
            outcome_summary = ", ".join(
                f"{outcomes[k]} {k}" for k in ("right", "none", "namesake", "wrong")
            )
            print_result(
                f"{name}, {label}, {'with' if has_author else 'no'} author", outcome_summary
            )


if __name__ == "__main__":
    for source in (MINI, GOODBOOKS, DATA / "shelves"):
        evaluate_catalogue(source.name, build_data_directory(source).unpublished)
