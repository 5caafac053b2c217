"""Times one encoder in its own process: python -m benchmarks.encode_once NAME DIRECTORY COUNT

It embeds the first COUNT texts of DIRECTORY/texts.json into DIRECTORY/vectors.npy, and prints its
configuration and rate. Imports are deferred, because the peer's environment lacks bookdim.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

name = sys.argv[1]
directory = Path(sys.argv[2])
all_texts = json.loads((directory / "texts.json").read_text())
texts = all_texts[: int(sys.argv[3])]


def measure_rate(encode, batch):
    """Return the texts per second of `encode(batch)`, and its vectors."""
    start_time = time.perf_counter()
    vectors = encode(batch)
    return len(batch) / (time.perf_counter() - start_time), vectors


def load_bookdim():
    from bookdim_pipeline.embedding.encoder_selection import load_encoder, select_encoder
    from bookdim_pipeline.settings.model import Settings

    spec, _ = select_encoder(Settings(device="cpu"), all_texts[:: len(all_texts) // 50])
    encoder = load_encoder(spec, "cpu")
    return spec.backend, lambda batch: encoder.encode(batch).vectors


def load_library():
    from sentence_transformers import SentenceTransformer

    return "fp32", SentenceTransformer("all-MiniLM-L12-v2", device="cpu").encode


def load_peer():
    """Return the library's OpenVINO int8 backend at its fastest batch size."""
    from benchmarks.peer_backend import load_quantized_model

    model = load_quantized_model(directory)
    encoders = {size: partial(model.encode, batch_size=size) for size in (4, 8, 16, 32)}
    longest_texts = sorted(texts, key=len)[-32:]
    best_size = max(
        encoders,
        key=lambda size: max(measure_rate(encoders[size], longest_texts)[0] for _ in range(2)),
    )
    return f"batches of {best_size}", encoders[best_size]


loaders = {"bookdim": load_bookdim, "library": load_library, "peer": load_peer}
configuration, encode = loaders[name]()
# Warm up: OpenVINO compiles a kernel for each new shape, a cost that a long run amortizes.
encode(texts[:8] if name == "library" else texts)
rate, vectors = measure_rate(encode, texts)
np.save(directory / "vectors.npy", vectors)
print(json.dumps([configuration, rate]))
