"""Compares encoding speed with sentence-transformers under each x86 instruction set limit.

The library's int8 backend conflicts with bookdim's dependencies. PEER_PYTHON names an
interpreter that has it.
"""

import json
import sys

import numpy as np

from benchmarks.articles import compute_entropy
from benchmarks.kinds import CPU_PROFILES, PEER_PYTHON
from benchmarks.measuring import get_peer_directory, load_benchmark_texts, print_result, run_process
from bookdim_pipeline.embedding.config import DEFAULT_ERROR
from bookdim_pipeline.embedding.cpu import CpuEncoder
from bookdim_pipeline.embedding.cpu_capabilities import has_int8_saturation
from bookdim_pipeline.embedding.model_files import find_model

LIBRARY_TEXT_COUNT = 150  # The library is slow. These texts still cover every book.
texts = load_benchmark_texts()
directory = get_peer_directory()
expected = CpuEncoder(find_model("all-MiniLM-L12-v2"), 128, "fp32").encode(texts).vectors


def run_encoder(name, text_count, environment):
    """Return the configuration, texts per second and vectors from benchmarks.encode_once."""
    python = PEER_PYTHON if name == "peer" else sys.executable
    arguments = ("-m", "benchmarks.encode_once", name, directory, text_count)
    process_cost = run_process(*arguments, python=python, **environment)
    return *json.loads(process_cost.output.splitlines()[-1]), np.load(directory / "vectors.npy")


def compute_rms_error(vectors):
    """Return the RMS entropy error over the books, whose reviews are interleaved in `texts`."""
    book_count = len(texts) // 50
    errors = [
        compute_entropy(vectors[book::book_count]) - compute_entropy(expected[book::book_count])
        for book in range(book_count)
    ]
    return np.sqrt(np.mean(np.square(errors)))


# The limits have no effect on a processor without VNNI.
profiles = {"as it is": {}} if has_int8_saturation() else CPU_PROFILES
for profile, environment in profiles.items():
    backend, bookdim_rate, vectors = run_encoder("bookdim", len(texts), environment)
    error = compute_rms_error(vectors)
    print_result(
        f"{profile}: bookdim, {backend}", f"{bookdim_rate:,.0f}/s; RMS entropy error {error:.4f}"
    )
    assert error <= DEFAULT_ERROR
    _, rate, vectors = run_encoder("library", LIBRARY_TEXT_COUNT, environment)
    assert np.allclose(vectors, expected[:LIBRARY_TEXT_COUNT], atol=1e-4)
    print_result(
        "  SentenceTransformer.encode", f"{rate:,.0f}/s; bookdim is {bookdim_rate / rate:.2f}x"
    )
    if PEER_PYTHON:
        configuration, rate, vectors = run_encoder("peer", len(texts), environment)
        print_result(
            f"  its OpenVINO int8 backend, {configuration}",
            f"{rate:,.0f}/s; bookdim is {bookdim_rate / rate:.2f}x; "
            f"RMS entropy error {compute_rms_error(vectors):.4f}",
        )
