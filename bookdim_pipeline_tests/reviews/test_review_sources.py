"""Each review's source, from the input files to selected_reviews."""

import pytest

from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline_tests.helpers import REVIEW, ingest_files, write_csv


def write_reviews(path, extra_header=(), extra_cells=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    label = f"{path.parent.name} {path.stem}"
    rows = [["Salt", f"{label} {n}. {REVIEW}", *extra_cells] for n in range(15)]
    return write_csv(path, [["title", "review", *extra_header], *rows])


def select_reviews(tmp_path, **options):
    data_directory = ingest_files(tmp_path, tmp_path / "in", languages=["all"], shards=1, **options)
    state = run_locally(data_directory, ["genre_books", "selected_reviews"])
    return state.get_table("selected_reviews").read()


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["a.csv"], {None}),
        (["shop.csv", "o'forum.csv"], {"shop.csv", "o'forum.csv"}),
        (["shop/a.csv", "shop/b.csv", "forum/a.csv"], {"shop", "forum"}),
    ],
)
def test_source_is_the_file_or_directory_if_there_are_several(tmp_path, paths, expected):
    for path in paths:
        write_reviews(tmp_path / "in" / path)
    assert set(select_reviews(tmp_path)["review_source"].to_pylist()) == expected


def test_source_column_has_priority_and_can_also_be_kept(tmp_path):
    write_reviews(tmp_path / "in" / "a.csv", ["Source"], ["Shop"])
    write_reviews(tmp_path / "in" / "b.csv", ["Source"], [""])
    reviews = select_reviews(tmp_path, keep_columns=["Source"])
    assert set(reviews["review_source"].to_pylist()) == {"shop", "b.csv"}
    assert set(reviews["Source"].to_pylist()) == {"Shop", None}
