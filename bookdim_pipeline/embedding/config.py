from typing import Literal

from bookdim_pipeline.core.config import ModelConfig, define_setting

DEFAULT_ERROR = 0.002


class EmbeddingConfig(ModelConfig):
    """How texts are embedded."""

    precision: Literal["fast", "exact"] = define_setting(
        "fast", "exact is sentence-transformers in fp32."
    )
    allowed_error: float = define_setting(
        DEFAULT_ERROR, "The maximum entropy error of a fast encoder.", gt=0, le=0.01
    )
    device: Literal["auto", "cpu", "cuda", "mps"] = define_setting("auto", "Where to embed.")
    token_limit: int = define_setting(0, "Tokens per window. 0 uses the model's default.", ge=0)
    whole_reviews: bool = define_setting(
        False, "Embed every window of a review, not just the first."
    )
