"""Compare end-to-end time and entropy with the first article's script and published scores."""

import json

import pandas as pd

from benchmarks.measuring import (
    DATA,
    MINI,
    SCRATCH,
    UNCONVERTED,
    print_result,
    run_cli,
    run_process,
)


def run_article_preset(name, *options, **environment):
    cost = run_cli(
        "run",
        MINI,
        "--preset",
        "article",
        "--only",
        "entropy",
        "--out",
        SCRATCH / name,
        *options,
        **environment,
    )
    return cost, pd.read_parquet(SCRATCH / name / "tables/book_entropy.parquet").set_index(
        "book_id"
    )["entropy"]


published_scores = pd.read_csv(DATA / "article_entropy.csv", dtype={"book_id": str}).set_index(
    "book_id"
)["entropy"]
for precision, tolerance in (("exact", 0.0001), ("fast", 0.003)):
    errors = (run_article_preset(precision, "--precision", precision)[1] - published_scores).abs()
    print_result(
        f"--precision {precision}, against article_entropy.csv",
        f"{len(errors)} books, within {errors.max():.6f}",
    )
    assert (errors < tolerance).all()

bookdim_run, scores = run_article_preset("all", "--genres", "all")
first_run, _ = run_article_preset("first", "--genres", "all", **UNCONVERTED)
peer_run = run_process("-m", "benchmarks.articles", MINI)
errors = (scores - pd.Series(json.loads(peer_run.output))).abs()
print_result("bookdim run", bookdim_run)
print_result(
    "  the first time with a model, which it converts",
    f"{first_run}; {peer_run.seconds / first_run.seconds:.1f}x",
)
print_result("the article's script", peer_run)
print_result(
    "ratio",
    f"{peer_run.seconds / bookdim_run.seconds:.1f}x; {len(errors)} editions agree within {errors.max():.4f}",
)
assert (errors < 0.003).all()
