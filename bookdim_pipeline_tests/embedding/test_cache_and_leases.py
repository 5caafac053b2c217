import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from bookdim_pipeline.core import progress
from bookdim_pipeline.embedding import encoder_selection, vector_cache
from bookdim_pipeline.embedding.gpus import lease_gpu
from bookdim_pipeline.embedding.protocol import Encoded
from bookdim_pipeline.reviews import shard_embedding
from bookdim_pipeline.reviews.shard_embedding import TEXT_COLUMN, embed_shards
from bookdim_pipeline.storage.tables import Table

SPEC = encoder_selection.EncoderSpec("model", "revision", 128, False, "stub", "cpu")


class RecordingEncoder:
    """Encodes the text "n" as [n, 1]. It raises KeyboardInterrupt after `fail_after` texts."""

    def __init__(self, fail_after=None):
        self.texts = []
        self.fail_after = fail_after

    def encode(self, texts):
        if len(self.texts) == self.fail_after:
            raise KeyboardInterrupt
        self.texts += texts
        vectors = np.array([[int(text), 1] for text in texts], np.float32)
        return Encoded(vectors, np.zeros(len(texts), bool))


@pytest.fixture
def cache(tmp_path):
    return vector_cache.VectorCache(tmp_path / "cache")


@pytest.fixture
def encoder(monkeypatch):
    """The encoder that `embed_shards` loads."""
    encoder = RecordingEncoder()
    monkeypatch.setattr(encoder_selection, "load_encoder", lambda spec, device: encoder)
    return encoder


def write_selected_reviews(directory, *numbers_by_shard):
    for shard, numbers in enumerate(numbers_by_shard):
        texts = pa.array(map(str, numbers), pa.string())
        rows = pa.table({"book_id": texts, TEXT_COLUMN: texts}, metadata={"bookdim": "{}"})
        pq.write_table(rows, directory / f"0{shard}.parquet", 100)
    return Table("selected_reviews", directory)


def test_each_text_is_embedded_once_across_an_interrupt(cache):
    texts = [str(number % 700) for number in range(900)]
    with pytest.raises(KeyboardInterrupt):
        cache.embed(texts, lambda: RecordingEncoder(fail_after=vector_cache.FIRST_CHUNK))
    (vectors, _), miss_count = cache.embed(texts, RecordingEncoder)
    assert miss_count == 700 - vector_cache.FIRST_CHUNK
    assert vectors[:, 0].tolist() == list(map(int, texts))
    assert cache.retain_keys(vector_cache.hash_texts(texts[:10])) == 690
    assert cache.embed(texts[:11], RecordingEncoder)[1] == 1


def test_cache_ignores_macos_metadata_files(cache):
    cache.embed(["1"], RecordingEncoder)
    (cache.directory / "._vectors.parquet").write_bytes(b"\x00\x05\x16\x07")
    assert cache.embed(["1", "2"], RecordingEncoder)[1] == 1


def test_lease_is_exclusive_and_released_when_its_process_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("BOOKDIM_LEASE_DIR", str(tmp_path))
    code = (
        "from bookdim_pipeline.embedding.gpus import lease_gpu\n"
        "with lease_gpu(['a', 'b']) as index: print(index, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as lease_holder:
        assert lease_holder.stdout.readline() == b"0\n"
        with lease_gpu(["a", "b"]) as first_index:
            assert first_index == 1
            lease_holder.kill()
            # The same GPUs in another order, as with a different CUDA_VISIBLE_DEVICES.
            with lease_gpu(["b", "a"]) as second_index:
                assert second_index == 1


def test_shards_stream_cached_and_new_vectors_in_order(tmp_path, monkeypatch, cache, encoder):
    numbers = [[n * 7 % 500 for n in range(650)], [], list(range(900, 400, -1))]
    cache.embed([str(n) for n in range(0, 900, 3)], lambda: encoder)
    monkeypatch.setattr(shard_embedding, "BLOCK_ROWS", 200)
    monkeypatch.setattr(vector_cache, "MAX_KEY_ARRAYS", 2)
    outputs = embed_shards(write_selected_reviews(tmp_path, *numbers), SPEC, cache, [0, 1, 2], [])
    for output, expected in zip(outputs, numbers, strict=True):
        batches = list(output.rows)
        assert all(len(batch) <= 100 for batch in batches)
        assert [v[0] for batch in batches for v in batch["vector"].to_pylist()] == expected
    assert sorted(map(int, encoder.texts)) == list(range(901))


def test_progress_total_is_the_exact_number_of_cache_misses(tmp_path, cache, encoder):
    cache.embed([str(n) for n in range(55, 390)], lambda: encoder)
    reviews = write_selected_reviews(tmp_path, range(60), range(60, 400))
    reports = []
    with progress.add_listener(SimpleNamespace(advance=lambda *report: reports.append(report))):
        list(embed_shards(reviews, SPEC, cache, [0, 1], []))
    assert [
        (completed_count, total, detail.split(",")[0])
        for _, completed_count, total, detail in reports
    ] == [
        (390, 400, "shard 00: 55 of 65 new reviews"),
        (400, 400, "shard 01: 65 of 65 new reviews"),
    ]


def test_encoder_error_is_raised_after_the_completed_shards(tmp_path, cache, encoder):
    encoder.fail_after = 10
    reviews = write_selected_reviews(tmp_path, range(10), range(10, 20))
    outputs = embed_shards(reviews, SPEC, cache, [0, 1], [])
    assert next(outputs).attributes.embedded_count == 10
    with pytest.raises(KeyboardInterrupt):
        next(outputs)
