import pytest

from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline_tests.content.catalogue import run_on_catalogue


@pytest.fixture(scope="session")
def content_run(build_shared_directory, tiny_model):
    """A completed run on the catalogue, read-only."""
    directory = build_shared_directory("content", lambda path: run_on_catalogue(path, tiny_model))
    return DataDirectory.from_path(directory / "out")
