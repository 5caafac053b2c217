"""Mapping of a plain table's columns to fields, and the options suggested if it is ambiguous."""

import json
import shutil

import pytest

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline_tests.helpers import REVIEW, ingest_files, read_frame, write_csv, write_file
from bookdim_pipeline_tests.ingest.staging_helpers import (
    CASES_DIRECTORY,
    InputCounts,
    get_error_message,
    parse_suggested_options,
    stage_input,
)

TITLES = ["The Salt Orchard", "Winter at Pell", "A Map of Kettles", "Ferry"]
NAMES = ["Ann Lee", "Bo Ray", "Cy Tolland"]
# The value of each kind of column, for a book index and a reader index.
VALUES = {
    "title": lambda book, reader: TITLES[book],
    "book id": lambda book, reader: f"b{70 + 3 * book}",
    "url": lambda book, reader: f"https://example.com/book/{book}",
    "author": lambda book, reader: f"Author {'ABCD'[book]}",
    "name": lambda book, reader: NAMES[reader],
    "rating": lambda book, reader: (book + 2 * reader) % 5 + 1,
    "average": lambda book, reader: 3.81 + book / 10,
    "review": lambda book, reader: f"{REVIEW} {book} {reader}",
    "description": lambda book, reader: f"{REVIEW} {book}",
    "count": lambda book, reader: 1000 + 17 * book,
}
ALL_FIELD_COUNTS = InputCounts(books=4, readers=3, ratings=12, reviews=12)
RATINGS_ONLY_COUNTS = ALL_FIELD_COUNTS._replace(reviews=0)


def write_table(path, columns):
    """Write a row for each of 4 books and 3 readers. `columns` maps names to keys of VALUES."""
    rows = [
        [VALUES[kind](book, reader) for kind in columns.values()]
        for reader in range(3)
        for book in range(4)
    ]
    return write_csv(path, [list(columns), *rows])


@pytest.mark.parametrize(
    ("case", "books", "readers", "ratings", "reviews"),
    [
        ("reader-review-column", 4, 0, 0, 12),
        ("review-writer-column", 4, 6, 12, 12),
        ("dotted-book-id", 4, 6, 24, 0),
        ("namesake-books", 3, 9, 15, 0),
        ("catalogue-id-name", 4, 3, 12, 12),
        ("shelf-titles-as-headlines", 60, 0, 0, 0),
    ],
)
def test_case_is_read_without_options(tmp_path, case, books, readers, ratings, reviews):
    data_directory = ingest_files(tmp_path, CASES_DIRECTORY / case)
    tables = {
        name: read_frame(data_directory, name) for name in ("books", "ratings", "raw_reviews")
    }
    assert tables["books"]["title"].count() == books
    assert tables["ratings"]["user_id"].nunique() == readers
    assert len(tables["ratings"]) == ratings
    assert len(tables["raw_reviews"]) == reviews


@pytest.mark.parametrize(
    "columns",
    [
        {"Name of the Book": "title", "Member": "name", "Your Rating (1-5)": "rating", "Full Review": "review"},
        {"goodreadsId": "book id", "Reviewed by": "name", "Rating /5": "rating", "Feedback": "review"},
        {"title": "title", "user": "name", "Rating": "average", "User Rating": "rating", "Reviews": "count", "User Review": "review"},
    ],
)  # fmt: skip
def test_compound_names_with_matching_values_are_assigned(tmp_path, columns):
    staged = stage_input(write_table(tmp_path / "r.csv", columns))
    assert staged.counts == ALL_FIELD_COUNTS
    assert staged.rows["stars"].sum() == 34
    assert staged.warnings == []


@pytest.mark.parametrize(
    ("columns", "example", "expected"),
    [
        ({"Libro": "title", "Lector": "name", "Nota": "rating", "Reseña": "review"}, "The Salt Orchard", ALL_FIELD_COUNTS),
        ({"col a": "name", "col b": "title", "col c": "rating", "col d": "review"}, "Ann Lee", ALL_FIELD_COUNTS),
        ({"title": "title", "author": "author", "Who": "name", "rating": "rating"}, "Ann Lee", RATINGS_ONLY_COUNTS),
        ({"title": "title", "author": "author", "Notes (mine)": "review"}, "An invented", InputCounts(4, 0, 0, 12)),
        ({"title": "title", "rating": "rating", "description": "review"}, "An invented", InputCounts(4, 0, 12, 12)),
        ({"book_url": "url", "rating": "rating", "review": "review"}, "example.com", InputCounts(4, 0, 12, 12)),
        ({"thing": "book id", "user": "name", "rating": "rating"}, "b70", RATINGS_ONLY_COUNTS),
        ({"title": "title", "nickname": "name", "rating": "rating", "review": "review"}, "Ann Lee", ALL_FIELD_COUNTS),
        ({"title": "title", "user": "name", "text": "review", "comments": "review"}, "An invented", InputCounts(4, 3, 0, 12)),
    ],
)  # fmt: skip
def test_suggested_options_for_ambiguous_columns_load_every_row(
    tmp_path, columns, example, expected
):
    path = write_table(tmp_path / "r.csv", columns)
    message = get_error_message(path)
    assert example in message.partition("\n")[2]
    assert "--column title= " not in message
    assert stage_input(path, **parse_suggested_options(message)).counts == expected


def test_unused_review_column_is_reported_in_a_warning(tmp_path):
    columns = {"title": "title", "user": "name", "rating": "rating", "Remarks": "review"}
    path = write_table(tmp_path / "r.csv", columns | {"Publisher": "author", "Pages": "count"})
    staged = stage_input(path)
    assert staged.counts == RATINGS_ONLY_COUNTS
    (warning,) = staged.warnings
    assert stage_input(path, **parse_suggested_options(warning)).counts == ALL_FIELD_COUNTS


