from bookdim_pipeline.core.config import Config, define_setting
from bookdim_pipeline.embedding.config import EmbeddingConfig


class ContentConfig(Config):
    """How many book descriptions are embedded."""

    max_descriptions: int = define_setting(
        20_000, "The maximum descriptions to embed, most-rated books first. 0 embeds none.", ge=0
    )


class DescriptionEncoderConfig(ContentConfig, EmbeddingConfig):
    """How book descriptions are embedded."""
