import json

import pytest

from bookdim_pipeline import api
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.queries.title_comparison import compute_edit_distance, is_same_author
from bookdim_pipeline.queries.title_search import TitleIndex, TitleQuery
from bookdim_pipeline.settings.file import save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb
from bookdim_pipeline_tests.cli.runner import invoke_cli
from bookdim_pipeline_tests.helpers import write_csv

BOOKS = [
    ("Beach Road", "James Patterson", 2006),
    ("The Amazing Maurice and His Educated Rodents", "Terry Pratchett", 2001),
    ("The 7 Habits of Highly Effective People: Powerful Lessons", "Stephen R. Covey", 1989),
    ("Blink", "Ted Dekker", 2002),
    ("Blink: The Power of Thinking Without Thinking", "Malcolm Gladwell", 2005),
    ("The Bookshop", "Penelope Fitzgerald", 1978),
    ("So Long, See You Tomorrow", "William Maxwell", 1980),
    ("Lud-in-the-Mist", "Hope Mirrlees", 1926),
    ("Hamlet", "William Shakespeare", 1603),
    ("Haunting Adeline", "H.D. Carlton", 2021),
    ("Dune: House Atreides", "Brian Herbert", 1999),
    ("Star Wars: The Force Awakens", "Alan Dean Foster", 2015),
    ("Star Wars: The Last Jedi", "Jason Fry", 2018),
    ("Mistborn: The Final Empire", "Brandon Sanderson", 2006),
    ("Saga, Vol. 2", "Brian K. Vaughan", 2013),
    ("Stand by Me", "Stephen King", 1982),
    ("The Stranger", "Albert Camus", 1942),
    ("It", "Stephen King", 1986),
    ("Мастер и Маргарита", "Михаил Булгаков", 1967),
    ("The Idiot", "Fyodor Dostoyevsky", 1869),
    ("A Debut Without Ratings", "Imogen Tarrow", 2026),
]


