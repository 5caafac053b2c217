"""Masks the names in many books' reviews, in parallel."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

import pandas as pd
import pyarrow as pa

from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.reviews.config import SelectionConfig
from bookdim_pipeline.reviews.name_masking import Book, mask_books

TitleAndAuthor = tuple[str | None, str | None]
BATCH_REVIEW_COUNT = 4096


def add_embedded_texts(
    reviews: pd.DataFrame,
    books: Mapping[str, TitleAndAuthor],
    config: SelectionConfig,
) -> pd.DataFrame:
    """Return `reviews` with `embedded_text` and `masked_terms`. A book's rows must be contiguous."""
    if not config.remove_names or reviews.empty:
        return reviews.assign(
            embedded_text=reviews["review_text"], masked_terms=[[] for _ in range(len(reviews))]
        )
    tasks = _iter_batches(reviews, books, config.keep_terms)
    results = list(map_parallel(mask_books, tasks, len(reviews)))
    return reviews.assign(
        embedded_text=pa.chunked_array([result.texts for result in results]).to_pandas().array,
        masked_terms=list(chain.from_iterable(result.terms for result in results)),
    )


def _iter_batches(
    reviews: pd.DataFrame, books: Mapping[str, TitleAndAuthor], keep_terms: Sequence[str]
) -> Iterator[tuple[pa.Array, pa.Array, list[Book], Sequence[str]]]:
    """Yield the arguments of `mask_books` for about `BATCH_REVIEW_COUNT` reviews of whole books."""
    columns = reviews.reindex(columns=["review_text", "detected_language"]).astype("str")
    table = pa.Table.from_pandas(columns, preserve_index=False)
    batch: list[Book] = []
    start = stop = 0
    for book_id, review_count in reviews["book_id"].value_counts(sort=False).items():
        batch.append(Book(review_count, *books.get(str(book_id), (None, None))))
        stop += review_count
        if stop - start >= BATCH_REVIEW_COUNT or stop == len(reviews):
            # Concatenation copies a slice, which would otherwise be pickled with all its buffer.
            texts, languages = (pa.concat_arrays(c.chunks) for c in table[start:stop].columns)
            yield texts, languages, batch, keep_terms
            batch = []
            start = stop


def get_titles_and_authors(books: pd.DataFrame) -> dict[str, TitleAndAuthor]:
    """Map each book_id to its title and author. A missing column or value maps to None."""
    names = books.reindex(columns=["book_id", "title", "author"]).drop_duplicates("book_id")
    rows = names.astype(object).where(names.notna(), None).itertuples(index=False)
    return {
        str(book): (title and str(title), author and str(author)) for book, title, author in rows
    }
