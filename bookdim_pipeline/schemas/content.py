"""Schemas of the content vectors."""

from bookdim_pipeline.schemas import entropy
from bookdim_pipeline.schemas.columns import (
    BOOK_ID,
    FLOAT32,
    FLOAT32_LIST,
    INT,
    ROW_LIST,
    TEXT,
    Column,
    Schema,
)

TABLES = [
    Schema(
        "description_encoder",
        "The encoder of the descriptions. It has no row if no description is embedded.",
        next(schema.columns for schema in entropy.TABLES if schema.name == "encoder"),
    ),
    Schema(
        "book_content",
        "The content vectors of each book that has a genre, a subject tag or an embedded description.",
        [
            BOOK_ID,
            Column("tags", ROW_LIST, "Row indices in `tag_vectors` of its genres and subject tags"),
            Column("tag_weights", FLOAT32_LIST, "Their tf-idf weights, with unit norm"),
            Column("subject_norm", FLOAT32, "The norm of the weighted sum of those tags' vectors"),
            Column(
                "description_vector",
                FLOAT32_LIST,
                "The unit vector of its description, if embedded",
            ),
        ],
    ),
    Schema(
        "tag_vectors",
        "The genres and subject tags that at least 2 books have, up to the 10,000 most frequent.",
        [
            Column("tag", TEXT, "The tag or genre"),
            Column("book_count", INT, "The number of books that have it"),
            Column("vector", FLOAT32_LIST, "Its coordinates in the latent semantic analysis"),
        ],
    ),
]