def run_on_catalogue(directory):
    """Run the pipeline on ratings of every book in `BOOKS` except the last."""
    books = [[n, *book] for n, book in enumerate(BOOKS)]
    write_csv(directory / "in/books.csv", [["book_id", "title", "author", "year"], *books])
    ratings = [
        [reader, n, 1 + (reader * n + n // 3) % 5]
        for reader in range(40)
        for n in range(len(BOOKS) - 1)
        if (reader + n) % 3
    ]
    write_csv(directory / "in/ratings.csv", [["user_id", "book_id", "rating"], *ratings])
    data_directory = DataDirectory.from_path(directory / "out")
    save_options(data_directory, {"inputs": [str(directory / "in")]})
    run_locally(data_directory)


@pytest.fixture(scope="module")
def catalogue_run(build_shared_directory):
    return DataDirectory.from_path(build_shared_directory("titles", run_on_catalogue) / "out")


@pytest.fixture(scope="module")
def title_index(catalogue_run):
    return TitleIndex(connect_duckdb(), catalogue_run, ["book_appeal"])


@pytest.mark.parametrize(
    ("text", "author"),
    [
        ("Bookshop, The", "Penelope Fitzgerald"),
        ("Teh Bookshop", "Penelope Fitzgerald"),
        ("Τhe Βооkshоp", "Penelope Fitzgerald"),  # Greek and Cyrillic homoglyphs
        ("The Bookshop by Penelope Fitzgerald (1985-09-01)", "Penelope Fitzgerald"),
        ("bookshop fitzgerald", "Penelope Fitzgerald"),
        ("so long see you tomorow", "William Maxwell"),
        ("Lud in the Mist", "Hope Mirrlees"),
        ("Blink (2005)", "Malcolm Gladwell"),
        ("Blink by Ted Dekker", "Ted Dekker"),
        ("Mistborn", "Brandon Sanderson"),
        ("Stand by Me", "Stephen King"),
        ("it", "Stephen King"),
        ("мастер и маргарита", "Михаил Булгаков"),
        ("Мастер и Маргаритта", "Михаил Булгаков"),
    ],
)
def test_inexact_text_matches_its_book(title_index, text, author):
    assert title_index.find_confident_match(text)["author"] == author


@pytest.mark.parametrize(
    ("text", "suggestion"),
    [
        ("Beach Read", "Beach Road, by James Patterson"),
        ("Educated", "The Amazing Maurice"),
        ("Less", "The 7 Habits"),
        ("Hamnet", "Hamlet"),
        ("Hunting Adeline by H. D. Carlton", "Haunting Adeline"),
        ("Dune", "Dune: House Atreides"),
        ("Star Wars", "Star Wars: The"),
        ("Saga, Vol. 3", "Saga, Vol. 2"),
        ("A Stranger", "The Stranger"),
        ("Pratchett", "The Amazing Maurice"),
    ],
)
def test_absent_title_gets_a_suggestion_and_no_match(title_index, text, suggestion):
    match = title_index.match_text(text)
    assert match.book is None
    assert f"did you mean {suggestion}" in match.reason


def test_author_and_year_disambiguate_identical_titles(title_index):
    queries = [
        TitleQuery("Blink", year=2005),
        TitleQuery("Blink", "Dekker, Ted"),
        TitleQuery("Lud in the Mistt", "Hope Mirlees"),
        TitleQuery("The Idiot", "Fedor Dostoevski"),
        TitleQuery("The Idiot", "Elif Batuman"),
        TitleQuery(""),
    ]
    matches = title_index.match_titles(queries)
    assert [(match.book and match.book["book_id"], match.matched_by) for match in matches] == [
        ("4", "title and year"),
        ("3", "title and author"),
        ("7", "similar title and author"),
        ("19", "title and author"),
        (None, None),
        (None, None),
    ]


@pytest.mark.parametrize(
    ("typed", "author", "expected"),
    [
        ("jl carr", "j.l. carr", True),
        ("marilyn robinson", "marilynne robinson", True),
        ("john wiliams", "john williams", True),
        ("le guin, ursula", "ursula k. le guin", True),
        ("neil gaiman", "terry pratchett, neil gaiman", True),
        ("brian herbert", "frank herbert", False),
        ("emily bronte", "anne bronte", False),
    ],
)
def test_is_same_author_accepts_variants_and_rejects_other_authors(typed, author, expected):
    assert is_same_author(typed, author) == expected


@pytest.mark.parametrize(
    ("other", "expected"), [("crash", 0), ("crsah", 1), ("cash", 1), ("brush", 2), ("x", 3)]
)
def test_edit_distance_counts_a_transposition_once_and_is_capped(other, expected):
    assert compute_edit_distance("crash", other, 2) == expected


def test_book_command_finds_an_unrated_book_and_an_author(catalogue_run):
    def run_book_command(query):
        return invoke_cli("book", query, "--format", "json", "--out", catalogue_run.root)

    unrated_book = json.loads(run_book_command("a debut without ratings").stdout)
    assert (unrated_book["author"], unrated_book["appeal"]) == ("Imogen Tarrow", None)
    author_process = run_book_command("camus")
    assert json.loads(author_process.stdout)["title"] == "The Stranger"
    assert "is an author" in author_process.stderr
    with pytest.raises(api.BookdimError, match="did you mean Beach Road, by James Patterson"):
        api.find_books("Beach Read", catalogue_run.root)


def test_books_table_is_matched_with_typos_and_reports_each_miss(catalogue_run, tmp_path):
    rows = [
        ["Title", "Author"],
        ["So Long See You Tomorow", "William Maxwell"],
        ["Bookshop, The", "Penelope Fitzgerald"],
        ["Beach Read", "Emily Henry"],
        ["A Debut Without Ratings", "Imogen Tarrow"],
    ]
    path = write_csv(tmp_path / "backlist.csv", rows)
    options = ("--books", path, "--format", "json", "--out", catalogue_run.root)
    process = invoke_cli("top", "gems", *options)
    assert {row["book_id"] for row in json.loads(process.stdout)} == {"5", "6"}
    assert "Beach Read, by Emily Henry: not in the catalogue; did you mean Beach" in process.stderr
    assert "Imogen Tarrow: No reader in this data rated it." in process.stderr
