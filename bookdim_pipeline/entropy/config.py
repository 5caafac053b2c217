from typing import Literal

from bookdim_pipeline.core.config import Config, SeedConfig, define_setting


class ScoringConfig(SeedConfig):
    """Settings for computing a book's scores from its embeddings."""

    draw_size: int = define_setting(
        50, "Reviews in one draw; entropy needs this many.", ge=5, le=200
    )


class RankingConfig(Config):
    """Settings for ranking books by entropy."""

    headline: Literal["entropy_adjusted", "entropy"] = define_setting(
        "entropy_adjusted", "The score that ranks books and gives their percentiles."
    )
