import json

import numpy as np
import pyarrow as pa
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.gems.config import GemConfig
from bookdim_pipeline.gems.diversity import diversify_order
from bookdim_pipeline.gems.ranking import rank_gems, rerank_gems
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.storage.arrays import to_table
from bookdim_pipeline.storage.table_writer import write_table
from bookdim_pipeline_tests.cli.runner import invoke_cli
from bookdim_pipeline_tests.helpers import copy_data_directory, read_frame, write_csv


def build_model_rows(is_coherent):
    """Return the model's columns for books with mutually orthogonal embeddings."""
    return to_table({"reading": np.eye(len(is_coherent)), "has_coherent_audience": is_coherent})


def compute_gem_ids(books, neighbours, incoherent_ids=()):
    tables = map(pa.Table.from_pandas, (books, neighbours))
    model_rows = build_model_rows(~neighbours["book_id"].isin(incoherent_ids).to_numpy())
    return [*rank_gems(*tables, model_rows, GemConfig()).rows["book_id"]]


def test_gems_have_unique_authors_and_keep_their_ranks_under_filters(completed_run):
    gems = api.top_gems(completed_run.root, 1000)
    assert gems["author"].is_unique
    assert [*gems["book_id"]] == [*read_frame(completed_run, "hidden_gems")["book_id"]]
    assert api.top_gems(completed_run.root, by="appeal_low")["appeal_low"].is_monotonic_decreasing
    gems_by_appeal = api.top_gems(completed_run.root, 1000, by="appeal")
    assert gems_by_appeal.sort_values("rank", ignore_index=True).equals(gems)
    genre = gems["genre"].dropna().iloc[0]
    filtered_gems = api.top_gems(completed_run.root, 1000, without_genre=genre.upper())
    included_ranks = api.top_gems(completed_run.root, 1000, genre=genre)["rank"]
    assert {*gems.loc[gems["genre"] == genre, "rank"]} <= {*included_ranks}
    assert [*filtered_gems["rank"]] == [*gems.loc[~gems["rank"].isin(included_ranks), "rank"]]
    top_per_genre = api.top_gems(completed_run.root, per_genre=1).dropna(subset="genre")
    assert [*top_per_genre["genre"]] == sorted({*gems["genre"].dropna()})
    assert (top_per_genre["genre_rank"] == 1).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "fame"}, "appeal_low, appeal.*got 'fame'"),
        ({"genre": "cookery"}, r"'cookery'. Valid values: \w+"),
    ],
)
def test_invalid_option_error_lists_the_valid_values(completed_run, options, message):
    with pytest.raises(api.BookdimError, match=message):
        api.top_gems(completed_run.root, **options)


def test_books_option_ranks_the_given_titles_among_all_books(completed_run, tmp_path):
    books = read_frame(completed_run, "book_appeal").sort_values("appeal_low", ascending=False)
    requested_books = books.iloc[[0, -1]]
    rows = [
        ["Title", "Author"],
        *requested_books[["title", "author"]].to_numpy(),
        ["Unheard Of", "Nobody"],
    ]
    path = write_csv(tmp_path / "list.csv", rows)
    process = invoke_cli(
        "top", "gems", "--books", path, "--format", "json", "--out", completed_run.root
    )
    assert [row["rank"] for row in json.loads(process.stdout)] == [1, len(books)]
    assert "Unheard Of" in process.stderr
    matches = api.find_books([*requested_books["title"]], completed_run.root)
    assert [*matches["book_id"]] == [*requested_books["book_id"]]
    assert [*matches["appeal_rank"]] == [1, len(books)]


def test_six_books_are_too_few_to_rank_gems(completed_run):
    tables = (
        completed_run.get_table(name).read()[:6] for name in ("book_appeal", "book_neighbours")
    )
    model_rows = build_model_rows(np.ones(6, bool))
    assert "too few" in rank_gems(*tables, model_rows, GemConfig()).attributes.empty_reason


@pytest.mark.parametrize(
    ("title", "genre", "is_gem"),
    [
        ("Apollo 13", "history", True),
        ("Berserk 14", "comics, graphic", False),
        ("ブルー 8 [Blue 8]", "fiction", False),
        ("The Big Hit - Piano Arrangement", "music", False),
        ("Study Guide: A Small Book", "history", False),
    ],
)
def test_later_volumes_tie_ins_and_guides_are_not_gems(completed_run, title, genre, is_gem):
    books = read_frame(completed_run, "book_appeal")
    top_gem_id = read_frame(completed_run, "hidden_gems")["book_id"][0]
    books.loc[books["times_rated"].idxmax(), "title"] = "The Big Hit"
    books.loc[books["book_id"] == top_gem_id, ["title", "genre"]] = [title, genre]
    gem_ids = compute_gem_ids(books, read_frame(completed_run, "book_neighbours"))
    assert (top_gem_id in gem_ids) == is_gem


def test_book_whose_raters_rate_nothing_else_is_not_a_gem(completed_run):
    neighbours = read_frame(completed_run, "book_neighbours")
    top_gem_id = read_frame(completed_run, "hidden_gems")["book_id"][0]
    neighbours.loc[neighbours["book_id"] == top_gem_id, "n_regulars"] = 1
    assert top_gem_id not in compute_gem_ids(read_frame(completed_run, "book_appeal"), neighbours)


def test_gem_without_a_coherent_audience_follows_the_other_gems(completed_run):
    frames = [read_frame(completed_run, name) for name in ("book_appeal", "book_neighbours")]
    first_id, *other_ids = compute_gem_ids(*frames)
    assert compute_gem_ids(*frames, incoherent_ids=[first_id]) == [*other_ids, first_id]


def test_gem_without_a_coherent_audience_is_deferred_to_rank_201():
    order = rerank_gems(np.eye(300), np.arange(300) > 0)
    assert [*order] == [*range(1, 201), 0, *range(201, 300)]


def test_coherence_is_ignored_where_few_gems_have_it():
    assert [*rerank_gems(np.eye(30), np.arange(30) > 25)] == [*range(30)]


def test_books_with_identical_vectors_are_ranked_twenty_apart():
    vectors = np.eye(60)[[0, 0, 0, *range(1, 57)]]
    order = diversify_order(vectors).tolist()
    assert sorted(order) == [*range(59)] and [*map(order.index, (0, 1, 2, 3))] == [0, 20, 40, 1]


def test_per_genre_warns_if_no_gem_has_a_genre(completed_run, tmp_path):
    data_directory = copy_data_directory(completed_run, tmp_path / "out")
    gems = data_directory.get_table("hidden_gems")
    rows = gems.read_frame().assign(genre=None)
    write_table(gems.path, SCHEMAS["hidden_gems"], rows, gems.metadata)
    for run, has_warning in ((data_directory, True), (completed_run, False)):
        process = invoke_cli("top", "gems", "--per-genre", "2", "--out", run.root)
        assert ("have no genre" in process.stderr) == has_warning
