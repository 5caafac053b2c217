"""Which input files share ids, duplicate each other, or are parts of one data set."""

import os
import re
from pathlib import Path

import pytest

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ingest import loader
from bookdim_pipeline.ingest.staging import stage_files
from bookdim_pipeline_tests.helpers import (
    REVIEW,
    ingest_files,
    read_frame,
    read_row_counts,
    rerun_ingest,
    write_csv,
    write_file,
    write_small_csv,
)

UNRELATED_TABLES = Path(__file__).parent / "cases" / "unrelated-tables"
RATINGS_HEADER = ["user_id", "book_id", "rating"]
EXPORT_HEADER = ["Book Id", "Title", "Author", "My Rating", "Date Added", "Exclusive Shelf"]


def count_books_readers_and_ratings(data_directory):
    ratings = read_frame(data_directory, "ratings")
    return len(read_frame(data_directory, "books")), ratings["user_id"].nunique(), len(ratings)


def parse_suggested_settings(error):
    return [dict([setting]) for setting in re.findall(r"--set (\w+)=(\w+)", str(error))]


def generate_ratings(readers, offset=0):
    return [
        [reader, book, 1 + (reader + book + offset) % 5] for reader in readers for book in (1, 2, 3)
    ]


def test_unrelated_tables_are_rejected_and_each_suggested_setting_applies(tmp_path):
    with pytest.raises(BookdimError, match="club.csv.* nothing shows that these ids") as error_info:
        ingest_files(tmp_path, UNRELATED_TABLES)
    assert [
        count_books_readers_and_ratings(ingest_files(tmp_path, UNRELATED_TABLES, **setting))
        for setting in parse_suggested_settings(error_info.value)
    ] == [(12, 40, 240), (6, 20, 120)]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (RATINGS_HEADER, generate_ratings(range(1, 6), offset=2)),
        (["customer_id", "item_id", "stars"], generate_ratings(range(6, 11))),
    ],
    ids=["same columns, conflicting stars", "other columns, no common rating"],
)
def test_separate_setting_assigns_an_id_namespace_per_directory(tmp_path, header, rows):
    write_csv(tmp_path / "in/club/ratings.csv", [RATINGS_HEADER, *generate_ratings(range(1, 6))])
    write_file(tmp_path / "in/club/reviews.csv", f'user_id,book_id,review_text\n1,1,"{REVIEW}"\n')
    write_csv(tmp_path / "in/shop/ratings.csv", [header, *rows])
    with pytest.raises(BookdimError, match="nothing shows that these ids") as error_info:
        ingest_files(tmp_path, tmp_path / "in")
    setting = parse_suggested_settings(error_info.value)[0]
    data_directory = ingest_files(tmp_path, tmp_path / "in", **setting)
    assert count_books_readers_and_ratings(data_directory) == (6, 10, 30)


def test_tables_with_equal_common_ratings_use_one_id_namespace(tmp_path):
    write_csv(tmp_path / "in/a.csv", [RATINGS_HEADER, *generate_ratings(range(1, 7))])
    write_csv(tmp_path / "in/b.csv", [["user", "item_id", "stars"], *generate_ratings(range(3, 9))])
    assert count_books_readers_and_ratings(ingest_files(tmp_path, tmp_path / "in")) == (3, 8, 24)


@pytest.mark.parametrize("title_column", ["title", "unused"])
def test_same_name_files_of_different_books_in_the_inbox_are_all_read(tmp_path, title_column):
    def write_reviews(title, review_count):
        rows = [[title, f"{index}. {title}. {REVIEW}"] for index in range(review_count)]
        write_csv(data_directory.inbox / title / "reviews.csv", [[title_column, "review"], *rows])

    def count_reviews():
        books = read_frame(rerun_ingest(data_directory), "books")
        reviews = read_frame(data_directory, "raw_reviews").merge(books, on="book_id")
        return reviews.groupby("title").size().to_dict()

    data_directory = ingest_files(
        tmp_path, write_file(tmp_path / "stars.csv", "title,user_id,rating\ndune,1,5\n")
    )
    for title, review_count in (("dune", 2), ("emma", 3), ("beloved", 4)):
        write_reviews(title, review_count)
    assert count_reviews() == {"dune": 2, "emma": 3, "beloved": 4}
    write_reviews("ulysses", 2)
    assert count_reviews() == {"dune": 2, "emma": 3, "beloved": 4, "ulysses": 2}


