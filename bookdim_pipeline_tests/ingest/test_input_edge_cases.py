"""Parsing of files modelled on published data. Each directory of cases/ is one edge case."""

import csv
import json
import re
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.settings.file import save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline_tests.helpers import (
    REVIEW,
    ingest_files,
    read_frame,
    rerun_ingest,
    write_csv,
    write_file,
)
from bookdim_pipeline_tests.ingest.staging_helpers import CASES_DIRECTORY

SALT = "The Salt Road"
GLASS = "Glass Orchard"
READER_NAME = re.compile("Reader |Kit")  # Matches every reader's name in cases/.
# For each title, its number of reviews and its ratings.
EXPECTED = {
    "amazon-editions": {SALT: (5, [4] * 5), GLASS: (5, [4] * 5)},
    "isbn-catalogue": {SALT: (0, [4, 4.5]), GLASS: (0, [3.5])},
    "isbn-lost-zeros": {SALT: (0, [3, 4, 4.5]), GLASS: (0, [3.5])},
    "work-id-only": {SALT: (3, [4, 4, 4])},
    "reviewer-as-author": {"Salt Road": (3, [4, 4, 4]), GLASS: (3, [4, 4, 4])},
    "headline-as-title": {SALT: (3, [3, 4, 5]), "Salt Road": (3, []), GLASS: (3, [])},
    "brightdata": {SALT: (3, [3, 4, 5])},
    "count-or-blurb-as-review": {SALT: (0, [4, 5]), GLASS: (0, [3])},
    "nested-reviews/books.json": {SALT: (3, [1, 2, 3]), GLASS: (3, [1, 2, 3])},
    "nested-reviews/one_book.json": {SALT: (3, [])},
    "same-display-name": {"Salt Road": (3, [3, 5]), GLASS: (3, [3, 5])},
    "reviews-taken-as-catalogue": {SALT: (3, [3, 4, 5])},
    "user-item": {SALT: (0, [3.5, 4.5]), GLASS: (0, [4])},
    "rating-words/reviews.csv": {SALT: (3, [2, 3, 4])},
    "rating-words/douban.csv": {"盐之路": (3, [3, 4, 5])},
    "one-bad-byte": {"La Route salée": (1, []), "L'Été": (1, [])},
    "bx-resaved-backslash": {
        'The \\Salt\\" Road, a Tale"': (0, [4, 4.5]),
        GLASS: (0, [3.5]),
        "Third Book": (0, []),
    },
    "unquoted-tsv": {SALT: (6, [1, 1, 2, 3, 4, 5])},
    "semicolon-error": {SALT: (1, [4])},
    "headerless/ratings.csv": {"0000000019": (0, [4, 5]), "0000000027": (0, [3])},
    "headerless/ratings.dat": {"10": (0, [3, 5]), "11": (0, [4])},
}


def summarize_books(data_directory):
    """Return each title's review count and sorted ratings."""
    reviews = read_frame(data_directory, "raw_reviews")
    ratings = read_frame(data_directory, "ratings")
    books = read_frame(data_directory, "books")
    assert books["title"].is_unique
    return {
        book.title: (
            (reviews["book_id"] == book.book_id).sum(),
            sorted(ratings["rating"][ratings["book_id"] == book.book_id]),
        )
        for book in books.itertuples()
    }


@pytest.mark.parametrize("case", EXPECTED)
def test_case_yields_the_expected_reviews_and_ratings(tmp_path, case):
    data_directory = ingest_files(tmp_path, CASES_DIRECTORY / case)
    assert summarize_books(data_directory) == EXPECTED[case]
    assert read_frame(data_directory, "rejected_rows").empty
    for table in ("books", "editions", "raw_reviews", "ratings"):
        assert not READER_NAME.search(read_frame(data_directory, table).to_csv())


