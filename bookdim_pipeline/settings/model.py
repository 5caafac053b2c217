"""The merged settings of all steps: one typed model for the CLI, Dagster and the API."""

from collections.abc import Mapping
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import ValidationError, field_validator, model_validator

from bookdim_pipeline.content.config import ContentConfig
from bookdim_pipeline.core.budget import NO_BUDGET, parse_duration
from bookdim_pipeline.core.config import Config, define_setting
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.entropy.config import RankingConfig, ScoringConfig
from bookdim_pipeline.gems.config import AppealConfig, GemConfig
from bookdim_pipeline.ingest.config import ReadingConfig
from bookdim_pipeline.ratings.config import EngineConfig, EvaluationConfig
from bookdim_pipeline.reviews.config import EncoderConfig, GenreConfig, SelectionConfig
from bookdim_pipeline.settings.refresh_config import RefreshConfig
from bookdim_pipeline.settings.report_config import ReportConfig
from bookdim_pipeline.topics.config import TopicConfig

DEFAULT_SHARDS = 16


class RunConfig(Config):
    """What to run, and with how much memory and time. No step receives these settings."""

    inputs: list[str] = define_setting([], "Files and directories to read, in addition to inbox/.")
    only: Literal["both", "entropy", "gems"] = define_setting(
        "both", "Which branch of the pipeline to run."
    )
    memory_gb: float = define_setting(
        4.0, "Memory for joins and sorts before they spill to disk.", ge=0.5
    )
    budget: str = define_setting(
        NO_BUDGET, "A run's time limit, such as 30m. A later run does the rest."
    )
    overlap: Literal["auto", "always", "never"] = define_setting(
        "auto", "Select, embed, score and fit at once. auto needs one GPU and 24 GB of memory."
    )

    @field_validator("budget")
    @classmethod
    def _validate_budget(cls, duration: str) -> str:
        if duration != NO_BUDGET:
            parse_duration(duration)
        return duration


class DeploymentConfig(Config):
    """The settings that Dagster's definitions are built from, which a run cannot override."""

    shards: int = define_setting(DEFAULT_SHARDS, "Partitions of the entropy branch.", ge=1, le=99)
    schedule: str = define_setting(
        "0 3 * * *", "When the scheduled refresh runs, as cron.", pattern=r"^(\S+ ){4}\S+$"
    )
    timezone: str = define_setting("UTC", "The schedule's time zone.")
    settle_seconds: float = define_setting(
        30.0, "How long inbox/ must be unchanged before a refresh.", ge=1
    )
    cluster: bool = define_setting(False, "Run steps on Celery workers.")

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, name: str) -> str:
        try:
            return ZoneInfo(name).key
        except KeyError:
            raise ValueError("write it as Europe/Paris or UTC") from None


# pydantic lists the last base's fields first, and bookdim.toml follows that order.
class ListedConfig(
    RefreshConfig,
    ReportConfig,
    ContentConfig,
    GemConfig,
    AppealConfig,
    EvaluationConfig,
    EngineConfig,
    TopicConfig,
    RankingConfig,
    ScoringConfig,
    EncoderConfig,
    SelectionConfig,
    GenreConfig,
    ReadingConfig,
):
    """Every setting that affects the results. The report lists them."""


class Settings(DeploymentConfig, ListedConfig, RunConfig):
    def extract_config[T: Config](self, config_type: type[T]) -> T:
        """Return the subset of the settings that `config_type` declares."""
        values = {name: getattr(self, name) for name in config_type.model_fields}
        return config_type.model_construct(**values)

    @model_validator(mode="after")
    def _validate_sample_size(self) -> Self:
        if self.max_reviews < self.draw_size:
            raise ValueError(
                f"max_reviews ({self.max_reviews}) must be at least draw_size ({self.draw_size})"
            )
        return self


PRESETS: dict[str, dict[str, Any]] = {
    "article": {
        "genres": ["non-fiction", "history"],
        "join_editions": False,
        "clean_reviews": False,
        "remove_names": False,
        "headline": "entropy",
        "topic_books": 0,
        "languages": ["all"],
        "min_characters": 100,
        "min_reviews": 50,
        "draw_size": 50,
        "max_reviews": 50,
        "sampling": "first",
        "whole_reviews": False,
        "allowed_error": 0.0012,  # keeps the largest error over many books below 0.003
        "engine": "surprise",
        "min_ratings": 5,
        "folds": 3,
        "appeal_method": "normal",
    }
}


def parse_settings(values: Mapping[str, Any]) -> Settings:
    """Validate `values`. Raise BookdimError that names the first invalid setting."""
    try:
        return Settings(**values)
    except ValidationError as error:
        first_error = error.errors()[0]
        if first_error["type"] == "extra_forbidden":
            raise BookdimError(
                f"There is no setting named {first_error['loc'][0]}. Check bookdim.toml and --set."
            ) from None
        subject_phrase = (
            f" {first_error['loc'][0]} = {first_error['input']!r}" if first_error["loc"] else "s"
        )
        raise BookdimError(f"Bad setting{subject_phrase}: {first_error['msg']}.") from None
