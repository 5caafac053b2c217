"""Generates reviews that each join random sentences of goodreads-mini."""

import re

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.articles import load_json_lines
from benchmarks.measuring import MINI


def write_reviews(path, review_count):
    """Write JSON lines whose books have a long-tailed popularity, and 10 reviews on average."""
    rng = np.random.default_rng(0)
    texts = load_json_lines(MINI / "goodreads_reviews_dedup.json.gz")["review_text"]
    sentences = [s for text in texts for s in re.split(r"(?<=[.!?])\s+", text) if s.isascii()]
    popularity = 1 / (np.arange(review_count // 10) + 58)
    book_indices = rng.choice(len(popularity), review_count, p=popularity / popularity.sum())
    offsets = np.append(0, rng.geometric(0.14, review_count).cumsum())
    sampled_sentences = pa.array(sentences).take(rng.integers(len(sentences), size=offsets[-1]))
    columns = {
        "title": np.char.add("Book ", book_indices.astype(str)),
        "user_id": np.arange(review_count),
        "rating": rng.integers(1, 6, review_count),
        "review_text": pc.binary_join(pa.ListArray.from_arrays(offsets, sampled_sentences), " "),
    }
    duckdb.from_arrow(pa.table(columns)).query("reviews", f"COPY reviews TO '{path}' (FORMAT json)")
