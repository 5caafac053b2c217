"""Two runs of the demo at once, against one alone: python -m benchmarks.two_runs DATA [SIZE]

SIZE is the demo's --size, 0.1 by default. The runs use the real encoder and the first two cores.
With BASELINE_CHECKOUT set, that checkout runs too.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.measuring import SCRATCH, print_result, run_process
from benchmarks.stand_in_runs import CHECKOUTS, build_python_path, format_cost

SIZE = sys.argv[2] if sys.argv[2:] else "0.1"


def run_demo(checkout, name):
    arguments = ("demo", "--size", SIZE, "--out", SCRATCH / f"{checkout}-{name}")
    environment = {"PYTHONPATH": build_python_path(checkout)}
    return run_process("-P", "-m", "bookdim_pipeline", *arguments, **environment)


os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
for variable in [name for name in os.environ if name.startswith(("OMP_", "GOMP_", "OPENBLAS_"))]:
    del os.environ[variable]  # each checkout's own defaults are measured
for checkout in CHECKOUTS:
    run_demo(checkout, "warm-up")  # compiles the kernels and converts the model
    alone = run_demo(checkout, "alone")
    print_result(f"{checkout}: one run", format_cost(alone))
    with ThreadPoolExecutor(2) as executor:
        for cost in executor.map(partial(run_demo, checkout), ("first", "second")):
            ratio = cost.seconds / alone.seconds
            print_result("  one of two at once", f"{format_cost(cost)}; {ratio:.2f}x")