@pytest.mark.parametrize(
    ("case", "advice", "options", "title"),
    [
        ("gbk-cp1251/reviews.csv", "--encoding", {"encoding": "gbk"}, "盐之路"),
        ("gbk-cp1251/russian.csv", "--encoding", {"encoding": "cp1251"}, "Соляная дорога"),
        ("thumbs/zero_one.csv", "--rating-scale likes", {"rating_scale": "likes"}, "Tale A"),
        (
            "headline-as-title/Salt_Road.csv",
            "--column title= ",
            {"columns": {"title": ""}},
            "Salt Road",
        ),
    ],
)
def test_ambiguous_input_is_rejected_and_loads_with_the_suggested_option(
    tmp_path, case, advice, options, title
):
    with pytest.raises(BookdimError, match=advice):
        ingest_files(tmp_path, CASES_DIRECTORY / case)
    assert title in summarize_books(ingest_files(tmp_path, CASES_DIRECTORY / case, **options))


@pytest.mark.parametrize(("name", "scale"), [("minus_plus.csv", "auto"), ("zero_one.csv", "likes")])
def test_likes_and_dislikes_map_to_five_and_one_stars(tmp_path, name, scale):
    path = CASES_DIRECTORY / "thumbs" / name
    stars = read_frame(ingest_files(tmp_path, path, rating_scale=scale), "ratings")["rating"]
    like_count = (pd.read_csv(path)["rating"] == 1).sum()
    assert stars.value_counts().to_dict() == {5: like_count, 1: 120 - like_count}


def test_files_of_one_schema_group_share_a_scale(tmp_path):
    ratings = {
        title: stars
        for title, (_, stars) in summarize_books(
            ingest_files(tmp_path, CASES_DIRECTORY / "scale-per-file")
        ).items()
    }
    assert max(ratings.pop("Worst")) < min(map(min, ratings.values()))


def test_review_with_invalid_rating_is_kept(tmp_path):
    data_directory = ingest_files(tmp_path, CASES_DIRECTORY / "bad-rating-loses-review")
    assert sorted(read_frame(data_directory, "raw_reviews")["rating"].fillna(0)) == [0, 4, 5]
    assert read_frame(data_directory, "rejected_rows")["line"].tolist() == [3]


def test_error_identifies_fully_quoted_rows(tmp_path):
    with pytest.raises(BookdimError, match="whole row is inside one pair of quotes"):
        ingest_files(tmp_path, CASES_DIRECTORY / "export-rows-in-quotes")


def test_error_lists_the_header_columns(tmp_path):
    path = write_file(
        tmp_path / "r.csv", "Sno;livre;avis\n0;Salt;Slow, sad, long, odd, cold, and good.\n"
    )
    with pytest.raises(BookdimError, match="Found: Sno, livre, avis\\."):
        ingest_files(tmp_path, path)


def test_column_option_overrides_a_detected_layout_and_sets_join_keys(tmp_path):
    rows = [{"asin": "1", "title": "Loved it", "words": REVIEW, "of": SALT}] * 2
    columns = {"review_text": "words", "title": "of"}
    data_directory = ingest_files(tmp_path, write_file(tmp_path / "r.json", rows), columns=columns)
    assert summarize_books(data_directory) == {SALT: (2, [])}
    write_file(tmp_path / "in/r.csv", "user_id,thing,rating\nu,7,4\n")
    write_file(tmp_path / "in/b.csv", f"number,book_id,title\n7,1,{SALT}\n1,7,{GLASS}\n")
    data_directory = ingest_files(tmp_path, tmp_path / "in", columns={"book_id": "thing|number"})
    assert summarize_books(data_directory) == {SALT: (0, [4]), GLASS: (0, [])}


@pytest.mark.parametrize("header", ["", "a,b,c,d\n"])
def test_column_option_accepts_positions(tmp_path, header):
    path = write_file(tmp_path / "r.csv", f"{header}4,{SALT},Good.,u1\n2,{SALT},Bad.,u2\n")
    columns = {"rating": "1", "title": "2", "review_text": "3", "user_id": "4"}
    assert summarize_books(ingest_files(tmp_path, path, columns=columns)) == {SALT: (2, [2, 4])}


