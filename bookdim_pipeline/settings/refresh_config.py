from bookdim_pipeline.core.config import Config, define_setting


class RefreshConfig(Config):
    """The settings that decide which results a refresh may keep."""

    reevaluation_fraction: float = define_setting(
        0.05,
        "Backtest and cross-validate again once this fraction of the ratings has changed.",
        ge=0,
        le=1,
    )
