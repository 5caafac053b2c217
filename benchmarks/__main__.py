"""python -m benchmarks DATA [NAME...]

DATA holds goodreads-mini/, goodbooks-10k/, goodbooks-10k-content/, goodbooks-10k-similar.csv,
novels-2024/, shelves/ and article_entropy.csv.
Each benchmark runs in its own process, and a failed agreement check fails the command.
"""

import subprocess
import sys

DEFAULT_BENCHMARKS = [
    "encoder",
    "score_texts",
    "whole_process",
    "host_time",
    "host_cpu",
    "refresh",
    "two_runs",
    "budget",
    "reading",
    "ratings",
    "picks",
    "appeal",
    "content",
    "entropy",
    "claims",
    "concepts",
    "perturbations",
    "topic_stability",
    "stages",
    "selection",
    "commands",
    "title_matching",
    "book_languages",
    "run_comparison",
    "report",
]
OPTIONAL_BENCHMARKS = ["vnni_process", "many_ratings", "gem_memory", "scale"]

if len(sys.argv) < 2 or not set(sys.argv[2:]) <= {*DEFAULT_BENCHMARKS, *OPTIONAL_BENCHMARKS}:
    sys.exit(
        f"{__doc__}\nNames: {' '.join(DEFAULT_BENCHMARKS)}; and only when named: {' '.join(OPTIONAL_BENCHMARKS)}"
    )
failed_benchmarks = []
for name in sys.argv[2:] or DEFAULT_BENCHMARKS:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", sys.argv[1]]).returncode:
        failed_benchmarks.append(name)
sys.exit(f"Failed: {' '.join(failed_benchmarks)}" if failed_benchmarks else 0)
