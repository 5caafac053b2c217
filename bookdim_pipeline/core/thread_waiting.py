"""How the idle threads of numerical libraries wait for work."""

import os

# Each entry makes one runtime sleep at once. The user's value of any listed variable disables it.
_PASSIVE_DEFAULTS = [
    ("OMP_WAIT_POLICY", "PASSIVE", ("GOMP_SPINCOUNT", "KMP_BLOCKTIME")),  # Numba, torch and MKL
    ("OPENBLAS_THREAD_TIMEOUT", "4", ("GOTO_THREAD_TIMEOUT",)),  # spins for 2**4 cycles, not 2**28
]


def use_passive_waiting() -> None:
    """Stop idle threads from spinning on cores that other programs need.

    The libraries read these variables when they load. Only bookdim's own processes call this, so
    importing the API leaves the host program's threads unchanged.
    """
    for variable, value, alternatives in _PASSIVE_DEFAULTS:
        if not any(name in os.environ for name in alternatives):
            os.environ.setdefault(variable, value)
