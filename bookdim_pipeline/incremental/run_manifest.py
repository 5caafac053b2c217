"""The manifest of the last published run, which detects a no-op run without loading Dagster."""

from collections.abc import Mapping
from pathlib import Path

from bookdim_pipeline import __version__
from bookdim_pipeline.core.hashing import hash_file, hash_value
from bookdim_pipeline.incremental.graph import DUMP
from bookdim_pipeline.incremental.input_fingerprints import InputFingerprints
from bookdim_pipeline.incremental.integrity import is_report_valid, list_stored_files
from bookdim_pipeline.incremental.staleness import dump_config
from bookdim_pipeline.schemas.metadata import DumpAttributes, TableMetadata
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache
from bookdim_pipeline.storage.manifest_file import MANIFEST_NAME

# These modules are hashed because they hold each step's `code_version`.
ASSET_CODE_DIRECTORY = Path(__file__).parents[1] / "defs" / "assets"


def write_manifest(
    data_directory: DataDirectory,
    settings: Settings,
    skip_reasons: Mapping[str, str | None],
    is_complete: bool,
) -> None:
    """Record a published run. `is_complete` is false if a time budget left a table partial."""
    dump_attributes = data_directory.get_table(DUMP).read_attributes(DumpAttributes)
    manifest = {
        "asked": is_complete and _hash_request(settings, dump_attributes.content_and_path_hash),
        "tables": _hash_file_listing(data_directory),
        "skip_reasons": skip_reasons,
    }
    write_json_cache(data_directory.get_json_cache_path(MANIFEST_NAME), manifest)


def delete_manifest(data_directory: DataDirectory) -> None:
    data_directory.get_json_cache_path(MANIFEST_NAME).unlink(missing_ok=True)


def is_up_to_date(
    data_directory: DataDirectory, settings: Settings, inputs: InputFingerprints
) -> bool:
    """Return whether a run with these `settings` and `inputs` would build nothing."""
    manifest = read_json_cache(data_directory.get_json_cache_path(MANIFEST_NAME))
    return (
        manifest.get("asked") == _hash_request(settings, inputs.content_and_path_hash)
        and manifest["tables"] == _hash_file_listing(data_directory)
        and is_report_valid(data_directory)
        and not data_directory.unpublished.exists()
    )


def get_user_staging_directory(
    data_directory: DataDirectory, settings: Settings, dump: TableMetadata
) -> Path:
    """Return the directory that holds user assets until their input tables are published."""
    inputs_hash = dump.get_attributes(DumpAttributes).content_and_path_hash
    return data_directory.unpublished / f"own-{_hash_request(settings, inputs_hash)}"


def _hash_request(settings: Settings, inputs_hash: str) -> str:
    code_hashes = [hash_file(path) for path in sorted(ASSET_CODE_DIRECTORY.glob("*.py"))]
    return hash_value([__version__, code_hashes, dump_config(settings) | {"inputs": inputs_hash}])


def _hash_file_listing(data_directory: DataDirectory) -> str:
    """Hash the stored files' paths and sizes. `repair_corrupt_files` verifies their content."""
    listing = [
        (data_directory.to_stored_path(path), path.stat().st_size)
        for path in list_stored_files(data_directory)
        if not path.is_relative_to(data_directory.vectors)
    ]
    return hash_value(listing)
