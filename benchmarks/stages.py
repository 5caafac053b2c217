"""Measures the stages before and after the encoder, in reviews per second.

The slowest stage limits the throughput of a run on a GPU.
"""

from functools import partial
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks.articles import load_json_lines
from benchmarks.measuring import MINI, measure_time, print_result
from bookdim_pipeline.core import spectrum
from bookdim_pipeline.core.config import DEFAULT_MODEL
from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.embedding.cpu import CpuEncoder
from bookdim_pipeline.embedding.model_files import find_model
from bookdim_pipeline.entropy import scores
from bookdim_pipeline.entropy.book_table import measure_books
from bookdim_pipeline.reviews import cleaning, language, selection
from bookdim_pipeline.reviews.masking_batches import add_embedded_texts
from bookdim_pipeline.settings.model import Settings

reviews = load_json_lines(MINI / "goodreads_reviews_dedup.json.gz").assign(
    spoiler=False, truncated=False, n_reviews=200
)
texts = pa.array(reviews["review_text"].tolist())
settings = Settings()
table = pa.Table.from_pandas(reviews)
filtered_reviews = selection.filter_reviews(table, settings, ["en"]).to_pandas()
book = reviews[reviews["book_id"] == reviews["book_id"].mode()[0]][:200]
book = add_embedded_texts(book.assign(detected_language="en"), {}, settings)
vectors = (
    CpuEncoder(find_model(DEFAULT_MODEL), 128, "int8")
    .encode(book["review_text"].tolist())
    .vectors.astype(float)
)
gram = spectrum.compute_gram_matrix(vectors)
draws = spectrum.sample_balanced_draws(200, 50, spectrum.DRAW_COUNT, np.random.default_rng(0))
STAGES = {
    "cleaning": (len(texts), lambda: cleaning.clean_texts(texts)),
    "language": (len(texts), lambda: language.detect_languages(texts)),
    "selection": (len(texts), lambda: selection.sample_reviews(filtered_reviews, settings)),
    "cleaning and language": (
        len(texts),
        lambda: selection.filter_reviews(table, settings, ["en"]),
    ),
    "all stages before embedding": (
        len(texts),
        lambda: selection.sample_reviews(
            selection.filter_reviews(table, settings, ["en"]).to_pandas(), settings
        ),
    ),
    "entropy": (
        200,
        lambda: spectrum.compute_draw_entropies(spectrum.compute_gram_matrix(vectors), draws),
    ),
    "interval": (200, lambda: scores.compute_influences(gram, draws[: scores.JACKKNIFE_DRAWS])),
    "names": (200, lambda: add_embedded_texts(book, {}, settings)),
    "all stages after embedding": (200, lambda: measure_books(book, vectors, settings)),
}
with threadpool_limits(1), patch("bookdim_pipeline.core.parallel.cpu_count", lambda: 1):
    for name, (review_count, stage) in STAGES.items():
        print_result(f"one core: {name}", f"{review_count / measure_time(stage, 5)[1]:,.0f}")

tasks = [(table.take(rows), settings, ["en"]) for rows in np.array_split(range(len(table)), 4)] * 20
_, seconds = measure_time(
    lambda: list(map_parallel(selection.filter_reviews, tasks, 20 * len(table)))
)
print_result("all cores: cleaning and language", f"{20 * len(table) / seconds:,.0f}")
rows = np.tile(np.arange(200), 1000)
replicated_reviews = book.iloc[rows].assign(book_id=np.arange(1000).astype(str).repeat(200))
_, seconds = measure_time(
    lambda: measure_books(replicated_reviews, vectors[rows].astype(np.float32), settings)
)
print_result("all cores: all stages after embedding", f"{len(replicated_reviews) / seconds:,.0f}")

PATHOLOGICAL_FRAGMENTS = [
    "<a ",
    "<a x=www.b ",
    "&#",
    "(view spoiler)[",
    "in exchange for an ",
    "received a free ",
    " ",
    "...more ",
    "price. ",
    "pages A.",
]
for size in (100_000, 1_000_000):
    max_seconds = max(
        measure_time(
            partial(cleaning.clean_texts, pa.array([fragment * (size // len(fragment))])), 3
        )[1]
        for fragment in PATHOLOGICAL_FRAGMENTS
    )
    print_result(
        f"cleaning the slowest of {len(PATHOLOGICAL_FRAGMENTS)} pathological texts of {size:,} characters",
        f"{max_seconds * 1000:.0f} ms",
    )
