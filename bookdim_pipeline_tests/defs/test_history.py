"""A run's events match the files in the data directory."""

from dataclasses import replace

import dagster as dg
import numpy as np
import pytest

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.definitions import build_refresh_job
from bookdim_pipeline.defs.assets import GRAPH
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.defs.partitions import build_refresh_tags
from bookdim_pipeline.entropy import tables as entropy_tables
from bookdim_pipeline.ingest.reviews_and_ratings import UNMATCHED_BOOK_REASON
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.settings.file import load_last_options, load_settings, save_options
from bookdim_pipeline.storage.table_writer import write_table
from bookdim_pipeline.storage.tables import Table, read_metadata
from bookdim_pipeline_tests.defs.ui_client import build_run_config
from bookdim_pipeline_tests.helpers import hash_output_files, read_frame

ALL_ASSETS = {*SCHEMAS, "report"}


@pytest.fixture
def instance(data_directory):
    with dg.DagsterInstance.from_config(str(data_directory.dagster_home)) as instance:
        yield instance


def run_refresh(data_directory, instance, tags=None, **overrides):
    return build_refresh_job(str(data_directory.root)).execute_in_process(
        build_run_config(**overrides),
        instance,
        tags=build_refresh_tags(4) | (tags or {}),
        raise_on_error=False,
    )


def get_materializations(result):
    """Return the run's last materialization of each asset."""
    return {
        event.asset_key.path[0]: event.step_materialization_data.materialization
        for event in result.get_asset_materialization_events()
    }


def get_rebuilt_assets(result):
    return {
        name
        for name, event in get_materializations(result).items()
        if "cached" in event.metadata and not event.metadata["cached"].value
    }


def get_data_versions(instance):
    events = instance.get_latest_materialization_events([*map(dg.AssetKey, ALL_ASSETS)])
    return {
        key.path[0]: event.asset_materialization.tags["dagster/data_version"]
        for key, event in events.items()
    }


def test_cached_assets_keep_their_data_version_and_overrides_are_saved(data_directory, instance):
    old_versions = get_data_versions(instance)
    result = run_refresh(data_directory, instance, like_stars=5.0)
    new_versions = get_data_versions(instance)
    expected = {"book_appeal", "hidden_gems", "pick_links", "row_counts", "report"}
    assert get_materializations(result).keys() == ALL_ASSETS
    # similar_books is rebuilt only if the content of pick_links changes, and keeps its own content.
    assert get_rebuilt_assets(result) - {"similar_books"} == expected
    changed_assets = {name for name in ALL_ASSETS if new_versions[name] != old_versions[name]}
    assert changed_assets | {"pick_links"} == expected
    assert load_settings(data_directory).like_stars == 5
    assert get_rebuilt_assets(run_refresh(data_directory, instance)) == set()
    assert get_data_versions(instance) == new_versions


def test_rejected_overrides_are_not_saved(data_directory, instance):
    hashes = hash_output_files(data_directory)
    settings = load_settings(data_directory)
    assert not run_refresh(data_directory, instance, genres=["cookery"]).success
    assert hash_output_files(data_directory) == hashes
    assert load_settings(data_directory) == settings


def test_metadata_is_recorded_per_partition_and_progress_is_logged(completed_run):
    with dg.DagsterInstance.from_config(str(completed_run.dagster_home)) as instance:
        records = instance.fetch_materializations(dg.AssetKey("review_embeddings"), 99).records[
            ::-1
        ]
        log = "\n".join(entry.user_message for entry in instance.all_logs(records[0].run_id))
    # Each shard is recorded when it is written, when the step ends, and when it is published.
    partitions = [record.partition_key for record in records]
    assert partitions[:4] == sorted(partitions[4:8]) == partitions[8:] == ["00", "01", "02", "03"]
    published_flags = [
        record.asset_materialization.metadata["published"].value for record in records
    ]
    assert published_flags == [False] * 8 + [True] * 4
    for record in records:
        shard = completed_run.get_table("review_embeddings").read_shard(int(record.partition_key))
        metadata = record.asset_materialization.metadata
        assert metadata["dagster/partition_row_count"].value == len(shard)
        assert metadata["newly embedded"].value == len(shard)
        assert metadata["preview"].records[0].data["book_id"] == shard["book_id"][0].as_py()
    backend = read_frame(completed_run, "encoder")["backend"][0]
    assert all(part in log for part in ("shard 02", f"a second on {backend}", "s left"))


def test_skipped_branch_has_no_materialization_or_check_result(data_directory, instance, dump):
    (dump / "goodreads_reviews_dedup.json.gz").unlink()
    save_options(data_directory, load_last_options(data_directory) | {"inputs": [str(dump)]})
    result = run_refresh(data_directory, instance)
    entropy_assets = {name for name in SCHEMAS if GRAPH[name].branch == "entropy"}
    assert result.success and "book_appeal" in get_rebuilt_assets(result)
    assert not any(
        instance.get_latest_materialization_event(dg.AssetKey(name)) for name in entropy_assets
    )
    assert not entropy_assets & {
        check.asset_key.path[0] for check in result.get_asset_check_evaluations()
    }


def test_failed_blocking_check_fails_the_run_and_publishes_nothing(
    data_directory, instance, monkeypatch
):
    hashes = hash_output_files(data_directory)
    rank_books = entropy_tables.rank_books
    monkeypatch.setattr(
        entropy_tables, "rank_books", lambda *arguments: rank_books(*arguments).assign(entropy=9.0)
    )
    result = run_refresh(data_directory, instance, draw_size=40)
    failed_checks = [
        check.check_name for check in result.get_asset_check_evaluations() if not check.passed
    ]
    assert not result.success and failed_checks == ["entropy_in_range"]
    save_options(data_directory, load_last_options(data_directory) | {"draw_size": 40})
    with pytest.raises(BookdimError, match="A check failed"):
        run_locally(data_directory)  # publishing repeats the blocking checks
    assert hash_output_files(data_directory) == hashes


CORRUPTIONS = {
    "row_counts": lambda rows: rows.assign(rows=rows["rows"] + (rows["reason"] == "in")),
    "review_embeddings": lambda rows: rows.assign(vector=rows["vector"] * np.float32(1.1)),
    "book_entropy": lambda rows: rows.assign(entropy=3.95),
    "model_evaluation": lambda rows: rows.assign(rmse=1.0),
}


@pytest.mark.parametrize(
    "step", [step for step in GRAPH if step.checks], ids=lambda step: step.name
)
def test_each_check_fails_on_a_corrupted_table(data_directory, step):
    state = run_locally(data_directory, [])
    (check,) = step.checks
    table = state.get_table(step.name)
    assert check.run_check(table, [0], state) is None
    path = table.list_files()[0]
    rows = CORRUPTIONS.get(step.name, lambda rows: rows)(Table("", path).read_frame())
    metadata = replace(read_metadata(path), counts={"kept": 1, UNMATCHED_BOOK_REASON: 1})
    write_table(path, SCHEMAS[step.name], rows, metadata)
    assert check.run_check(table, [0], state)


def test_backfill_run_records_cached_and_skipped_assets(data_directory, instance):
    """Dagster fails a backfill whose runs leave a selected asset without a materialization."""
    old_version = get_data_versions(instance)["book_entropy"]
    result = run_refresh(data_directory, instance, {"dagster/backfill": "id"}, only="gems")
    events = get_materializations(result)
    assert events.keys() == ALL_ASSETS
    assert events["ratings"].metadata["cached"].value
    assert "only gems" in events["review_embeddings"].metadata["skipped"].value
    assert get_data_versions(instance)["book_entropy"] == old_version  # it is still published
