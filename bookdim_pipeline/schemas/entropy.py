"""Schemas of the tables in the entropy branch."""

from bookdim_pipeline.schemas.columns import (
    BOOK_COLUMNS,
    BOOL,
    FLOAT,
    FLOAT32_LIST,
    FLOAT_LIST,
    HASH,
    INT,
    REVIEW_COLUMNS,
    SPEARMAN_COLUMNS,
    TEXT,
    TEXT_LIST,
    TITLE_AND_AUTHOR_COLUMNS,
    Column,
    Schema,
)

ID_COLUMNS = [
    Column("book_id", TEXT, "The book; an edition where `join_editions` is off"),
    Column("work_id", TEXT, "Its `book_id` in `books`"),
]
SCORE_COLUMNS = [
    Column("n_reviews", INT, "Usable reviews, before sampling"),
    Column("n_used", INT, "Reviews in the sample"),
    Column(
        "entropy",
        FLOAT,
        "Mean entropy of a draw's singular values; empty with fewer reviews than a draw",
    ),
    Column("entropy_low", FLOAT, "Lower bound of its 95% interval"),
    Column("entropy_high", FLOAT, "Upper bound of its 95% interval"),
    Column("entropy_error", FLOAT, "Its standard error"),
    Column("effective_dimensions", FLOAT, "exp(entropy)"),
    Column("vendi", FLOAT, "Mean Vendi score of a draw"),
    Column("order2_dimensions", FLOAT, "Order-2 Vendi score, free of sample-size bias"),
    Column("n_directions", INT, "Significant principal components of a draw, by parallel analysis"),
    Column("mean_stars", FLOAT, "Mean stars of the sample"),
    Column("star_spread", FLOAT, "Their standard deviation"),
    Column(
        "polarisation", FLOAT, "Twice the smaller share: of 4 stars and more, or of fewer than 3"
    ),
    Column("mean_characters", FLOAT, "Mean length of the sample's reviews, as embedded"),
    Column("truncated_share", FLOAT, "Share of the sample that exceeded the token limit"),
    Column("named_share", FLOAT, "Share of the sample in which a name was masked"),
]

