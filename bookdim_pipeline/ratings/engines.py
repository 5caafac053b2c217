"""Dispatch to a factorization engine. Each is imported on first use, because both load slowly."""

import os
from pathlib import Path

import numpy as np

from bookdim_pipeline.core.cache_directories import get_temp_directory, is_writable
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ratings.data import FactorModel, Ratings


def fit_model(engine: str, ratings: Ratings, seed: int) -> FactorModel:
    """Fit `ratings` with "bayes" or "surprise", and raise BookdimError if the fit diverges."""
    if engine == "surprise":
        if not is_writable(Path.home()):  # Importing Surprise creates a directory there.
            os.environ.setdefault("SURPRISE_DATA_FOLDER", str(get_temp_directory()))
        from bookdim_pipeline.ratings.surprise_svd import fit_surprise

        model = fit_surprise(ratings, seed)
    else:
        from bookdim_pipeline.ratings.bayes import fit_bayes

        model = fit_bayes(ratings, seed)
    if not all(np.isfinite(array).all() for array in (model.mean, *model.readers, *model.books)):
        raise BookdimError(
            f"The {engine} engine diverged with seed={seed}: its parameters contain NaN or "
            "infinity. Check rating_scale, or select another --engine."
        )
    return model
