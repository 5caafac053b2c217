"""Validates and times every GPU backend: python -m benchmarks.gpu [DATA]

With DATA it embeds the reviews of goodreads-mini; without, synthetic ones. The last lines time the
asset review_embeddings, which also reads, hashes, caches and writes. --dry-run runs 50 texts on
the CPU, to test this script; its rates are not representative.
"""

import argparse
import csv
import gzip
import json
import random
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from bookdim_pipeline.core.config import DEFAULT_MODEL
from bookdim_pipeline.core.spectrum import entropy
from bookdim_pipeline.defs.local_runner import INGEST_STEPS, run_locally
from bookdim_pipeline.embedding import backends
from bookdim_pipeline.embedding.config import DEFAULT_ERROR
from bookdim_pipeline.embedding.model_files import find_model
from bookdim_pipeline.embedding.tokenization import load_calibration_texts
from bookdim_pipeline.embedding.vector_cache import hash_texts
from bookdim_pipeline.settings.file import save_options
from bookdim_pipeline.settings.model import PRESETS
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.storage.data_directory import DataDirectory

DRAW_SIZE = 50


def load_texts(data_path, text_count):
    """Return `text_count` texts, numbered so that each is a cache miss."""
    if data_path:
        with gzip.open(data_path / "goodreads-mini/goodreads_reviews_dedup.json.gz", "rt") as lines:
            source_texts = [json.loads(line)["review_text"] for line in lines]
        source_texts = [text for text in source_texts if len(text) >= 100]
    else:
        lines = load_calibration_texts()
        rng = random.Random(0)
        source_texts = [" ".join(rng.sample(lines, rng.randint(2, 3))) for _ in range(text_count)]
    return [f"{index} {source_texts[index % len(source_texts)]}" for index in range(text_count)]


def compute_entropies(vectors):
    """Return the entropy of each complete draw of consecutive rows."""
    end_indices = range(DRAW_SIZE, len(vectors) + 1, DRAW_SIZE)
    return np.array([entropy(vectors[end - DRAW_SIZE : end]) for end in end_indices])


def measure_rate(encode, texts):
    """Return the result of `encode(texts)` and its texts per second, after a warm-up."""
    encode(texts[: len(texts) // 10])
    start_time = time.perf_counter()
    result = encode(texts)
    return result, len(texts) / (time.perf_counter() - start_time)


def measure_asset_rate(model, device, texts, shard_count):
    """Return the vectors of `texts` from review_embeddings, and that step's texts per second."""
    with tempfile.TemporaryDirectory() as temp_directory:
        path = Path(temp_directory) / "reviews.csv"
        with path.open("w", newline="", encoding="utf-8") as stream:
            rows = ((f"Book {index // DRAW_SIZE}", text) for index, text in enumerate(texts))
            csv.writer(stream).writerows([("title", "review_text"), *rows])
        data_directory = DataDirectory.from_path(Path(temp_directory) / "out")
        options = dict(
            inputs=[str(path)], genres=[], model=model, device=device, shards=shard_count
        )
        save_options(data_directory, PRESETS["article"] | options)
        run_locally(data_directory, (*INGEST_STEPS, "genre_books", "selected_reviews", "encoder"))
        start_time = time.perf_counter()
        state = run_locally(data_directory, ["review_embeddings"])
        seconds = time.perf_counter() - start_time
        table = state.get_table("review_embeddings").read()
    row_by_key = {key: row for row, key in enumerate(table["key"].to_pylist())}
    rows = [row_by_key[key] for key in hash_texts([text.strip() for text in texts]).tolist()]
    return to_array(table["vector"])[rows], len(table) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--texts", type=int, default=200_000)
    parser.add_argument("--dry-run", action="store_true")
    options = parser.parse_args()
    gpu = torch.accelerator.current_accelerator(check_available=True)
    if not (gpu or options.dry_run):
        raise SystemExit("torch finds no GPU. Pass --dry-run to test this script on the CPU.")
    device = gpu.type if gpu else "cpu"
    print(torch.cuda.get_device_name() if device == "cuda" else device, "torch", torch.__version__)
    texts = load_texts(options.data, options.texts if gpu else DRAW_SIZE)
    subset = texts[: max(DRAW_SIZE, len(texts) // 10)]  # for the library, which is slower
    model_files = find_model(options.model)

    library_model = SentenceTransformer(str(model_files.directory), device=device)
    encode = partial(library_model.encode, prompt=model_files.prompt, normalize_embeddings=True)
    expected, default_rate = measure_rate(encode, subset)
    library_model.half()
    tuned_rate = max(
        measure_rate(partial(encode, batch_size=size), subset)[1] for size in (128, 512, 1024)
    )
    print(
        f"SentenceTransformer.encode: {default_rate:,.0f}/s; "
        f"in fp16, at its best batch size: {tuned_rate:,.0f}/s"
    )

    def report_backend(name, vectors, rate):
        vectors = vectors[: len(subset)]
        error = np.sqrt(np.mean((compute_entropies(vectors) - compute_entropies(expected)) ** 2))
        cosine = np.sum(vectors * expected, axis=1).min()
        print(
            f"{name}: {rate:,.0f}/s, {rate / default_rate:.1f}x and {rate / tuned_rate:.2f}x; "
            f"minimum cosine {cosine:.5f}, RMS entropy error {error:.5f}"
        )
        assert error <= DEFAULT_ERROR and cosine > 0.98, f"{name} disagrees with the library"

    backend_names = (
        backends.list_fast_backends(model_files, device)
        if gpu
        else ["padded-fp16", "reference-fp16"]
    )
    for name in [*backend_names, backends.REFERENCE]:
        encoder = backends.build_backend(model_files, model_files.default_token_limit, name, device)
        is_reference = name.startswith("reference")
        encoded, rate = measure_rate(encoder.encode, subset if is_reference else texts)
        report_backend(name, encoded.vectors, rate)
    for shard_count in (4, 16):  # Writing the last shard cannot overlap with embedding.
        vectors, rate = measure_asset_rate(options.model, device, texts, shard_count)
        report_backend(f"review_embeddings, {shard_count} shards", vectors, rate)


if __name__ == "__main__":
    main()
