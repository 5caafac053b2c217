"""The base class of each step's settings. Each package defines subclasses in `config.py`."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L12-v2"


def define_setting(default: Any, description: str, **constraints: Any) -> Any:
    return Field(default, description=description, **constraints)


class Config(BaseModel):
    """The settings that a step receives. Only these settings are part of its cache key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class SeedConfig(Config):
    seed: int = define_setting(0, "Seeds every sample, split and draw.", ge=0, lt=2**31)


class ModelConfig(Config):
    model: str = define_setting(
        DEFAULT_MODEL, "A sentence-transformers model name or directory.", min_length=1
    )
