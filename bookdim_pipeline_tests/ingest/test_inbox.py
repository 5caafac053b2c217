"""A newer dump in the inbox replaces the files of earlier dumps."""

import os
import shutil

import pytest

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline_tests.helpers import ingest_files, read_frame, rerun_ingest, write_file

UNRECOGNIZED_CSV = "ouvrage,avis_du_lecteur\n1,Bien\n"


def write_named_dump(dump, name):
    write_file(dump / "books.csv", f"book_id,title,author\n1,{name},Someone\n")
    write_file(dump / "opinions.csv", f"book_id,user_id,review_text\n1,u,On {name}\n")


def ingest_titles_and_reviews(data_directory):
    rerun_ingest(data_directory)
    return [
        *read_frame(data_directory, "books")["title"],
        *read_frame(data_directory, "raw_reviews")["review_text"],
    ]


@pytest.fixture
def data_directory(tmp_path):
    write_named_dump(tmp_path / "december", "December")
    data_directory = ingest_files(tmp_path, tmp_path / "december")
    for month in ("January", "February"):
        write_named_dump(data_directory.inbox / month.lower(), month)
        assert ingest_titles_and_reviews(data_directory) == [month, f"On {month}"]
    return data_directory


@pytest.mark.parametrize(
    "touch",
    [
        lambda dump: [path.chmod(0o664) for path in dump.iterdir()],
        lambda dump: [path.touch() for path in dump.iterdir()],
        lambda dump: dump.rename(dump.with_name("jan")),
    ],
    ids=["chmod", "touch", "rename"],
)
def test_metadata_change_does_not_restore_replaced_dump(data_directory, touch, tmp_path):
    touch(data_directory.inbox / "january")
    assert ingest_titles_and_reviews(data_directory) == ["February", "On February"]


def test_last_discovered_dump_is_read_regardless_of_mtime(data_directory, tmp_path):
    write_named_dump(tmp_path / "march", "March")
    for path in (tmp_path / "march").iterdir():
        os.utime(path, (1, 1))
    shutil.move(tmp_path / "march", data_directory.inbox)
    assert ingest_titles_and_reviews(data_directory) == ["March", "On March"]


@pytest.mark.parametrize("name", ["march/opinions.csv", "march/avis.csv", "avis.csv"])
@pytest.mark.parametrize("with_catalogue", [True, False])
def test_new_dump_with_unknown_columns_raises_error_naming_the_file(
    data_directory, name, with_catalogue
):
    unrecognized_file = write_file(data_directory.inbox / name, UNRECOGNIZED_CSV)
    if with_catalogue:
        write_file(
            unrecognized_file.with_name("books.csv"), "book_id,title,author\n1,March,Someone\n"
        )
    with pytest.raises(BookdimError, match=f"{name}: no known layout"):
        rerun_ingest(data_directory)
    write_named_dump(data_directory.inbox / "april", "April")
    assert ingest_titles_and_reviews(data_directory) == ["April", "On April"]


def test_unrecognized_table_in_complete_dump_is_ignored(data_directory):
    write_named_dump(data_directory.inbox / "march", "March")
    write_file(data_directory.inbox / "march" / "users.csv", "member_no,country\n1,Peru\n")
    assert ingest_titles_and_reviews(data_directory) == ["March", "On March"]


def test_unrecognized_file_named_reviews_raises_error(tmp_path):
    write_file(tmp_path / "in" / "stars.csv", "title,user_id,rating\nA,u,5\n")
    write_file(tmp_path / "in" / "reviews.csv", UNRECOGNIZED_CSV)
    with pytest.raises(BookdimError, match="reviews.csv: no known layout"):
        ingest_files(tmp_path, tmp_path / "in")
