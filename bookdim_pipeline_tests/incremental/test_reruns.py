"""A rerun rebuilds only stale tables, and no step reads a stale input."""

import shutil
from dataclasses import replace

import pytest

from bookdim_pipeline.core import parallel
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.defs.assets import GRAPH
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.embedding.encoder_table import load_encoder_spec, open_vector_cache
from bookdim_pipeline.incremental.cache_maintenance import prune_vectors
from bookdim_pipeline.incremental.execution import BuildOptions
from bookdim_pipeline.settings.file import load_last_options, load_settings, save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline_tests.helpers import (
    assert_same_results,
    count_newly_embedded_reviews,
    edit_reviews,
    get_table_file_ids,
    read_frame,
    rerun_and_get_rebuilt_tables,
    write_file,
    write_small_csv,
)
from bookdim_pipeline_tests.incremental.forked_cli import run_forked_cli

APPEAL_AND_DOWNSTREAM = {"book_appeal", "hidden_gems", "pick_links", "row_counts"}


def test_unchanged_rerun_rebuilds_nothing(data_directory):
    assert rerun_and_get_rebuilt_tables(data_directory) == set()


def test_processes_build_the_same_tables_as_threads(data_directory, monkeypatch):
    names = ("selected_reviews", "entropy_shards")
    old_tables = [data_directory.get_table(name).read() for name in names]
    monkeypatch.setattr(parallel, "MIN_REVIEWS_FOR_PROCESSES", 0)
    for name in names:
        shutil.rmtree(data_directory.get_table(name).path)
    assert rerun_and_get_rebuilt_tables(data_directory) == {*names}
    assert all(
        data_directory.get_table(name).read().equals(old_rows)
        for name, old_rows in zip(names, old_tables, strict=True)
    )


def test_changing_like_stars_rebuilds_only_appeal_and_downstream_tables(data_directory):
    old_mean_appeal = read_frame(data_directory, "book_appeal")["appeal"].mean()
    rebuilt_tables = rerun_and_get_rebuilt_tables(data_directory, like_stars=5)
    # similar_books is rebuilt only if the content of pick_links changes.
    assert rebuilt_tables - {"similar_books"} == APPEAL_AND_DOWNSTREAM
    assert read_frame(data_directory, "book_appeal")["appeal"].mean() < old_mean_appeal - 0.2


def test_new_code_version_with_the_same_result_rebuilds_only_its_step(data_directory, monkeypatch):
    edited_step = replace(GRAPH["book_appeal"], code_version="edited")
    monkeypatch.setitem(GRAPH._writers, "book_appeal", edited_step)
    assert rerun_and_get_rebuilt_tables(data_directory) == {"book_appeal"}


def test_moving_the_directory_or_copying_the_model_rebuilds_nothing(
    completed_run, tiny_model, tmp_path
):
    original_directory = DataDirectory.from_path(tmp_path / "first")
    write_small_csv(original_directory.inbox / "january" / "a.csv", "A")
    inner_input = write_file(
        original_directory.root / "more" / "b.csv", "book_id,user_id,rating\n1,new,5\n"
    )
    save_options(
        original_directory, load_last_options(completed_run) | {"inputs": [str(inner_input)]}
    )
    assert run_forked_cli("run", "--out", original_directory.root).returncode == 0
    moved_directory = DataDirectory.from_path(original_directory.root.rename(tmp_path / "moved"))
    model = shutil.copytree(tiny_model, tmp_path / "model", copy_function=shutil.copy)
    process = run_forked_cli("run", "--out", moved_directory.root, "--model", model)
    assert "Everything is up to date" in process.stderr and load_settings(
        moved_directory
    ).model == str(model)
    assert rerun_and_get_rebuilt_tables(moved_directory) == set()


def test_moving_an_input_rebuilds_only_the_file_listing(data_directory, dump):
    assert rerun_and_get_rebuilt_tables(data_directory, inputs=[str(dump)]) == {
        "dump_files",
        "rejected_rows",
    }


def test_removed_reviews_are_dropped_and_their_vectors_can_be_pruned(data_directory, dump):
    cache = open_vector_cache(
        data_directory, load_encoder_spec(data_directory.get_table("encoder"))
    )
    old_files = {*cache.list_files()}
    edit_reviews(dump, lambda reviews: reviews[60:])
    rerun_and_get_rebuilt_tables(data_directory, inputs=[str(dump)])
    assert {*cache.list_files()} == old_files  # nothing was embedded
    assert "1000" not in {*read_frame(data_directory, "book_entropy")["book_id"]}
    assert prune_vectors(data_directory) >= 60 and prune_vectors(data_directory) == 0


