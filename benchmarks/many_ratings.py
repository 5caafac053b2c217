"""Fit time, peak memory and RMSE of the bayes engine on 100 million synthetic ratings."""

import resource

import numpy as np

from benchmarks.measuring import measure_time, print_result
from bookdim_pipeline.ratings.data import Ratings
from bookdim_pipeline.ratings.engines import fit_model

RATING_COUNT = 100_000_000
READER_COUNT = 876_145
BOOK_COUNT = 1_000_000
CHUNK_SIZE = 1_000_000
rng = np.random.default_rng(0)
reader_factors = rng.normal(0, 0.5, (READER_COUNT, 4))
book_factors = rng.normal(0, 0.5, (BOOK_COUNT, 4))
book_means = rng.normal(3.8, 0.3, BOOK_COUNT)


def generate_chunk():
    """Return (readers, books, stars), with power-law reader activity and book popularity."""
    reader_indices = (rng.random(CHUNK_SIZE) ** 2 * READER_COUNT).astype(np.int32)
    book_indices = (rng.random(CHUNK_SIZE) ** 4 * BOOK_COUNT).astype(np.int32)
    interaction = np.einsum("nk,nk->n", reader_factors[reader_indices], book_factors[book_indices])
    stars = book_means[book_indices] + interaction + rng.normal(0, 0.7, CHUNK_SIZE)
    return reader_indices, book_indices, np.rint(stars).clip(1, 5).astype(np.float32)


columns = [np.empty(RATING_COUNT, dtype) for dtype in (np.int32, np.int32, np.float32)]
for start in range(0, RATING_COUNT, CHUNK_SIZE):
    for column, values in zip(columns, generate_chunk(), strict=True):
        column[start : start + CHUNK_SIZE] = values
authors = np.arange(BOOK_COUNT, dtype=np.int32) // 3
side_features = np.zeros((BOOK_COUNT, 12), np.float32)
ratings = Ratings(*columns, READER_COUNT, authors, side_features, side_features[:, 0])
model, seconds = measure_time(lambda: fit_model("bayes", ratings, 0))
readers, books, stars = generate_chunk()
peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
print_result("fit", f"{seconds / 60:.1f} min, {peak_gb:.2f} GB")
rmse = np.std(model.predict(readers, books) - stars)
print_result("test RMSE: the model; the global mean", f"{rmse:.3f}; {stars.std():.3f}")
