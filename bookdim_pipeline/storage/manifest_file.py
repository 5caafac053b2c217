"""Reading of the manifest that `incremental.run_manifest` writes for each published run."""

from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.json_cache import read_json_cache

MANIFEST_NAME = "finished"


def read_skip_reasons(data_directory: DataDirectory) -> dict[str, str | None]:
    """Return, by branch, why the last published run skipped it, or None if it ran."""
    manifest = read_json_cache(data_directory.get_json_cache_path(MANIFEST_NAME))
    return dict(manifest.get("skip_reasons", {}))
