from typing import Literal

from bookdim_pipeline.core.config import Config, SeedConfig, define_setting
from bookdim_pipeline.ratings.config import LIKE_STARS


class AppealConfig(SeedConfig):
    """Settings for the like threshold and the appeal estimator."""

    like_stars: float = define_setting(
        LIKE_STARS, "The minimum rating that counts as a like.", gt=0.5, le=5
    )
    like_percentile: float = define_setting(
        0.0, "If not 0, the like threshold is this percentile of all ratings.", ge=0, lt=100
    )
    appeal_method: Literal["calibrated", "normal"] = define_setting(
        "calibrated", "normal is the article's tail area of predicted ratings."
    )


class GemConfig(Config):
    """Settings that determine which books are eligible as gems."""

    little_read_percentile: float = define_setting(
        50.0, "A gem's rating count is at or under this percentile.", gt=0, le=100
    )
    series_gems: bool = define_setting(False, "Let box sets, guides and later volumes be gems.")
    famous_gems: bool = define_setting(
        False, "Let a famous author's little-read book, or a tie-in, be a gem."
    )
