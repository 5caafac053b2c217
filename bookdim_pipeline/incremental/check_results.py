"""Data checks, with a cache of the shards that have passed them."""

from collections.abc import Sequence

from bookdim_pipeline.incremental.graph import Check
from bookdim_pipeline.incremental.staleness import StalenessResolver
from bookdim_pipeline.storage.checksums import get_file_version
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache
from bookdim_pipeline.storage.tables import Table


def run_check(
    state: StalenessResolver, check: Check, table: Table, shards: Sequence[int]
) -> str | None:
    """Return the error message of `check`, or None. A shard's file is checked until it passes.

    Args:
        state: The build state. The caller must hold the step lock.
        check: The check to run.
        table: The table to check.
        shards: The shards to check; empty if `table` is not sharded.
    """
    if not shards:
        return check.run_check(table, shards, state)
    cache_path = state.data_directory.get_json_cache_path(f"passed-{check.name}")
    passed_versions = read_json_cache(cache_path)
    versions = {str(shard): get_file_version(table.get_file(shard)) for shard in shards}
    new_shards = [int(key) for key in versions if passed_versions.get(key) != versions[key]]
    if not new_shards:
        return None
    error_message = check.run_check(table, new_shards, state)
    if error_message is None:
        write_json_cache(cache_path, passed_versions | versions)
    return error_message