def test_results_are_independent_of_row_order_and_shard_count(data_directory, completed_run, dump):
    edit_reviews(dump, lambda reviews: reviews[::-1])
    rerun_and_get_rebuilt_tables(data_directory, inputs=[str(dump)], shards=30)
    assert (
        count_newly_embedded_reviews(data_directory) == 0
        and len(data_directory.get_table("entropy_shards").list_files()) == 30
    )
    assert_same_results(data_directory, completed_run)


@pytest.mark.parametrize(
    "change", [{"token_limit": 16}, {"precision": "exact"}, {"whole_reviews": True}]
)
def test_vectors_of_different_encoders_are_never_mixed(data_directory, change):
    old_file_ids = get_table_file_ids(data_directory)
    old_rows = read_frame(data_directory, "review_embeddings")
    save_options(data_directory, load_last_options(data_directory) | change)
    run_locally(data_directory, ["encoder"])
    run_locally(data_directory, ["review_embeddings"], BuildOptions(shards=[1]))
    assert get_table_file_ids(data_directory) == old_file_ids
    with pytest.raises(BookdimError, match="out of date"):
        run_locally(data_directory, ["entropy_shards"])
    run_locally(data_directory)
    assert count_newly_embedded_reviews(data_directory) == old_rows["key"].nunique()


@pytest.mark.parametrize(
    "corrupt", [lambda path: path.unlink(), lambda path: path.write_bytes(b"PAR1")]
)
def test_missing_or_corrupt_shard_blocks_downstream_until_rebuilt(
    data_directory, completed_run, corrupt
):
    corrupt(data_directory.get_table("entropy_shards").list_files()[2])
    with pytest.raises(BookdimError, match="shard 02 of entropy_shards"):
        run_locally(data_directory, ["book_entropy"])
    assert rerun_and_get_rebuilt_tables(data_directory) == {"entropy_shards"}
    assert_same_results(data_directory, completed_run)


def test_skipped_branch_drops_the_tables_of_the_previous_dump(data_directory, dump):
    (dump / "goodreads_reviews_dedup.json.gz").unlink()
    rerun_and_get_rebuilt_tables(data_directory, inputs=[str(dump)])
    assert not data_directory.get_table("book_entropy").path.exists() and len(
        read_frame(data_directory, "book_appeal")
    )
    assert "up to date" in run_forked_cli("run", "--out", data_directory.root).stderr


def test_selecting_a_branch_without_input_is_an_error(data_directory, dump):
    (dump / "goodreads_reviews_dedup.json.gz").unlink()
    rerun_and_get_rebuilt_tables(data_directory, inputs=[str(dump)])
    with pytest.raises(BookdimError, match="no review text"):
        rerun_and_get_rebuilt_tables(data_directory, only="entropy")


@pytest.mark.parametrize("count", [22, 60])
def test_single_book_with_constant_ratings_is_scored(data_directory, tmp_path, count):
    reviews = read_frame(data_directory, "raw_reviews").query("book_id == '1000'")[:count]
    reviews.assign(rating=5).to_csv(tmp_path / "one.csv")
    rerun_and_get_rebuilt_tables(data_directory, inputs=[str(tmp_path / "one.csv")])
    assert read_frame(data_directory, "book_entropy")["entropy"].notna().tolist() == [count > 50]
    assert len(read_frame(data_directory, "unscored_books")) == (count < 50)
    assert read_frame(data_directory, "book_appeal")["appeal"][0] > 0.9


def test_only_setting_keeps_the_other_branch_of_the_same_dump(data_directory):
    old_file_ids = get_table_file_ids(data_directory)["book_entropy"]
    assert rerun_and_get_rebuilt_tables(data_directory, only="gems") == set()
    assert (
        "book_appeal" in rerun_and_get_rebuilt_tables(data_directory, seed=1)
        and get_table_file_ids(data_directory)["book_entropy"] == old_file_ids
    )


def test_run_fails_when_both_branches_lack_data(tmp_path):
    data_directory = DataDirectory.from_path(tmp_path / "out")
    save_options(
        data_directory,
        {
            "inputs": [
                str(write_file(tmp_path / "r.csv", "title,user_id,rating,review\nA,1,5,Short\n"))
            ]
        },
    )
    with pytest.raises(BookdimError, match="no book has 15 reviews.*5 ratings or more"):
        run_locally(data_directory)
