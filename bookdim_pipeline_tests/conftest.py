"""Fixtures that several test packages share."""

import os
import re
import shutil
from unittest import mock

# The tests run in parallel processes on small inputs. The libraries read these when imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("NUMBA_NUM_THREADS", "1")

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings

from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.synthetic import words
from bookdim_pipeline.synthetic.dump import Size, write_dump
from bookdim_pipeline_tests.helpers import copy_data_directory, run_cli

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
SMALL_DUMP_SIZE = Size(works=80, editions=100, readers=300, reviews=100, interactions=5000)


@pytest.fixture(scope="session")
def build_shared_directory(tmp_path_factory):
    """A function that fills a named directory once for all pytest-xdist workers, and returns it."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def build_directory_once(name, write_files):
        directory = root / f"shared-{name}"
        marker = root / f"shared-{name}.complete"
        with FileLock(root / f"shared-{name}.lock"):
            if not marker.exists():
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                write_files(directory)
                marker.touch()
        return directory

    return build_directory_once


def write_tiny_model(directory):
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import BertConfig, BertModel, BertTokenizerFast

    tokens = sorted(
        set(
            re.findall(
                r"[a-z]+|[.,']", str((words.TOPICS, words.PREDICATES, words.OPENERS)).lower()
            )
        )
    )
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *tokens]
    BertTokenizerFast(vocab={word: n for n, word in enumerate(vocabulary)}).save_pretrained(
        directory / "bert"
    )
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=128,
        max_position_embeddings=128,
    )
    BertModel(config).save_pretrained(directory / "bert")
    SentenceTransformer(str(directory / "bert")).save(
        str(directory / "tiny"), create_model_card=False
    )


@pytest.fixture(scope="session")
def tiny_model(build_shared_directory):
    """The path of a random two-layer BERT, which exercises the same code as the default model."""
    return str(build_shared_directory("model", write_tiny_model) / "tiny")


@pytest.fixture(scope="session")
def small_dump(build_shared_directory):
    return build_shared_directory("dump", lambda directory: write_dump(directory, SMALL_DUMP_SIZE))


@pytest.fixture(scope="session")
def completed_run(build_shared_directory, small_dump, tiny_model):
    """The output of `bookdim run`, read-only. A test that modifies it uses `data_directory`."""

    def run_pipeline(directory):
        options = ("--model", tiny_model, "--set", "shards=4", "--device", "cpu")
        process = run_cli("run", small_dump, "--out", directory, *options)
        assert process.returncode == 0, process.stderr

    return DataDirectory.from_path(build_shared_directory("run", run_pipeline))


@pytest.fixture
def data_directory(completed_run, tmp_path):
    return copy_data_directory(completed_run, tmp_path / "out")


@pytest.fixture
def restored_environment():
    """Restore `os.environ` after the test, because an in-process Dagster launch modifies it."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def dump(small_dump, tmp_path):
    return shutil.copytree(small_dump, tmp_path / "dump")


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not path:
        pytest.skip("needs Chromium on PATH, or CHROMIUM set to its path")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)
