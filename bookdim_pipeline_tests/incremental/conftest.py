import pytest

from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline_tests.helpers import write_small_csv
from bookdim_pipeline_tests.incremental.small_run import run_in_new_directory


@pytest.fixture(scope="session")
def small_run(build_shared_directory, tiny_model):
    """A read-only run of both branches on `write_small_csv`, in two shards."""

    def run_pipeline(directory):
        inputs = [str(write_small_csv(directory / "a.csv", "A"))]
        options = {"model": tiny_model, "shards": 2, "device": "cpu", "precision": "exact"}
        run_in_new_directory(directory / "out", inputs=inputs, **options)

    return DataDirectory.from_path(build_shared_directory("small-run", run_pipeline) / "out")
