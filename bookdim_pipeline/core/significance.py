"""The rules that decide whether a difference may be stated, and whether a check passes.

The terminal, the API, the report and the paper state only what these functions accept.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bookdim_pipeline.core.types import Floats

ALPHA = 0.05
MIN_PRINTED_P = 0.001
Z_95 = 1.96  # The half-width of a 95% normal interval, in standard errors.


class Decisions(NamedTuple):
    adjusted_p: Floats
    is_significant: NDArray[np.bool_]


def decide_claims(p_values: ArrayLike, control: Literal["fwer", "fdr"] = "fwer") -> Decisions:
    """Decide which differences of one family of tests may be stated, at level `ALPHA`.

    Args:
        p_values: A two-sided p-value for each test. NaN marks a test that was not run, which does
            not count towards the family and is never significant.
        control: "fwer" bounds the probability of any false claim, by Holm's (1979) method. "fdr"
            bounds the expected fraction of false claims, by Benjamini and Hochberg's (1995).
    """
    p = np.asarray(p_values, float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    ranks = np.arange(1, len(order) + 1)
    adjusted_p = np.full(len(p), np.nan)
    if control == "fwer":
        adjusted_p[order] = np.maximum.accumulate(p[order] * ranks[::-1])
    else:
        adjusted_p[order] = np.minimum.accumulate((p[order] * len(order) / ranks)[::-1])[::-1]
    return Decisions(adjusted_p.clip(max=1), adjusted_p < ALPHA)


def compute_critical_ratio(book_count: int, dof: float = math.inf) -> float:
    """Return the difference, in standard errors, beyond which two of `book_count` books differ.

    It is the first step of `decide_claims` over all pairs, so it accepts no pair that
    `decide_claims` rejects. `dof` is a lower bound on the degrees of freedom of any pair.
    """
    from scipy.special import stdtrit  # Deferred for start-up time.

    return float(-stdtrit(dof, ALPHA / 2 / max(math.comb(book_count, 2), 1)))


def decide_check(
    low: float, high: float, minimum: float = -math.inf, maximum: float = math.inf
) -> bool | None:
    """Compare the interval from `low` to `high` with the acceptable range, `minimum` to `maximum`.

    Returns:
        True if the interval is inside the range, False if it is wholly outside, and None if it
        contains a bound, so that the check is inconclusive.
    """
    if minimum < low and high < maximum:
        return True
    return False if high < minimum or low > maximum else None


def compute_wilson_interval(count: float, total: float) -> tuple[float, float]:
    """Return the 95% Wilson (1927) interval of the proportion `count` / `total`."""
    centre = count + Z_95**2 / 2
    margin = Z_95 * math.sqrt(count * (total - count) / total + Z_95**2 / 4)
    low = (centre - margin) / (total + Z_95**2) if count else 0.0
    high = (centre + margin) / (total + Z_95**2) if count < total else 1.0
    return low, high


def format_p_value(p_value: float) -> str:
    return f"p < {MIN_PRINTED_P}" if p_value < MIN_PRINTED_P else f"p = {p_value:.2g}"
