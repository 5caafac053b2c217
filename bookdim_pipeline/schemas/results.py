"""The tables that depend on both branches, and comparable_books, which has the columns of one."""

from bookdim_pipeline.schemas.columns import FLOAT, INT, TEXT, Column, Schema

_SIMILARITY_COLUMNS = [
    Column("book_id", TEXT, "The book's id, as in `book_appeal` or `book_entropy`"),
    Column(
        "basis",
        TEXT,
        "`readers` (the books have 3 readers in common), `content` (fewer, but their tags or descriptions agree) or `reviews` (their review embeddings are similar)",
    ),
    Column(
        "rank",
        INT,
        "The neighbour's rank; 1 is the nearest. `readers` and `content` share one sequence",
    ),
    Column("similar_id", TEXT, "The neighbour's book id"),
    Column("similarity", FLOAT, "The cosine similarity of the two books on that basis"),
    Column(
        "shared_readers",
        INT,
        "The number of readers who rated both books, as in `book_neighbours`",
    ),
]
TABLES = [
    Schema(
        "similar_books",
        "Each book's nearest neighbours.",
        _SIMILARITY_COLUMNS,
    ),
    Schema(
        "comparable_books",
        "The rows of `similar_books` that come from ratings and content.",
        _SIMILARITY_COLUMNS,
    ),
    Schema(
        "row_counts",
        "The rows that each step received, kept and dropped. The count for `in` equals the sum of the step's other counts.",
        [
            Column("step", TEXT, "The table that the step writes"),
            Column("reason", TEXT, "`in`, `kept`, or the reason that rows were dropped"),
            Column("rows", INT, "The number of rows"),
        ],
    ),
]
