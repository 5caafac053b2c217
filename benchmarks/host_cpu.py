"""The cost outside the encoder: python -m benchmarks.host_cpu DATA [COUNT]

It times `run --only entropy` and a backfill of one shard of 16, on COUNT generated reviews of real
sentences (30,000 by default; a tenth of the UCSD Book Graph is 1573997). The encoder is a stand-in.
With BASELINE_CHECKOUT set, that checkout runs too, and the ratios are printed.
"""

import sys

from benchmarks.generated_reviews import write_reviews
from benchmarks.measuring import SCRATCH, print_result
from benchmarks.stand_in_runs import (
    CHECKOUTS,
    STAND_IN_OPTIONS,
    format_cost,
    print_step_costs,
    run_with_stand_in,
)

REVIEW_COUNT = int(sys.argv[2]) if sys.argv[2:] else 30_000
OPTIONS = (*STAND_IN_OPTIONS, "--only", "entropy", "--genres", "all")

write_reviews(SCRATCH / "reviews.jsonl", REVIEW_COUNT)
costs = {}
for checkout in CHECKOUTS:
    output_options = ("--out", SCRATCH / checkout)
    costs[checkout] = {
        f"run of {REVIEW_COUNT:,} reviews": run_with_stand_in(
            "run", SCRATCH / "reviews.jsonl", *OPTIONS, *output_options, checkout=checkout
        ),
        # The vectors change, as a real encoder's rounding does, so later tables are rebuilt too.
        "backfill of one shard": run_with_stand_in(
            "backfill", 0, *output_options, checkout=checkout, STAND_IN_OFFSET="1.001"
        ),
    }
    for name, cost in costs[checkout].items():
        print_result(f"{checkout}: {name}", format_cost(cost))
        print_step_costs(cost)
for name, baseline_cost in costs.get("baseline", {}).items():
    cost = costs["current"][name]
    print_result(
        f"baseline / current: {name}",
        f"{baseline_cost.cpu_seconds / cost.cpu_seconds:.1f}x in CPU time, "
        f"{baseline_cost.seconds / cost.seconds:.1f}x in wall time",
    )
