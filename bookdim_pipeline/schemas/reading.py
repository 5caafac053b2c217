"""The tables that hold the inputs, as they were read."""

from bookdim_pipeline.schemas.columns import (
    BOOK_ID,
    BOOL,
    FACTS,
    FLOAT,
    FLOAT32,
    HASH,
    INT,
    TEXT,
    TEXT_LIST,
    Column,
    Schema,
)

TABLES = [
    Schema(
        "dump_files",
        "The input files, and how each was read.",
        [
            Column("file", TEXT, "Its path"),
            Column("layout", TEXT, "The layout recognised"),
            Column("role", TEXT, "What it holds; reviews and ratings are opinions"),
            Column("columns", TEXT, "For each field, the file's column, as JSON"),
            Column("rows", INT, "Rows read"),
            Column("bad_rows", INT, "Rows in `rejected_rows`"),
            Column("scale", TEXT, "Its rating scale"),
            Column("dates", TEXT, "How dates such as 01/02/2024 read, if not day first"),
            Column("source", TEXT, "Files of one source share their ids"),
            Column("prefix", TEXT, "What stands before that source's ids"),
            Column("rank", INT, "Its place; of two files of a kind, the newer is higher"),
            Column("mapped_ids", BOOL, "Whether its ids go through the id maps"),
            Column("one_reader", BOOL, "Whether it is one reader's export"),
            Column("fingerprint", TEXT, "XXH3 hash of its bytes"),
            Column("staged", TEXT, "Its parsed copy in `.bookdim/staged`"),
        ],
    ),
    Schema(
        "rejected_rows",
        "Input rows that could not be read.",
        [
            Column("file", TEXT, "The input file"),
            Column("line", INT, "Its line; in parquet or a JSON array, its row"),
            Column("reason", TEXT, "What is wrong"),
        ],
    ),
    Schema(
        "books",
        "A row for each work.",
        [
            BOOK_ID,
            *FACTS,
            Column("genres", TEXT_LIST, "All its genres, most votes first"),
            Column("n_editions", INT, "Its rows in `editions`"),
        ],
    ),
    Schema(
        "editions",
        "A row for each book id of the inputs.",
        [
            Column("edition_id", TEXT, "The source's id, or a hash of title and author"),
            Column("book_id", TEXT, "Its work in `books`"),
            *FACTS,
            Column("goodreads_id", TEXT, "Its id on Goodreads, where known"),
            Column("isbn", TEXT, "The digits that its ISBN-10 and ISBN-13 share"),
            Column("isbn13", TEXT, "The same, from the ISBN-13 column"),
            Column("title_key", TEXT, "The title without case, punctuation or series"),
            Column("author_key", TEXT, "The author's names, sorted"),
        ],
    ),
    Schema(
        "raw_reviews",
        "Every review with text and a book, once, not yet cleaned.",
        [
            BOOK_ID,
            Column("edition_id", TEXT, "As in `editions`"),
            Column("user_id", TEXT, "The reader, where known"),
            Column("rating", FLOAT, "Stars up to 5, where given"),
            Column("review_text", TEXT, "As written"),
            Column("spoiler", BOOL, "Whether the source flags it"),
            Column("characters", INT, "Its length"),
            Column("text_hash", HASH, "Of its text"),
            Column("position", INT, "Its place in file order"),
        ],
    ),
    Schema(
        "ratings",
        "One rating for each reader and work.",
        [
            Column("user_id", TEXT, "The reader"),
            BOOK_ID,
            Column("rating", FLOAT32, "Stars up to 5"),
        ],
    ),
]
