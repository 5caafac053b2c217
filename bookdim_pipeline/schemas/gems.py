"""Schemas of the tables in the gems branch."""

from bookdim_pipeline.schemas.columns import (
    BOOK_COLUMNS,
    BOOK_ID,
    BOOL,
    BYTES,
    FLOAT,
    FLOAT32,
    FLOAT32_LIST,
    INT,
    INT_LIST,
    ROW_LIST,
    SPEARMAN_COLUMNS,
    TEXT,
    TEXT_LIST,
    Column,
    Schema,
)

HAS_COHERENT_AUDIENCE = Column(
    "has_coherent_audience", BOOL, "Whether its likers resemble each other more than random readers"
)
BOOK_FEATURE_COLUMNS = [
    Column("for_audience", FLOAT, "Expected rating among the book's likely readers"),
    Column("for_all", FLOAT, "Expected rating among all readers, weighted by their rating counts"),
    Column("stars", INT_LIST, "Histogram of its ratings, in half stars from 0.5 to 5"),
    Column("author_stars", INT_LIST, "The same for its author's other books"),
    Column("new_stars", INT_LIST, "`stars` from readers who rated no other book of its author"),
    Column("author_new_stars", INT_LIST, "`author_stars` from such readers"),
    Column("leanings", FLOAT32_LIST, "Rater features of the book and its author"),
]
APPEAL_COLUMNS = [
    BOOK_ID,
    *BOOK_COLUMNS,
    Column("n_ratings", INT, "Number of its ratings in the input"),
    Column("times_rated", INT, "The larger of `n_ratings` and `ratings_count`"),
    Column("appeal", FLOAT, "Share of readers new to its author who would like it"),
    Column("appeal_low", FLOAT, "Lower bound of its 95% interval"),
    Column("appeal_high", FLOAT, "Upper bound of its 95% interval"),
    Column("like_count", INT, "Number of likes among its `n_ratings`"),
    Column("mean_stars", FLOAT, "Mean of its `n_ratings`"),
    Column("excluded_count", INT, "Number of its `n_ratings` that screening excludes from appeal"),
    Column("audience_appeal", FLOAT, "Share of its likely readers who would like it"),
    Column("audience_appeal_low", FLOAT, "Lower bound of its 95% interval"),
    Column("audience_appeal_high", FLOAT, "Upper bound of its 95% interval"),
]

