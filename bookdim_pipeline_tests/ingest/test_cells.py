"""Parsing of placeholders, star symbols, lists of paragraphs and language codes."""

import pytest

from bookdim_pipeline.core.languages import normalize_language
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb
from bookdim_pipeline_tests.helpers import ingest_files, read_frame, read_row_counts, write_csv
from bookdim_pipeline_tests.ingest.staging_helpers import CASES_DIRECTORY, InputCounts, stage_input


@pytest.fixture(scope="module")
def parse():
    with connect_duckdb() as connection:
        yield lambda macro, cell: connection.execute(f"SELECT {macro}(?)", [cell]).fetchone()[0]


def test_placeholder_ratings_are_counted_as_not_rated(tmp_path):
    row_counts = read_row_counts(
        ingest_files(tmp_path, CASES_DIRECTORY / "unrated-word"), "ratings"
    )
    assert row_counts == {"in": 1200, "kept": 960, "not rated": 240}


def test_placeholder_reviews_are_empty():
    assert stage_input(CASES_DIRECTORY / "none-as-review").counts == InputCounts(60, 6, 360, 30)


def test_emoji_stars_are_counted():
    stars = stage_input(CASES_DIRECTORY / "emoji-stars").rows["stars"]
    assert (stars.count(), stars.sum()) == (10, 30)


def test_lists_of_paragraphs_are_joined():
    reviews = stage_input(CASES_DIRECTORY / "review-as-list").rows["review_text"]
    assert len(reviews) == 12
    assert reviews.str.fullmatch(r'The \w+ kept .*it\.\n\nOne word was "perfect"\.').all()


def test_three_letter_language_codes_are_converted(tmp_path):
    books = read_frame(ingest_files(tmp_path, CASES_DIRECTORY / "three-letter-languages"), "books")
    assert books.sort_values("book_id")["language"].tolist() == ["et", "fil", "bn", "en"]


def test_placeholder_authors_are_empty(tmp_path):
    placeholder_authors = [
        "Unknown",
        "ANONYMOUS",
        "Various Authors",
        "anonymous*",
        "Author unknown",
        "N/A",
    ]
    valid_authors = ["Anonymous Bosch", "Anona Lee", "Nan Shepherd"]
    rows = [
        [f"Tale {n}", author, 1, 4] for n, author in enumerate(placeholder_authors + valid_authors)
    ]
    path = write_csv(tmp_path / "r.csv", [["title", "author", "user_id", "rating"], *rows])
    staged_input = stage_input(path)
    assert staged_input.rows["author"].dropna().tolist() == valid_authors
    assert staged_input.counts.books == 9


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("⭐️⭐️⭐️", 3),
        ("🌟 🌟", 2),
        ("★★★½☆", 3.5),
        ("4⭐", 4),
        ("3½", 3.5),
        ("４．５", 4.5),
        ("unknown", None),
        ("Not rated", None),
        ("DNF", None),
        ("#N/A", None),
    ],
)
def test_rating_cell_is_parsed(parse, cell, expected):
    assert parse("parse_rating", cell) == expected


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("""['It\\'s slow.', "Then it isn't.\\nGood."]""", "It's slow.\n\nThen it isn't.\nGood."),
        ('["Quoted"] and more', '["Quoted"] and more'),
        ("[Spoilers] She leaves.", "[Spoilers] She leaves."),
        ("None better.", "None better."),
        ('[""]', None),
        ("[]", None),
        ("No review text found.", None),
    ],
)
def test_review_cell_is_parsed(parse, cell, expected):
    assert parse("parse_review_text", cell) == expected


def test_language_codes_and_names_are_normalized():
    expected = {
        "en-US": "en",
        "pt_BR": "pt",
        "ger": "de",
        "deu": "de",
        "slv": "sl",
        "tl": "fil",
        "grc": "grc",
        "Japanese": "ja",
        "Slovenian": "sl",
        "Greek": "el",
        "Deutsch": "de",
    }
    assert {name: normalize_language(name) for name in expected} == expected
