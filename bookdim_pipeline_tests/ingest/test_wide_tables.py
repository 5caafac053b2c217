"""Parsing of tables with a column of ratings for each reader or for each book."""

import pandas as pd
import pytest

from bookdim_pipeline_tests.helpers import ingest_files, read_frame, write_csv, write_file
from bookdim_pipeline_tests.ingest.staging_helpers import (
    CASES_DIRECTORY,
    InputCounts,
    get_error_message,
    parse_suggested_options,
    stage_input,
)

CLUB_SHEET = """\
Our book club,,,,,,,,,,,,
#,Date,Name,Author,Picked by,Ann,Max,Cy's rating,Di,Schnitt,Votes,Goodreads,Comments
1,2024-01-09,The Salt Orchard,Ada Quill,Ann,4,3,4.5,DNF,3.8,3,4.1,A long evening.
2,2024-02-13,1984,Ben Marsh,Max,⭐⭐,5,-,3,3.3,3,3.9,
3,2024-03-12,"Kettles, {and} 'Pans'",Cy Tolland,Di,5,4,4,4,4.3,4,4.4,Di hosted.
4,2024-04-09,Ferry,Di Harrow,Cy,,,,,#DIV/0!,0,3.7,
5,,,,,,,,,#DIV/0!,0,,
,,Average,,,3.7,4,4.3,3.5,,,,
"""
CLUB_RATINGS = {
    "The Salt Orchard": [3, 4, 4.5],
    "1984": [2, 3, 5],
    "Kettles, {and} 'Pans'": [4, 4, 4, 5],
    "Ferry": [],
}


def list_ratings_by_title(staged):
    assert staged.rows["problem"].isna().all()
    return {title: sorted(stars.dropna()) for title, stars in staged.rows.groupby("title")["stars"]}


@pytest.mark.parametrize(
    ("case", "expected", "star_sum"),
    [("wide-club-sheet", (4, 5, 19), 55), ("wide-reader-rows", (4, 6, 24), 70)],
)
def test_case_yields_the_expected_ratings(tmp_path, case, expected, star_sum):
    data_directory = ingest_files(tmp_path, CASES_DIRECTORY / case)
    ratings = read_frame(data_directory, "ratings")
    titles = read_frame(data_directory, "books")["title"]
    assert (len(titles), ratings["user_id"].nunique(), len(ratings)) == expected
    assert ratings["rating"].sum() == star_sum
    assert "The Salt Orchard" in set(titles)


def test_notes_dates_and_summaries_are_not_readers(tmp_path):
    staged = stage_input(write_file(tmp_path / "club.csv", CLUB_SHEET))
    assert list_ratings_by_title(staged) == CLUB_RATINGS
    assert staged.counts.readers == 4
    (warning,) = staged.warnings
    assert "(Ann, Max, Cy's rating, Di) as readers" in warning
    assert "Schnitt, Votes, Goodreads, Comments" in warning
    assert "Max" not in staged.files[0].columns + staged.rows.to_csv()


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "json"])
def test_other_formats_match_the_csv(tmp_path, suffix):
    frame = pd.read_csv(write_file(tmp_path / "club.csv", CLUB_SHEET), header=1, dtype=str)
    path = tmp_path / f"club.{suffix}"
    writers = {
        "xlsx": lambda: frame.to_excel(path, index=False, startrow=2, startcol=1),
        "parquet": lambda: frame.to_parquet(path),
        "json": lambda: frame.to_json(path, orient="records"),
    }
    writers[suffix]()
    assert list_ratings_by_title(stage_input(path)) == CLUB_RATINGS


@pytest.mark.parametrize(
    "content",
    [
        ",The_Year,Life_of_Pi,Emma,Mean\nAuthor,A,B,C,\nAnn,5,4,,4.5\nBo,3,2,1,2\nAverage,4,3,1,\n",
        "Timestamp,Rate [The Year],Rate [Life of Pi],Rate [Emma]\n"
        "2024-01-02 10:00,5,4,\n2024-01-02 11:00,3,2,1\n",
    ],
    ids=["matrix", "form"],
)
def test_titles_are_taken_from_the_header(tmp_path, content):
    staged = stage_input(write_file(tmp_path / "r.csv", content), wide="books")
    assert list_ratings_by_title(staged) == {"The Year": [3, 5], "Life of Pi": [2, 4], "Emma": [1]}
    assert staged.counts.readers == 2


@pytest.mark.parametrize(
    ("content", "alternative", "expected"),
    [
        (",Ann,Bo,Cy\nDune,4,5,3\nEmma,2,,1\n", 0, InputCounts(2, 3, 5, 0)),
        (",Dune,Emma,Beloved\nAnn,4,5,3\nBo,2,,1\n", 1, InputCounts(3, 2, 5, 0)),
        ("Title,Author,Ann,Bo\nDune,A,4,5\nEmma,B,2,\nFerry,C,3,1\n", 0, InputCounts(3, 2, 5, 0)),
        ("id,title,Ann,Bo,Cy\n7,Dune,4,5,3\n9,Emma,2,,1\n", 0, InputCounts(2, 3, 5, 0)),
    ],
)
def test_ambiguous_table_is_rejected_and_loads_with_the_suggested_option(
    tmp_path, content, alternative, expected
):
    path = write_file(tmp_path / "r.csv", content)
    message = get_error_message(path)
    assert "--column" not in message
    assert stage_input(path, **parse_suggested_options(message, alternative)).counts == expected


@pytest.mark.parametrize("options", [{}, {"wide": "readers"}])
def test_catalogue_and_long_table_with_small_numbers_are_not_wide(tmp_path, options):
    write_file(
        tmp_path / "in/books.csv",
        "title,author,Fantasy,Romance,Crime,pages\nDune,A,1,0,0,9\nEmma,B,0,1,1,8\n",
    )
    write_file(
        tmp_path / "in/r.csv",
        "user_id,title,rating,Humour,Depth,Charm\n1,Dune,4,3,5,2\n2,Dune,5,4,4,3\n1,Emma,3,5,2,5\n",
    )
    staged = stage_input(tmp_path / "in", **options)
    assert {file.layout for file in staged.files} == {"plain table"}
    assert staged.counts == InputCounts(2, 2, 3, 0)


def test_reader_whose_first_rating_follows_the_sample_is_read(tmp_path):
    rows = [[f"Tale {n}", n % 5 + 1, 3, 5 - n % 4, 2 if n > 250 else ""] for n in range(300)]
    path = write_csv(tmp_path / "r.csv", [["title", "Ann", "Bo", "Cy", "Di"], *rows])
    assert stage_input(path).counts == InputCounts(300, 4, 949, 0)
