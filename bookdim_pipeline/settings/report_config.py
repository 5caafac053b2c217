from bookdim_pipeline.core.config import Config, define_setting


class ReportConfig(Config):
    """The settings of the report's content."""

    quotes: bool = define_setting(True, "Put quotes from reviews in the report.")
