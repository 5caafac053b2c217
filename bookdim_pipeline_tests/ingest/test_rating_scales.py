"""Inference of rating scales, and the options suggested when the scale is ambiguous."""

import pytest

from bookdim_pipeline_tests.helpers import ingest_files, read_frame, write_csv
from bookdim_pipeline_tests.ingest.staging_helpers import (
    CASES_DIRECTORY,
    get_error_message,
    parse_suggested_options,
    stage_input,
)


def write_ratings(path, values):
    rows = [[f"Tale {n % 7}", f"{path.stem}{n}", value] for n, value in enumerate(values)]
    return write_csv(path, [["title", "user_id", "rating"], *rows])


def test_seven_point_scale_is_rejected_and_loads_with_the_suggested_option():
    path = CASES_DIRECTORY / "seven-point-scale"
    options = parse_suggested_options(get_error_message(path))
    assert options == {"rating_scale": "1-7"}
    stars = stage_input(path, **options).rows["stars"]
    assert (stars.count(), (stars == 5).sum()) == (240, 48)


def test_zeros_are_ratings_on_the_suggested_scale(tmp_path):
    path = CASES_DIRECTORY / "zero-is-a-rating"
    message = get_error_message(path)
    assert "If 0 means not rated" in message
    data_directory = ingest_files(tmp_path, path, **parse_suggested_options(message))
    ratings = read_frame(data_directory, "ratings").merge(read_frame(data_directory, "books"))
    assert len(ratings) == 180
    assert ratings.groupby("title")["rating"].mean().idxmin() == "The Amber Harbour"


@pytest.mark.parametrize(
    ("values", "alternative", "scale", "rating_count"),
    [
        ([*range(11)] * 5, 0, "0-10", 55),
        ([*range(11)] * 5, 1, "1-10", 50),
        ([*range(1, 7)] * 5, 0, "1-6", 30),
        ([*range(1, 10)] * 30, 0, "1-9", 270),
        ([4] * 90 + [9] * 10, 1, "1-10", 100),
        ([*range(8, 21)], 0, "1-20", 13),
        ([*range(5, 100, 5)], 0, "1-100", 19),
        ([0, 1] * 15, 0, "likes", 30),
    ],
)
def test_ambiguous_scale_is_rejected_and_the_suggested_option_loads_the_ratings(
    tmp_path, values, alternative, scale, rating_count
):
    path = write_ratings(tmp_path / "r.csv", values)
    options = parse_suggested_options(get_error_message(path), alternative)
    assert options == {"rating_scale": scale}
    assert stage_input(path, **options).counts.ratings == rating_count


@pytest.mark.parametrize(
    ("values", "scale", "rating_count", "advised_scales"),
    [
        ([*range(1, 11)] * 5, "1-10", 50, []),
        ([0] * 60 + [*range(1, 11)] * 4, "1-10", 40, []),
        ([*range(6)] * 10, "1-5", 50, ["0-5"]),
        ([*range(1, 5)] * 30, "1-5", 120, ["1-4"]),
    ],
)
def test_scale_is_inferred_and_assumptions_are_reported(
    tmp_path, values, scale, rating_count, advised_scales
):
    staged = stage_input(write_ratings(tmp_path / "r.csv", values))
    assert (staged.files[0].scale, staged.counts.ratings) == (scale, rating_count)
    assert [
        parse_suggested_options(text)["rating_scale"] for text in staged.warnings
    ] == advised_scales


def test_suggested_scale_does_not_apply_to_a_five_star_table_in_the_same_directory(tmp_path):
    write_ratings(tmp_path / "in/survey.csv", [*range(1, 8)] * 10)
    write_ratings(tmp_path / "in/shop.csv", [*range(1, 6)] * 10)
    staged = stage_input(
        tmp_path / "in", **parse_suggested_options(get_error_message(tmp_path / "in"))
    )
    assert sorted(file.scale for file in staged.files) == ["1-5", "1-7"]