def test_titles_that_resemble_null_values_are_kept(tmp_path):
    path = write_file(
        tmp_path / "r.csv", "title,user_id,rating\nNull,1,4\nNan,1,3\nNone,1,2\nNaN,1,5\n"
    )
    assert summarize_books(ingest_files(tmp_path, path)).keys() == {"Null", "Nan", "None"}


def test_constant_fractional_rating_per_book_maps_to_average_rating(tmp_path):
    rows = [
        ["title", "user_id", "rating", "review"],
        *([SALT, n, 3.93, n * "x" + "."] for n in range(4)),
    ]
    data_directory = ingest_files(tmp_path, write_csv(tmp_path / "r.csv", rows))
    assert summarize_books(data_directory) == {SALT: (4, [])}
    assert read_frame(data_directory, "books")["average_rating"][0] == 3.93


def test_zip_archive_is_read_like_a_directory(tmp_path):
    with zipfile.ZipFile(tmp_path / "dump.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._Books.csv", "\0")
        for path in (CASES_DIRECTORY / "isbn-catalogue").iterdir():
            archive.write(path, f"dump/{path.name}")
    assert (
        summarize_books(ingest_files(tmp_path, tmp_path / "dump.zip")) == EXPECTED["isbn-catalogue"]
    )
    write_file(tmp_path / "cut.zip", (tmp_path / "dump.zip").read_bytes()[:-30])
    with pytest.raises(BookdimError, match="cut.zip: it is truncated"):
        ingest_files(tmp_path, tmp_path / "cut.zip")


@pytest.mark.parametrize(("suffix", "expected_line"), [("csv", 4), ("json", 3)])
def test_batched_small_files_keep_their_titles_and_line_numbers(tmp_path, suffix, expected_line):
    for book_index in range(30):
        rows = [
            {"user_id": n, "rating": 77 if (book_index, n) == (17, 2) else 4}
            for n in range(book_index + 3)
        ]
        frame = pd.DataFrame(rows)
        write_file(
            tmp_path / "in" / f"Book_{book_index}.{suffix}",
            rows if suffix == "json" else frame.to_csv(),
        )
    data_directory = ingest_files(tmp_path, tmp_path / "in")
    assert summarize_books(data_directory) == {
        f"Book {n}": (0, [4] * (n + 3 - (n == 17))) for n in range(30)
    }
    ((file_path, line_number, _),) = read_frame(data_directory, "rejected_rows").values
    assert (Path(file_path).stem, line_number) == ("Book_17", expected_line)
    old_staged_paths = {*data_directory.staged.iterdir()}
    shutil.copy(file_path, Path(file_path).with_stem("Another"))
    new_staged_paths = {*rerun_ingest(data_directory).staged.iterdir()} - old_staged_paths
    assert len(new_staged_paths) == 2  # One batch of staged rows, and its rejected rows.