TABLES = [
    Schema(
        "book_entropy",
        "The diversity of each book's reviews, sorted by descending `headline` score.",
        [
            *ID_COLUMNS,
            *BOOK_COLUMNS,
            *SCORE_COLUMNS,
            Column(
                "entropy_adjusted",
                FLOAT,
                "Entropy adjusted to the mean review length, stars and mix of sources",
            ),
            Column("entropy_adjusted_low", FLOAT, "Lower bound of its 95% interval"),
            Column("entropy_adjusted_high", FLOAT, "Upper bound of its 95% interval"),
            Column("entropy_adjusted_error", FLOAT, "Its standard error"),
            Column("percentile", FLOAT, "Percentile of the `headline` score among scored books"),
            Column("genre_percentile", FLOAT, "The same within its genre"),
        ],
    ),
    Schema(
        "book_topics",
        "The review topics of `topic_books` books, most frequent first.",
        [
            Column("book_id", TEXT, "As in `book_entropy`"),
            Column("topic", INT, "1 is the most frequent"),
            Column("keywords", TEXT_LIST, "Words and phrases typical of it"),
            Column("share", FLOAT, "Share of the sampled reviews that use a keyword in its sense"),
            Column("n_readers", INT, "Number of those reviews"),
            Column("mean_stars", FLOAT, "Their mean stars"),
            Column(
                "stars_gap", FLOAT, "`mean_stars` minus the mean of all the book's sampled reviews"
            ),
            Column(
                "lovers_share", FLOAT, "`share` among 4 stars and more; empty under 10 such reviews"
            ),
            Column("haters_share", FLOAT, "The same among fewer than 3 stars"),
            Column("quote", TEXT, "A complete sentence with a keyword, if one is safe to display"),
            Column(
                "lover_quote",
                TEXT,
                "A sentence with a keyword and a positive tone, from a review with 4 stars or more",
            ),
            Column(
                "hater_quote", TEXT, "The same with a negative tone, from one with fewer than 3"
            ),
            Column("n_lovers", INT, "The book's sampled reviews with 4 stars or more"),
            Column("n_haters", INT, "Those with fewer than 3 stars"),
            Column(
                "side_q",
                FLOAT,
                "FDR-adjusted p-value of `lovers_share` against `haters_share`, given review length",
            ),
            Column(
                "significant_side",
                TEXT,
                "`lovers` or `haters` if that side mentions it significantly more often",
            ),
            Column(
                "stars_gap_q", FLOAT, "FDR-adjusted p-value of `stars_gap`, given review length"
            ),
            Column(
                "stars_gap_significant", BOOL, "Whether `stars_gap` differs significantly from 0"
            ),
            Column("share_low", FLOAT, "Lower bound of the 95% interval of `share`"),
            Column("share_high", FLOAT, "Upper bound of the 95% interval of `share`"),
            Column(
                "shared_topic_id",
                INT,
                "Equal for the same topic in different books, with 1 for the most widespread; empty if no other book has it",
            ),
            Column("shared_topic_label", TEXT, "The name of that shared topic"),
        ],
    ),
    Schema(
        "review_topics",
        "The reviews assigned to each row of `book_topics`.",
        [
            Column("book_id", TEXT, "As in `book_topics`"),
            Column("topic", INT, "As in `book_topics`"),
            Column("review", INT, "Its index among the book's rows of `selected_reviews`, from 0"),
            Column("sentence", TEXT, "Its sentence that is nearest the topic; it may be a spoiler"),
            Column("closeness", FLOAT, "That sentence's cosine with the topic"),
        ],
    ),
    Schema(
        "unscored_books",
        "Reviewed books that pass the genre filter but have no entropy.",
        [
            Column("book_id", TEXT, "As in `genre_books`"),
            *TITLE_AND_AUTHOR_COLUMNS,
            Column("reason", TEXT, "Why the book has no entropy"),
        ],
    ),
    Schema(
        "entropy_diagnostics",
        "Split-half reliability, and the correlation of each score with possible confounders.",
        [
            Column("score", TEXT, "A column of `book_entropy`"),
            Column("against", TEXT, "The variable that it is correlated with"),
            *SPEARMAN_COLUMNS,
            Column(
                "passed",
                BOOL,
                "True if the interval is above 0.7 for reliability, or within ±0.25; false if the check fails; empty with too little data to tell",
            ),
            Column("verdict", TEXT, "The interpretation, as a sentence"),
        ],
    ),
    Schema(
        "genre_books",
        "The books that pass the genre filter.",
        [
            *ID_COLUMNS,
            *BOOK_COLUMNS,
        ],
    ),
    Schema(
        "selected_reviews",
        "The cleaned reviews that are embedded. Any `keep_columns` follow. A `budget` may leave out whole books.",
        [
            Column("book_id", TEXT, "As in `genre_books`"),
            Column("n_reviews", INT, "The book's usable reviews, before sampling"),
            Column("user_id", TEXT, "As in `raw_reviews`"),
            Column("rating", FLOAT, "Stars up to 5, where given"),
            Column("review_text", TEXT, "The cleaned text"),
            Column("embedded_text", TEXT, "The cleaned text after name masking"),
            Column("masked_terms", TEXT_LIST, "The terms that name masking removed from it"),
            Column("spoiler", BOOL, "Whether it flags or mentions a spoiler"),
            *REVIEW_COLUMNS,
        ],
        is_sharded=True,
    ),
    Schema(
        "masked_terms",
        "The terms that name masking removed from each book's sample, most frequent first.",
        [
            Column("book_id", TEXT, "As in `genre_books`"),
            Column("term", TEXT, "A title, an author or a word, in its most frequent spelling"),
            Column("review_count", INT, "The sampled reviews from which it was removed"),
        ],
    ),
    Schema(
        "encoder",
        "The encoder in use, and the check that chose it.",
        [
            Column("model", TEXT, "Its name or directory"),
            Column("revision", TEXT, "Its commit, or a hash of the directory listing"),
            Column("token_limit", INT, "Tokens in a window"),
            Column("whole_reviews", BOOL, "Whether every window is embedded"),
            Column("backend", TEXT, "The library and numeric precision"),
            Column("device", TEXT, "cpu, cuda or mps"),
            Column("prompt", TEXT, "The prefix that the model requires on each text"),
            Column("processor", TEXT, "The processor type on which the backend was checked"),
            Column("allowed_error", FLOAT, "The error tolerance of the check"),
            Column("check", TEXT, "The backends' speeds, and how they compared with the reference"),
        ],
    ),
    Schema(
        "review_embeddings",
        "A unit vector for each row of `selected_reviews`, in its order. A `budget` may leave out a book's later rows.",
        [
            Column("book_id", TEXT, "As in `genre_books`"),
            Column("key", HASH, "Hash of the embedded text"),
            Column("truncated", BOOL, "Whether it exceeded the token limit"),
            Column("vector", FLOAT32_LIST, "The embedding"),
        ],
        is_sharded=True,
    ),
    Schema(
        "entropy_shards",
        "The scores and statistics that depend only on each book's own reviews.",
        [
            Column("book_id", TEXT, "As in `genre_books`"),
            *SCORE_COLUMNS,
            Column(
                "halves",
                FLOAT_LIST,
                "The centred `covariates` and the entropy of each of two random halves",
            ),
            Column(
                "covariates",
                FLOAT_LIST,
                "Mean log length below and above 600 characters, and mean stars",
            ),
            Column("covariance", FLOAT_LIST, "The sampling covariance of those and entropy"),
            Column(
                "products",
                FLOAT_LIST,
                "X'X and X'y for the pooled regression on `covariates`. Null without `entropy`",
            ),
            Column(
                "source_names", TEXT_LIST, "Each `review_source` with at least 2% of the sample"
            ),
            Column("source_shares", FLOAT_LIST, "Their shares of the sample"),
            Column(
                "source_scores",
                FLOAT_LIST,
                "Like `halves`, for each source and then the sample, if two sources have half a draw",
            ),
            Column("centroid", FLOAT32_LIST, "Mean of its review embeddings"),
            Column(
                "input_hash",
                HASH,
                "Of its reviews, vectors and settings; a refresh keeps the row while it is equal",
            ),
        ],
        is_sharded=True,
    ),
]
