from bookdim_pipeline.core.config import Config, define_setting


class TopicConfig(Config):
    """How many books get topics during a run."""

    topic_books: int = define_setting(
        100, "Books that get topics in a run; `book` extracts others on demand.", ge=0
    )
