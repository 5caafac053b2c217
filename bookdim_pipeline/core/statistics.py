"""Statistics that several packages share."""

from typing import Any

import numpy as np
import pandas as pd

from bookdim_pipeline.core.significance import Z_95

MIN_BOOKS = 5


def compute_spearman(
    first_values: "pd.Series[float]", second_values: "pd.Series[float]"
) -> dict[str, Any]:
    """Return Spearman's correlation with its 95% interval, or None values if it is undefined.

    The interval uses Fisher's z and the standard error of Bonett and Wright (2000).
    """
    ranks = pd.DataFrame({"a": first_values, "b": second_values}, dtype=float).dropna().rank()
    if len(ranks) < MIN_BOOKS or (ranks.nunique() < 2).any():
        return {"spearman": None, "low": None, "high": None, "n_books": len(ranks)}
    rho = float(ranks["a"].corr(ranks["b"]))
    margin = Z_95 * np.sqrt((1 + rho**2 / 2) / (len(ranks) - 3))
    low, high = np.tanh(np.arctanh(np.clip(rho, -1 + 1e-12, 1 - 1e-12)) + [-margin, margin])
    return {"spearman": rho, "low": float(low), "high": float(high), "n_books": len(ranks)}
