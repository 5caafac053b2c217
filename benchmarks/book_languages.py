"""The accuracy of inferred book languages on goodbooks-10k, with its language column set to null."""

import pandas as pd

from benchmarks.measuring import GOODBOOKS, build_data_directory, print_result
from bookdim_pipeline.reviews.book_languages import infer_languages
from bookdim_pipeline.storage.duckdb_utils import build_parquet_scan, connect_duckdb


def evaluate_languages(tables_directory):
    books_path = tables_directory / "books.parquet"
    books_sql = (
        f"(SELECT * REPLACE (NULL::VARCHAR AS language) FROM {build_parquet_scan([books_path])})"
    )
    ratings_sql = build_parquet_scan([tables_directory / "ratings.parquet"])
    labels = pd.read_parquet(books_path, columns=["book_id", "language"]).dropna()
    for label, source_sql in (
        ("titles alone", f"(FROM {ratings_sql} LIMIT 0)"),
        ("with co-read books", ratings_sql),
    ):
        inferred_languages = infer_languages(connect_duckdb(), books_sql, source_sql).to_pandas()
        pairs = labels.merge(inferred_languages, "left", on="book_id")
        is_correct = pairs["language_x"] == pairs["language_y"]
        is_english = pairs["language_x"] == "en"
        for group, mask in (("English", is_english), ("other", ~is_english)):
            print_result(f"{label}: correct, {group}", f"{is_correct[mask].sum()} of {mask.sum()}")


if __name__ == "__main__":
    evaluate_languages(build_data_directory(GOODBOOKS).unpublished)
