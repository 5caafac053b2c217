"""The `whole_process` benchmark restricted to VNNI instructions, in a fifth of its run time.

The article's script embeds every tenth review, and that part of its time is multiplied by ten.
"""

import json

import pandas as pd

from benchmarks.articles import compute_entropy, load_json_lines
from benchmarks.kinds import CPU_PROFILES
from benchmarks.measuring import MINI, SCRATCH, print_result, run_cli, run_process
from bookdim_pipeline.embedding.cpu import CpuEncoder
from bookdim_pipeline.embedding.model_files import find_model

SAMPLING_SCRIPT = """
import pathlib, sys, time
import numpy as np
from sentence_transformers import SentenceTransformer
from benchmarks.articles import run_article_script

class Sampling(SentenceTransformer):
    def encode(self, texts):
        started = time.perf_counter()
        vectors = super().encode(texts[::10])
        print((time.perf_counter() - started) * (len(texts) / len(vectors) - 1))
        return np.repeat(vectors, 10, axis=0)

run_article_script(pathlib.Path(sys.argv[1]), Sampling("all-MiniLM-L12-v2"))
"""
isa_limits = CPU_PROFILES["VNNI alone"]
options = ["--preset", "article", "--only", "entropy"]
run_cli("run", MINI, *options, "--out", SCRATCH / "first", **isa_limits)  # converts the model
bookdim_run = run_cli(
    "run", MINI, *options, "--genres", "all", "--out", SCRATCH / "out", **isa_limits
)
peer_run = run_process("-c", SAMPLING_SCRIPT, MINI, **isa_limits)
seconds = peer_run.seconds + json.loads(peer_run.output)
print_result("bookdim run", bookdim_run)
print_result("the article's script, from a tenth of its embedding", f"{seconds:.0f} s")

# OpenVINO fp32 supplies the reference scores: `encoder` checks that its vectors match the script's.
fp32_encoder = CpuEncoder(find_model("all-MiniLM-L12-v2"), 128, "fp32")
reviews = load_json_lines(MINI / "goodreads_reviews_dedup.json.gz").query(
    "review_text.str.len() >= 100"
)
scores = pd.read_parquet(SCRATCH / "out/tables/book_entropy.parquet").set_index("book_id")
draws = reviews[reviews["book_id"].isin(scores.index)].groupby("book_id").head(50)
vectors = fp32_encoder.encode(draws["review_text"].tolist()).vectors
reference_scores = {
    book: compute_entropy(vectors[rows]) for book, rows in draws.groupby("book_id").indices.items()
}
errors = (scores["entropy"] - pd.Series(reference_scores)).abs()
print_result(
    "ratio",
    f"{seconds / bookdim_run.seconds:.1f}x; {len(errors)} editions agree within {errors.max():.4f}",
)
assert (errors < 0.003).all()
