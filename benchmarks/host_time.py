"""Measures the host's work for a GPU: tokenizing, and review_embeddings with sleeping encoders."""

import time

import numpy as np
import pyarrow as pa

from benchmarks.articles import load_json_lines
from benchmarks.measuring import MINI, SCRATCH, measure_time, print_result
from bookdim_pipeline.core.config import DEFAULT_MODEL
from bookdim_pipeline.embedding import encoder_selection
from bookdim_pipeline.embedding.model_files import find_model
from bookdim_pipeline.embedding.protocol import Encoded
from bookdim_pipeline.embedding.tokenization import Packer
from bookdim_pipeline.embedding.vector_cache import VectorCache, hash_texts
from bookdim_pipeline.embedding.wordpiece import WordPiecePacker
from bookdim_pipeline.reviews.shard_embedding import TEXT_COLUMN, embed_shards
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.schemas.metadata import TableMetadata
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.storage.table_writer import write_table
from bookdim_pipeline.storage.tables import Table, get_shard_path

SHARDS = range(8)
ROWS_PER_SHARD = 65_000
GPU_RATE = 41_000  # reviews per second
SPEC = encoder_selection.EncoderSpec("stub", "", 128, False, "stub", "cpu")
real_reviews = load_json_lines(MINI / "goodreads_reviews_dedup.json.gz").query(
    "review_text.str.len() >= 100"
)
real_texts = real_reviews["review_text"].tolist()
reviews = Table("selected_reviews", SCRATCH / "reviews")
schema = SCHEMAS["selected_reviews"]


def build_texts(shard):
    return [f"{shard} {row} {real_texts[row % len(real_texts)]}" for row in range(ROWS_PER_SHARD)]


class SleepingEncoder:
    """Sleeps for 1 / `rate` seconds per text. Its vectors are numbered, to verify their order."""

    def __init__(self, rate):
        self.rate = rate
        self.text_count = 0
        self.vectors = np.ones((ROWS_PER_SHARD * len(SHARDS), 384), np.float32)
        self.vectors[:, 0] = np.arange(len(self.vectors))

    def encode(self, texts):
        time.sleep(len(texts) / self.rate)
        start = self.text_count
        self.text_count += len(texts)
        return Encoded(self.vectors[start : self.text_count], np.zeros(len(texts), bool))


def write_embeddings(table):
    for output in embed_shards(reviews, SPEC, VectorCache(table.path / "cache"), SHARDS, []):
        write_table(table.get_file(output.shard), SCHEMAS[table.name], output.rows, TableMetadata())


packed_results = []
for packer_class in (Packer, WordPiecePacker):
    packer = packer_class(find_model(DEFAULT_MODEL), 128)
    packer.pack(real_texts[:10])  # warm-up
    start_time = time.process_time()
    packed_results.append(packer.pack(real_texts))
    rate = len(real_texts) / (time.process_time() - start_time)
    print_result(f"tokenizing with {packer_class.__name__}", f"{rate:,.0f} reviews a CPU second")
assert all(map(np.array_equal, *packed_results))

for shard in SHARDS:
    columns = {column.name: pa.nulls(ROWS_PER_SHARD, column.type) for column in schema.arrow}
    columns["book_id"] = (np.arange(ROWS_PER_SHARD) // 200).astype(str)
    columns[TEXT_COLUMN] = build_texts(shard)
    write_table(get_shard_path(reviews.path, shard), schema, pa.table(columns), TableMetadata())

for name, rate in (("takes no time", np.inf), (f"embeds {GPU_RATE:,} a second", GPU_RATE)):
    encoder = SleepingEncoder(rate)
    embeddings = Table("review_embeddings", SCRATCH / name)
    encoder_selection.load_encoder = lambda spec, device, encoder=encoder: encoder
    start_time = time.process_time()
    _, seconds = measure_time(lambda table=embeddings: write_embeddings(table))
    cpu_seconds = time.process_time() - start_time
    last_shard = embeddings.read_shard(SHARDS[-1])
    assert np.array_equal(last_shard["key"], hash_texts(build_texts(SHARDS[-1])))
    assert np.array_equal(to_array(last_shard["vector"]), encoder.vectors[-ROWS_PER_SHARD:])
    text_count = encoder.text_count
    print_result(
        f"overhead with an encoder that {name}",
        f"{(seconds / text_count - 1 / rate) * 1e6:.2f} microseconds a review, "
        f"from {cpu_seconds / text_count * 1e6:.1f} of CPU time; {text_count / seconds:,.0f} reviews a second",
    )