TABLES = [
    Schema(
        "book_appeal",
        "The share of readers who would like each book, highest first.",
        [
            *APPEAL_COLUMNS,
            Column("mean", FLOAT, "Mean of all readers' predicted ratings"),
            Column("stdev", FLOAT, "Their standard deviation"),
            Column(
                "normality_p", FLOAT, "Jarque-Bera p-value of those predictions, for 500 readers"
            ),
            Column(
                "appeal_curve",
                FLOAT32_LIST,
                "`appeal` with the like threshold at percentiles 10, 20, ..., 90",
            ),
            Column("factor_1", FLOAT, "Coordinate on principal axis 1"),
            Column("factor_2", FLOAT, "Coordinate on principal axis 2"),
            Column("factor_3", FLOAT, "Coordinate on principal axis 3"),
            Column("factor_4", FLOAT, "Coordinate on principal axis 4"),
            Column("factor_5", FLOAT, "Coordinate on principal axis 5"),
        ],
    ),
    Schema(
        "hidden_gems",
        "Little-read books, one per author, by `appeal_low`, re-ranked for diversity and audience.",
        [
            Column("rank", INT, "Rank, starting at 1"),
            *APPEAL_COLUMNS,
            Column(
                "audience_loves",
                TEXT_LIST,
                "More popular, well-liked books that its readers also rated, with reader counts",
            ),
            HAS_COHERENT_AUDIENCE,
        ],
    ),
    Schema(
        "model_evaluation",
        "Cross-validation of both engines and two baselines.",
        [
            Column("engine", TEXT, "bayes, surprise, biases or mean"),
            Column("fold", INT, "The held-out fold"),
            Column("rmse", FLOAT, "Root mean squared error, in stars"),
            Column("mae", FLOAT, "Mean absolute error, in stars"),
            Column("seconds", FLOAT, "Time to fit and predict"),
            Column(
                "n_ratings",
                INT,
                "Ratings over all folds; fewer than the model's where readers were sampled",
            ),
        ],
    ),
    Schema(
        "backtest",
        "Rankings from 8 ratings per book, against the held-out like rate. Means of three splits.",
        [
            Column("test", TEXT, "The held-out readers: newcomers, or all its readers"),
            Column("ranking", TEXT, "The score being evaluated"),
            *SPEARMAN_COLUMNS,
            Column("mae", FLOAT, "Mean absolute error, where the score is a proportion"),
            Column("bias", FLOAT, "Mean of predicted minus observed like rate"),
            Column(
                "bias_among_fans",
                FLOAT,
                "`bias` for books with 6 or more training ratings from fans",
            ),
            Column(
                "coverage",
                FLOAT,
                "Fraction of 95% intervals that cover the observed rate, allowing for its error",
            ),
        ],
    ),
    Schema(
        "backtest_calibration",
        "The backtest's books, binned into quintiles of the predicted like rate.",
        [
            Column("test", TEXT, "As in `backtest`"),
            Column("bin", INT, "1 is the lowest quintile"),
            Column("predicted", FLOAT, "Mean `appeal` for newcomers, else `audience_appeal`"),
            Column("observed", FLOAT, "Mean held-out like rate"),
            Column("n_books", INT, "Books in the bin"),
        ],
    ),
    Schema(
        "rating_model",
        "The book parameters of the fitted rating model.",
        [
            BOOK_ID,
            Column("bias", FLOAT32, "Bias term"),
            Column("factors", FLOAT32_LIST, "Latent factors"),
            Column("reading", FLOAT32_LIST, "Implicit-feedback embedding, from who rated it"),
            Column("audience", FLOAT32_LIST, "Mean factors and bias of its likely readers"),
            *BOOK_FEATURE_COLUMNS,
            Column(
                "excluded_stars", INT_LIST, "The part of `stars` that the model and features omit"
            ),
            Column("mean_stars", FLOAT, "Mean of all its ratings"),
            HAS_COHERENT_AUDIENCE,
        ],
    ),
    Schema(
        "book_neighbours",
        "The nearest neighbours by shared readers of each book, in the row order of `rating_model`.",
        [
            BOOK_ID,
            Column("n_ratings", INT, "Number of its ratings in the input"),
            Column("n_regulars", INT, "Those from readers with 5 ratings or more"),
            Column(
                "author_number", INT, "Equal for books of one author, or of one series without one"
            ),
            Column(
                "follows",
                INT,
                "Row index of the previous volume; -1 if none, -2 if that is not in the model",
            ),
            Column("books", ROW_LIST, "Row indices of its neighbours, nearest first"),
            Column(
                "shared",
                ROW_LIST,
                "Number of readers shared with each, among at most 2,000 of its readers",
            ),
            Column(
                "cosines",
                FLOAT32_LIST,
                "`shared` divided by the geometric mean of (reader count + 5) of both books",
            ),
        ],
    ),
    Schema(
        "book_links",
        "Each book's EASE weights, in the row order of `rating_model`. The footer holds the ranker.",
        [
            BOOK_ID,
            Column("books", ROW_LIST, "Row indices of the books with the largest weights"),
            Column("weights", FLOAT32_LIST, "The EASE weight to each of those books"),
            Column(
                "shared", ROW_LIST, "Number of readers shared with each, as in `book_neighbours`"
            ),
            Column(
                "side",
                BYTES,
                "`factors` and `bias` as packed float32, which decodes faster than a list",
            ),
        ],
    ),
    Schema(
        "pick_links",
        "Each book's best picks, in the row order of `rating_model`. `recommend --like` and the report sum their scores.",
        [
            BOOK_ID,
            Column(
                "is_discovery", BOOL, "Its author is not a household name, and it is not a spin-off"
            ),
            Column("series_number", INT, "Equal for books of one series"),
            Column(
                "excluded_books",
                ROW_LIST,
                "Row indices of its earlier volumes, and of omnibuses that contain it",
            ),
            Column(
                "books",
                ROW_LIST,
                "Row indices of its picks; null outside the 100,000 books that have them",
            ),
            Column("scores", ROW_LIST, "The score of each pick"),
            Column("shared", ROW_LIST, "Number of readers shared with each, or 0 if under 3"),
            Column("agreement", TEXT_LIST, "How each agrees with it in content, or null"),
        ],
    ),
    Schema(
        "recommendation_evaluation",
        "Picks against a popularity baseline, on held-out books. Empty with under 90 readers of 10 books.",
        [
            Column(
                "books", TEXT, "all, or little-read: those rated no more often than the median book"
            ),
            Column("ranking", TEXT, "picks, or most read"),
            Column("ndcg", FLOAT, "NDCG@20, for held-out books with 4 stars or more"),
            Column("ndcg_error", FLOAT, "Its standard error"),
            Column(
                "liked_share",
                FLOAT,
                "Fraction with 4 stars or more, of the recommended books that the reader rated",
            ),
            Column("n_readers", INT, "Readers with at least one such held-out book"),
        ],
    ),
    Schema(
        "reader_factors",
        "The reader parameters of the fitted rating model.",
        [
            Column("user_id", TEXT, "The reader"),
            Column("bias", FLOAT32, "Bias term"),
            Column("factors", FLOAT32_LIST, "Latent factors"),
        ],
    ),
    Schema(
        "appeal_rehearsal",
        "The calibration set for appeal: book features from a refit with ratings held out.",
        [
            *BOOK_FEATURE_COLUMNS,
            Column("hidden_stars", INT_LIST, "Histogram of the held-out ratings, in half stars"),
            Column("hidden_new_stars", INT_LIST, "`hidden_stars` from newcomers only"),
        ],
    ),
]