def test_multiline_cells_are_parsed_after_an_invalid_row_in_a_large_file(tmp_path):
    text = "one, two\n" * 4000  # Each line would parse as a valid row.
    with (tmp_path / "r.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([["title", "review"], ["A", "x", "y"], *[["A", text]] * 600])
    data_directory = ingest_files(tmp_path, tmp_path / "r.csv")
    assert summarize_books(data_directory) == {"A": (600, [])}
    assert len(read_frame(data_directory, "rejected_rows")) == 1


def test_dates_ids_and_kept_columns_are_stored_in_selected_reviews(tmp_path):
    header = ["title", "review_id", "date", "review", "Country", "Position"]
    rows = [[SALT, f"r{n}", f"2020-01-{n + 1:02d}", f"{n}. {REVIEW}", "FR", n] for n in range(20)]
    options = {"keep_columns": ["Country", "position"], "languages": ["all"], "shards": 2}
    data_directory = ingest_files(
        tmp_path, write_csv(tmp_path / "r.csv", [header, *rows]), **options
    )
    state = run_locally(data_directory, ["genre_books", "selected_reviews"])
    row = state.get_table("selected_reviews").read_frame().set_index("review_id").loc["r4"]
    assert (row["date"], row["Country"], row["kept_position"]) == (
        pd.Timestamp("2020-01-05"),
        "FR",
        "4",
    )


AMAZON = {
    "2014": {
        "asin": "1",
        "title": "T",
        "categories": [["Kindle Store", "Kindle eBooks", "Poetry"]],
    },
    "2018": {
        "asin": "1",
        "title": "T",
        "category": ["Books", "Poetry"],
        "brand": "Visit Amazon's Ann Lee Page",
    },
    "2023": {
        "parent_asin": "1",
        "title": "T",
        "rating_number": 3,
        "author": None,
        "store": "Ann Lee (Author), Bo Ray (Illustrator)   Format: Kindle Edition",
        "categories": ["Kindle Store", "Poetry"],
        "details": {"Publisher": "Penguin; 1st edition (May 1, 2010)", "Paperback": "1024 pages"},
    },
}


SCRIPT_AS_TITLE = {"asin": "2", "title": "var t = (new Date()).getTime();"}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([AMAZON["2014"]], {"title": "T"}),
        ([AMAZON["2018"], SCRIPT_AS_TITLE], {"title": "T", "author": "Ann Lee"}),
        ([AMAZON["2023"]], {"title": "T", "author": "Ann Lee", "year": 2010}),
    ],
    ids=list(AMAZON),
)
def test_amazon_metadata_provides_genres_author_and_year(tmp_path, rows, expected):
    metadata_path = write_file(tmp_path / "meta.json", rows)
    reviews_path = write_file(
        tmp_path / "r.json", [{"reviewerID": "u", "asin": "1", "overall": 5}] * 2
    )
    books = read_frame(ingest_files(tmp_path, metadata_path, reviews_path), "books")
    assert books["genres"][0].tolist() == ["poetry"]
    assert books.loc[0, ["title", "author", "year"]].dropna().to_dict() == expected
    assert "getTime" not in books["title"].to_csv()


def test_a_python_list_is_not_split_inside_its_items(tmp_path):
    genres = json.dumps("['Body, Mind & Spirit']")
    path = write_file(tmp_path / "r.csv", f"title,user_id,rating,genres\nA,1,4,{genres}\n")
    assert read_frame(ingest_files(tmp_path, path), "books")["genre"][0] == "body, mind & spirit"


@pytest.fixture(scope="module")
def small_catalogue_run(tmp_path_factory):
    """A completed run on a small catalogue that contains the book of cases/other-exports."""
    path = tmp_path_factory.mktemp("small_catalogue_run")
    books_path = (
        shutil.copytree(CASES_DIRECTORY / "other-edition-offered" / "data", path / "data")
        / "books.csv"
    )
    edited_text = books_path.read_text().replace(
        "Examplec,2001.0,Tale of the Old Mill", f"Example,2001.0,{SALT}"
    )
    books_path.write_text(edited_text.replace("400000210", "0000000019"))
    data_directory = DataDirectory.from_path(path / "out")
    save_options(data_directory, {"inputs": [str(path / "data")]})
    run_locally(data_directory)
    return data_directory


def test_recommend_excludes_other_editions_of_read_books(small_catalogue_run, monkeypatch):
    # The per-author limit would also exclude the edition.
    monkeypatch.setattr("bookdim_pipeline.picks.series_constraints.MAX_BOOKS_PER_AUTHOR", 99)
    result = api.recommend(
        CASES_DIRECTORY / "other-edition-offered" / "export.csv", small_catalogue_run.root, n=99
    )
    titles = [pick["title"] for pick in result.picks]
    assert len(titles) > 20 and "Tale of the Red Mill" not in titles


@pytest.mark.parametrize("name", ["babelio.csv", "hardcover.csv", "librarything.tsv"])
def test_recommend_reads_exports_of_other_sites(small_catalogue_run, name):
    result = api.recommend(CASES_DIRECTORY / "other-exports" / name, small_catalogue_run.root)
    assert [entry["rating"] for entry in result.matched] == [4.5] and result.picks
