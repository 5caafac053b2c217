"""Time until --budget has embedded one draw per book, against the first article's script in int8.

The dump has synthetic long-tailed review counts and goodreads-mini's text. It needs PEER_PYTHON.
"""

import gzip
import json
import time

import numpy as np
import pandas as pd

from benchmarks.articles import compute_entropy, load_json_lines
from benchmarks.kinds import PEER_PYTHON
from benchmarks.measuring import (
    MINI,
    SCRATCH,
    get_peer_directory,
    print_result,
    run_cli,
    run_process,
)
from bookdim_pipeline.embedding.vector_index import read_keys
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.synthetic.dump import FULL_UCSD, write_dump

REVIEWS_FILE = "goodreads_reviews_dedup.json.gz"
dump = SCRATCH / "dump"
data_directory = DataDirectory.from_path(SCRATCH / "out")
write_dump(dump, FULL_UCSD.scale(0.0015))
(dump / "goodreads_interactions.csv.gz").unlink()
reviews, real_texts = (
    load_json_lines(dump / REVIEWS_FILE),
    load_json_lines(MINI / REVIEWS_FILE)["review_text"].to_numpy(),
)
text_indices = np.random.default_rng(0).permutation(len(reviews)) % len(real_texts)
reviews["review_text"] = [f"{n}. {text}" for n, text in enumerate(real_texts[text_indices])]
reviews["user_id"] = reviews.index.astype(str)  # unique ids prevent deduplication
(dump / REVIEWS_FILE).write_bytes(
    gzip.compress(reviews.to_json(orient="records", lines=True).encode(), 1)
)

peer_arguments = ("-m", "benchmarks.peer_backend", get_peer_directory())
run_process(*peer_arguments, python=PEER_PYTHON)
peer_run = run_process(*peer_arguments, dump, python=PEER_PYTHON)
scores = pd.Series(json.loads(peer_run.output.splitlines()[-1]))
print_result(f"the script in int8: {len(reviews):,} reviews, {len(scores)} books scored", peer_run)

budget, start_time = f"{peer_run.seconds / 3:.0f}s", time.time()
options = ["--preset", "article", "--genres", "all", "--only", "entropy"]
bookdim_run = run_cli(
    "run",
    dump,
    *options,
    "--set",
    "max_reviews=200",
    "--budget",
    budget,
    "--out",
    data_directory.root,
)
draws = data_directory.get_table("review_embeddings").read_frame().groupby("book_id").head(50)
first_draw_scores = draws.groupby("book_id")["vector"].agg(
    lambda vectors: compute_entropy(np.stack(vectors))
)
print_result(
    f"bookdim run --budget {budget}, to its report",
    f"{bookdim_run}; {peer_run.seconds / bookdim_run.seconds:.1f}x; {len(first_draw_scores)} of {len(scores)} books scored",
)
errors = first_draw_scores - scores[first_draw_scores.index]
print_result("  their first draws, against the script's", f"rms {np.sqrt((errors**2).mean()):.4f}")
assert (errors.abs() < 0.015).all()  # dominated by the script's quantization error
if len(first_draw_scores) == len(scores):
    files = data_directory.vectors.glob("*/*.parquet")
    last_write_time = max(
        f.stat().st_mtime for f in files if np.isin(read_keys(f), draws["key"]).any()
    )
    seconds = last_write_time - start_time
    print_result(
        "  every first draw was on disk after",
        f"{seconds:.1f} s; {peer_run.seconds / seconds:.1f}x",
    )
