from typing import Literal

from bookdim_pipeline.core.config import SeedConfig, define_setting

LIKE_STARS = 4.0  # The minimum like in picks and the backtest, and the default of `like_stars`.


class RatingSampleConfig(SeedConfig):
    """Settings that select the ratings to model."""

    min_ratings: int = define_setting(5, "The minimum rating count of a modelled book.", ge=1)
    evaluation_ratings: int = define_setting(
        2_000_000, "Above this many ratings, evaluate on a sample of readers.", ge=1000
    )


class EngineConfig(RatingSampleConfig):
    """Settings for fitting the rating model."""

    engine: Literal["bayes", "surprise"] = define_setting("bayes", "The factorization engine.")


class EvaluationConfig(RatingSampleConfig):
    """Settings for cross-validating the engines."""

    folds: int = define_setting(3, "Folds of cross-validation.", ge=2, le=20)
