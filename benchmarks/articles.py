"""The entropy article's method, unoptimized: python -m benchmarks.articles DUMP"""

import gzip
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd


def load_json_lines(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
        return pd.DataFrame([json.loads(line) for line in lines])


def compute_entropy(matrix):
    singular_values = np.linalg.svd(matrix)[1]
    probabilities = singular_values / singular_values.sum()
    return float(
        -(probabilities[probabilities > 0] * np.log(probabilities[probabilities > 0])).sum()
    )


def run_article_script(dump_directory, model=None):
    from sentence_transformers import SentenceTransformer

    reviews = load_json_lines(dump_directory / "goodreads_reviews_dedup.json.gz")
    books = load_json_lines(dump_directory / "goodreads_books.json.gz")
    reviews = reviews[reviews["review_text"].str.len() >= 100].merge(books[["book_id"]])
    model = model or SentenceTransformer("all-MiniLM-L12-v2")
    vectors = model.encode(reviews["review_text"].tolist())
    groups = reviews.groupby("book_id").indices.items()
    return {book: compute_entropy(vectors[rows[:50]]) for book, rows in groups if len(rows) >= 50}


if __name__ == "__main__":
    print(json.dumps(run_article_script(Path(sys.argv[1]))))