def test_file_name_is_suggested_as_title_only_if_no_other_file_has_titles(tmp_path):
    path = write_table(tmp_path / "in/Emma.csv", {"user": "name", "review": "review"})
    message = get_error_message(path).partition("A table needs")[0]
    assert stage_input(path, **parse_suggested_options(message)).counts == InputCounts(1, 3, 0, 12)
    write_table(tmp_path / "in/other.csv", {"title": "title", "review": "review"})
    assert "--column title=" not in get_error_message(tmp_path / "in")


def test_class_labels_are_not_proposed_as_ids_or_ratings(tmp_path):
    rows = [[REVIEW, n % 3 - 1, n % 2 - 1, n % 3] for n in range(12)]
    path = write_csv(tmp_path / "r.csv", [["review", "tone", "customer-service", "topic"], *rows])
    assert "Add --column" not in get_error_message(path)


def test_first_suggestion_for_distinct_titles_preserves_the_books(tmp_path):
    rows = [[f"Tale {n}", f"{REVIEW} {n}"] for n in range(30)]
    path = write_csv(tmp_path / "r.csv", [["title", "review"], *rows])
    assert stage_input(
        path, **parse_suggested_options(get_error_message(path))
    ).counts == InputCounts(30, 0, 0, 30)
    path = write_csv(tmp_path / "s.csv", [["book_title", "review"], *rows])
    assert stage_input(path).counts == InputCounts(30, 0, 0, 30)


def test_unparsable_ratings_error_does_not_suggest_dropping_them(tmp_path):
    rows = [["title", "user_id", "rating", "review"], *(["A", n, "meh", REVIEW] for n in range(4))]
    message = get_error_message(write_csv(tmp_path / "r.csv", rows))
    assert "not a number: meh" in message
    assert "rating= " not in message


def test_concatenated_reviews_are_rejected_and_the_suggested_json_is_read(tmp_path):
    message = get_error_message(CASES_DIRECTORY / "one-cell-of-reviews")
    assert "each review needs a row" in message
    assert "--column" not in message
    books = [{"title": title, "reviews": [f"{REVIEW} {n}" for n in range(4)]} for title in TITLES]
    path = write_file(tmp_path / "r.json", json.dumps(books))
    assert stage_input(path).counts == InputCounts(4, 0, 0, 16)


@pytest.mark.parametrize("name", ["reviews.csv", "r.parquet", "r.json.gz", "r.zip"])
def test_git_lfs_pointer_is_identified(tmp_path, name):
    path = shutil.copy(CASES_DIRECTORY / "lfs-pointer" / "reviews.csv", tmp_path / name)
    with pytest.raises(BookdimError, match=f"{name}: it is a Git LFS pointer.*git lfs pull"):
        stage_input(path)


def test_members_of_nested_objects_are_columns(tmp_path):
    rows = [
        {"book": {"id": 7 + book, "title": TITLES[book]}, "user": {"id": reader}, "rating": 4}
        for reader in range(3)
        for book in range(4)
    ]
    staged = stage_input(write_file(tmp_path / "r.jsonl", rows))
    assert staged.counts == RATINGS_ONLY_COUNTS
    assert set(staged.rows["title"]) == set(TITLES)


def test_catalogue_fields_of_a_plain_table_are_stored_in_books(tmp_path):
    header = ["book_id", "title", "Genre", "Subgenre", "Synopsis", "Tags", "Series", "Series Index"]
    row = [1, "Ferry", "Crime", "Noir; crime", REVIEW, "boats, fog", "Pell", 2]
    write_csv(tmp_path / "in/books.csv", [header, row])
    write_file(tmp_path / "in/ratings.csv", "user_id,book_id,rating\n1,1,4\n")
    (book,) = read_frame(ingest_files(tmp_path, tmp_path / "in"), "books").itertuples()
    assert list(book.genres) == ["crime", "noir"]
    assert list(book.tags) == ["boats", "fog"]
    assert (book.series, book.series_position) == ("Pell", 2)


def test_description_of_a_ratings_table_is_not_a_review(tmp_path):
    columns = {"title": "title", "user": "name", "rating": "rating", "description": "description"}
    staged = stage_input(write_table(tmp_path / "r.csv", columns))
    assert staged.counts == RATINGS_ONLY_COUNTS
    assert staged.rows["description"].nunique() == 4
    assert staged.warnings == []


def test_site_averages_in_a_readers_list_are_not_ratings():
    path = CASES_DIRECTORY / "recommend-site-average" / "list.csv"
    staged = stage_input(path, one_reader=True)
    assert staged.counts == InputCounts(6, 0, 0, 0)
    assert staged.rows["year"].tolist()[-1] == 2005
    (warning,) = staged.warnings
    assert (
        stage_input(path, one_reader=True, **parse_suggested_options(warning)).counts.ratings == 6
    )


def test_suggested_options_for_a_readers_list_map_title_author_and_rating():
    path = CASES_DIRECTORY / "recommend-no-title-column" / "lista.csv"
    message = get_error_message(path, one_reader=True)
    assert "--column title=Tytuł" in message
    rows = stage_input(path, one_reader=True, **parse_suggested_options(message)).rows
    assert rows[["title", "author", "stars"]].values.tolist() == [
        ["Dune", "Frank Herbert", 4.5],
        ["Emma", "Jane Austen", 3.5],
        ["Dracula", "Bram Stoker", 4],
    ]
