"""`api.score_texts` against `SentenceTransformer.encode`: python -m benchmarks.score_texts DATA

Both get the same reviews of 12 books, with the model loaded before. score_texts also cleans, masks
and scores them, and its first call validates its backend on 50 of them.
"""

import pandas as pd
from sentence_transformers import SentenceTransformer

from benchmarks.measuring import load_benchmark_texts, measure_time, print_result
from bookdim_pipeline import api

BOOK_COUNT = 12
texts = load_benchmark_texts()
reviews = pd.DataFrame(
    {"book_id": [n % BOOK_COUNT for n in range(len(texts))], "review_text": texts}
)
model = SentenceTransformer("all-MiniLM-L12-v2", device="cpu")
model.encode(texts[:8])
api.score_texts(texts[:20], device="cpu")
for label, rows in (
    ("first call, 12 books", reviews),
    ("later call, 4 books", reviews.query("book_id < 4")),
    ("later call, 12 books", reviews),
):
    scores, seconds = measure_time(lambda rows=rows: api.score_texts(rows, device="cpu"))
    # Only as many reviews as score_texts kept, so that filtering is not counted as speed.
    kept_texts = rows["review_text"].tolist()[: int(scores["n_used"].sum())]
    _, library_seconds = measure_time(lambda texts=kept_texts: model.encode(texts))
    print_result(
        f"{label}, {len(kept_texts)} reviews",
        f"{seconds:.1f} s; the library {library_seconds:.1f} s; {library_seconds / seconds:.1f}x",
    )