def test_newest_of_simultaneously_discovered_dump_versions_is_read(tmp_path):
    data_directory = ingest_files(
        tmp_path, write_file(tmp_path / "r.csv", "title,user_id,rating\nDune,1,5\n")
    )
    old_path = write_file(
        data_directory.inbox / "jan/r.csv", "title,user_id,rating\nDune,1,5\nDune,2,4\n"
    )
    os.utime(old_path, (1, 1))
    write_file(data_directory.inbox / "feb/r.csv", "title,user_id,rating\nDune,1,3\n")
    assert read_frame(rerun_ingest(data_directory), "ratings")["rating"].tolist() == [3]


def write_export(path, stars, month=1):
    rows = [
        [book, f"Title {book}", f"Author {book}", rating, f"2020/{month:02}/{book:02}", "read"]
        for book, rating in enumerate(stars, 1)
    ]
    return write_csv(path, [EXPORT_HEADER, *rows])


def test_copied_and_older_exports_of_one_reader_count_once(tmp_path, emitted_warnings):
    newer_path = write_export(tmp_path / "in/newer.csv", [5, 4, 3, 1, 2, 2])
    os.utime(newer_path, (1, 1))
    write_export(tmp_path / "in/export.csv", [5, 4, 3, 4, 0])
    write_export(tmp_path / "in/export (1).csv", [5, 4, 3, 4, 0])
    write_export(tmp_path / "in/same taste.csv", [5, 4, 3, 4], month=2)
    write_export(tmp_path / "in/same dates.csv", [1, 2, 3])
    ratings = read_frame(ingest_files(tmp_path, tmp_path / "in"), "ratings")
    assert sorted(ratings.groupby("user_id")["rating"].agg(sorted)) == [
        [1, 2, 2, 3, 4, 5],
        [1, 2, 3],
        [3, 4, 4, 5],
    ]
    assert sum("newer.csv is a copy or a newer export" in text for text in emitted_warnings) == 2


@pytest.mark.parametrize("scores", ["appeal,appeal_low", "entropy,entropy_low"])
def test_list_saved_from_top_is_not_a_catalogue(tmp_path, scores):
    write_csv(tmp_path / "in/ratings.csv", [RATINGS_HEADER, *generate_ratings([1, 2])])
    write_file(tmp_path / "in/top.csv", f"rank,book_id,title,author,{scores}\n1,2,Dune,H,0.7,0.6\n")
    data_directory = ingest_files(tmp_path, *(tmp_path / "in").iterdir())
    assert count_books_readers_and_ratings(data_directory) == (3, 2, 6)


def test_review_stars_fill_only_the_pairs_that_the_ratings_file_lacks(tmp_path):
    write_file(tmp_path / "in/ratings.csv", "user_id,book_id,rating\n1,7,2\n2,7,\n")
    write_file(
        tmp_path / "in/reviews.csv",
        "user_id,book_id,rating,date,review_text\n1,7,5,2024-01-01,A\n2,7,4,2024-01-01,B\n"
        "1,8,1,2023-01-01,C\n1,8,3,2024-01-01,D\n3,8,,2024-01-01,E\n",
    )
    data_directory = ingest_files(tmp_path, tmp_path / "in")
    ratings = read_frame(data_directory, "ratings").values.tolist()
    assert sorted(ratings) == [["1", "7", 2], ["1", "8", 3], ["2", "7", 4]]
    assert read_row_counts(data_directory, "ratings") == {
        "in": 7,
        "kept": 3,
        "not rated": 2,
        "in a review, where a ratings file stands": 1,
        "the reader rated the book again": 1,
    }


def test_stars_under_display_names_count_only_for_books_without_other_ratings(tmp_path):
    write_file(tmp_path / "in/ratings.csv", "user_id,book_id,rating\n1,7,2\n")
    write_file(
        tmp_path / "in/reviews.csv", "reviewer_name,book_id,rating,review\nAnn,7,2,A\nAnn,8,4,B\n"
    )
    ratings = read_frame(ingest_files(tmp_path, tmp_path / "in"), "ratings")
    assert sorted(ratings[["book_id", "rating"]].values.tolist()) == [["7", 2], ["8", 4]]


def test_refresh_parses_only_the_changed_file(tmp_path, monkeypatch):
    def record_and_stage(connection, group, target):
        parsed_paths.extend(file.path for file in group)
        return stage_files(connection, group, target)

    paths = [write_small_csv(tmp_path / f"{name}.csv", name) for name in "AB"]
    data_directory = ingest_files(tmp_path, *paths, id_namespaces="shared")
    parsed_paths = []
    monkeypatch.setattr(loader, "stage_files", record_and_stage)
    write_small_csv(paths[1], "C")
    rerun_ingest(data_directory)
    assert parsed_paths == paths[1:]
