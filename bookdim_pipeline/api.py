"""The Python API. It does not import Dagster.

The examples assume `from bookdim_pipeline import api` and a finished run in ./bookdim-data.
"""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.core.spectrum import compute_gram_matrix, entropy
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.entropy.diagnostics import compare_rankings
from bookdim_pipeline.entropy.scores import Scores, score_book
from bookdim_pipeline.ingest.config import ReadingConfig
from bookdim_pipeline.migrations import RETIRED_TABLES
from bookdim_pipeline.queries import concept, run_comparison, search
from bookdim_pipeline.queries.book_details import find_book, find_reviewed_book, flatten_book
from bookdim_pipeline.queries.contrast import compute_contrast
from bookdim_pipeline.queries.filters import Filters
from bookdim_pipeline.queries.limits import DEFAULT_CONCEPT_BOOKS
from bookdim_pipeline.queries.rankings import RankingRequest, list_top_entropy, list_top_gems
from bookdim_pipeline.queries.recommend import (
    RecommendationRequest,
    Recommendations,
    recommend_books,
)
from bookdim_pipeline.queries.reviews import list_reviews
from bookdim_pipeline.queries.text_scoring import score_texts
from bookdim_pipeline.queries.topics import get_book_topics
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.storage.data_directory import DEFAULT_DATA_DIRECTORY, DataDirectory
from bookdim_pipeline.storage.snapshots import (
    get_snapshot_id,
    read_table,
    recover_interrupted_swap,
    retry_on_snapshot_change,
)

__all__ = [
    "BookdimError",
    "Recommendations",
    "Scores",
    "Tables",
    "compare_rankings",
    "compare_runs",
    "contrast",
    "entropy",
    "find_books",
    "measure_concept",
    "open_folder",
    "recommend",
    "reviews",
    "score_texts",
    "score_vectors",
    "search_books",
    "top_entropy",
    "top_gems",
    "topics",
    "write_paper",
]


def score_vectors(vectors: ArrayLike, draw_size: int = 50, seed: int = 0) -> Scores:
    """Score one book from the embeddings of its reviews.

    Args:
        vectors: A matrix with one row per review. Rows are scaled to unit length, and their order
            does not affect the result.
        draw_size: The number of reviews in each random draw.
        seed: The seed of the random draws.

    Returns:
        The book's scores. `entropy` is None if there are fewer than `draw_size` rows.

    Raises:
        BookdimError: `vectors` is not 2-D, has fewer than 3 rows, or has a zero or non-finite row,
            or `draw_size` is below 3.

    Example:
        >>> import numpy as np
        >>> api.score_vectors(np.random.default_rng(0).normal(size=(80, 384))).entropy
    """
    matrix = np.asarray(vectors, float)
    if matrix.ndim != 2 or len(matrix) < 3:
        raise BookdimError(f"vectors must be 2-D with at least 3 rows; got shape {matrix.shape}.")
    if draw_size < 3:
        raise BookdimError(f"draw_size must be at least 3; got {draw_size}.")
    norms = np.linalg.norm(matrix, axis=1)
    if len(invalid_rows := np.flatnonzero(~np.isfinite(norms) | (norms == 0))):
        raise BookdimError(f"vectors must be finite and nonzero; row {invalid_rows[0]} is not.")
    matrix = normalize_rows(matrix, epsilon=0)[np.lexsort(matrix.T)]
    no_covariates = np.empty((len(matrix), 0))
    rng = np.random.default_rng(seed)
    return score_book(matrix, compute_gram_matrix(matrix), no_covariates, draw_size, rng)[0]


class Tables(Mapping[str, pd.DataFrame]):
    """A read-only mapping from table names to DataFrames, which `open_folder` returns.

    Each lookup reads the table from disk. All tables come from the same run.

    Args:
        data_directory: The directory whose published tables are read.

    Raises:
        KeyError: A lookup names a table that does not exist.
        BookdimError: A run has replaced the tables since the first lookup, or a table is corrupt.

    Example:
        >>> tables = api.open_folder()
        >>> {name: len(tables[name]) for name in ("books", "hidden_gems")}
    """

    def __init__(self, data_directory: DataDirectory) -> None:
        self._data_directory = data_directory
        self._snapshot_id: tuple[int, int] | None = None

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self:
            raise KeyError(f"{name} is not one of {', '.join(self)}")
        self._snapshot_id = self._snapshot_id or get_snapshot_id(self._data_directory)
        table = read_table(self._data_directory, name)
        if get_snapshot_id(self._data_directory) != self._snapshot_id:
            raise BookdimError(
                f"A run has replaced the tables of {self._data_directory.root} since the first "
                "lookup. Call open_folder again."
            )
        return table

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __iter__(self) -> Iterator[str]:
        recover_interrupted_swap(self._data_directory)
        names = (*SCHEMAS, *RETIRED_TABLES)
        return (name for name in names if self._data_directory.get_table(name).path.exists())

    def __len__(self) -> int:
        return sum(1 for _ in self)


def open_folder(path: str | Path = DEFAULT_DATA_DIRECTORY) -> Tables:
    """Open the published tables of a data directory.

    Args:
        path: The data directory.

    Returns:
        A mapping from table names to DataFrames, which are read on access.

    Raises:
        BookdimError: `path` has no tables, or a newer release of bookdim wrote it.

    Example:
        >>> api.open_folder("bookdim-data")["book_entropy"].head()
    """
    tables = Tables(DataDirectory.from_path(path))
    if not tables:
        raise BookdimError(
            f"{path} has no tables. Build them with `bookdim run INPUT --out {path}`."
        )
    return tables


def top_gems(
    folder: str | Path = DEFAULT_DATA_DIRECTORY,
    n: int | None = None,
    by: str | None = None,
    per_genre: int | None = None,
    books: str | Path | None = None,
    **filters: Any,
) -> pd.DataFrame:
    """List the top hidden gems, as `bookdim top gems` does.

    Args:
        folder: The data directory.
        n: The maximum number of rows. The default is 20, or no limit with `per_genre` or `books`.
        by: "appeal_low", "appeal" or "audience_appeal". The default is the order of hidden_gems.
        per_genre: The maximum number of rows for each genre.
        books: The path of a table of titles. Those books are then ranked among all scored books,
            gems or not, by default by "appeal_low".
        **filters: `genre`, `without_genre` and `language`, each a string of comma-separated names;
            `author`, a substring; and `min_ratings`, `max_ratings`, `min_year` and `max_year`.

    Returns:
        One row per book, best first. `rank` and `genre_rank` are computed before filtering.

    Raises:
        BookdimError: The run has no gems, `by` is invalid, `books` cannot be parsed, or no book
            has a requested genre or language.

    Example:
        >>> api.top_gems(n=10, genre="fantasy", min_year=2000)
    """
    request = RankingRequest(n, by, per_genre, books, Filters(**filters))
    return pd.DataFrame(list_top_gems(DataDirectory.from_path(folder), request).rows)


def top_entropy(
    folder: str | Path = DEFAULT_DATA_DIRECTORY,
    n: int | None = None,
    by: str | None = None,
    per_genre: int | None = None,
    books: str | Path | None = None,
    **filters: Any,
) -> pd.DataFrame:
    """List the books with the highest entropy, as `bookdim top entropy` does.

    Args:
        folder: The data directory.
        n: The maximum number of rows. The default is 20, or no limit with `per_genre` or `books`.
        by: A score column of book_entropy, or "polarisation". The default is the run's `headline`.
        per_genre: The maximum number of rows for each genre.
        books: The path of a table of titles, to which the list is restricted.
        **filters: The filters that `top_gems` takes.

    Returns:
        One row per book, best first, with raw and adjusted entropy and their 95% intervals.

    Raises:
        BookdimError: The run has no book_entropy table, `by` is invalid, `books` cannot be parsed,
            or no book has a requested genre or language.

    Example:
        >>> api.top_entropy(n=10, by="polarisation")
    """
    request = RankingRequest(n, by, per_genre, books, Filters(**filters))
    return pd.DataFrame(list_top_entropy(DataDirectory.from_path(folder), request).rows)


def find_books(queries: Sequence[str], folder: str | Path = DEFAULT_DATA_DIRECTORY) -> pd.DataFrame:
    """Look up books, as `bookdim book` does. Matching is fuzzy; an error lists close matches.

    Args:
        queries: Titles, authors or book ids. A single string is one query.
        folder: The data directory.

    Returns:
        One row per query, with the book's scores and ranks, and the list columns `similar` and
        `topics`. The latter has only topics that are already published or cached.

    Raises:
        BookdimError: A query matches no book.

    Example:
        >>> api.find_books(["the dinner", "dune"])[["title", "entropy", "appeal"]]
    """

    @retry_on_snapshot_change
    def fetch_rows(data_directory: DataDirectory) -> list[Row]:
        query_list = [queries] if isinstance(queries, str) else queries
        books = [find_book(data_directory, query) for query in query_list]
        return [flatten_book(b) | {key: b[key] for key in ("topics", "similar")} for b in books]

    return pd.DataFrame(fetch_rows(DataDirectory.from_path(folder)))


def topics(query: str, folder: str | Path = DEFAULT_DATA_DIRECTORY) -> pd.DataFrame:
    """Return a book's topics. If the run did not extract them, they are extracted and cached.

    Args:
        query: A title, an author or a book id.
        folder: The data directory.

    Returns:
        One row per topic, with the columns of book_topics. Other books' rows with the same
        `shared_topic_id` are the same topic.

    Raises:
        BookdimError: `query` matches no book in book_entropy.

    Example:
        >>> api.topics("the dinner")[["topic", "keywords", "share"]]
    """

    @retry_on_snapshot_change
    def fetch_rows(data_directory: DataDirectory) -> list[Row]:
        book = find_reviewed_book(data_directory, query)
        return get_book_topics(data_directory, book)["book_topics"]

    rows = fetch_rows(DataDirectory.from_path(folder))
    return pd.DataFrame(rows, columns=SCHEMAS["book_topics"].column_names)


def reviews(
    query: str,
    folder: str | Path = DEFAULT_DATA_DIRECTORY,
    topic: int | None = None,
    side: str | None = None,
    spoilers: bool = False,
) -> pd.DataFrame:
    """List a book's sampled reviews, as `bookdim reviews` does, but without a row limit.

    Args:
        query: A title, an author or a book id.
        folder: The data directory.
        topic: A topic number from `topics`. Only reviews that mention it are returned.
        side: "lovers" for only high ratings, or "haters" for only low ratings.
        spoilers: Whether to include reviews that are flagged as spoilers.

    Returns:
        One row per review. With `topic`, the closest review is first, and the column `sentence`
        has the sentence that mentions the topic.

    Raises:
        BookdimError: `query` matches no book in book_entropy, or `topic` or `side` is invalid.

    Example:
        >>> api.reviews("the dinner", topic=1, side="lovers")["sentence"]
    """
    return pd.DataFrame(list_reviews(DataDirectory.from_path(folder), query, topic, side, spoilers))


def contrast(
    *books: str,
    by: str | None = None,
    split: str | float | None = None,
    folder: str | Path = DEFAULT_DATA_DIRECTORY,
    measure: str | Sequence[str] = "entropy",
) -> pd.DataFrame:
    """Test whether books, or groups of reviews, differ in entropy, content or stars.

    Args:
        *books: Titles, authors or book ids. Pass two or more, or with `by`, the books to pool;
            none means all books.
        by: "stars", "period", or a column from `keep_columns`, by which reviews are grouped.
        split: The number or ISO date at which `by` is cut into two groups, or "lovers-haters".
        folder: The data directory.
        measure: "entropy", "content" or "stars", or several of them.

    Returns:
        One row per measure and comparison. `difference` is the value of `group` minus that of
        `against`, `low` and `high` bound its 95% interval, and `p` is two-sided. Several pairs also
        have `p_holm`, and `significant` says whether the difference may be stated. Three or more
        books have a first row with the overall test, whose `against` is missing. For "content",
        `difference` is a distance without an interval, and `topics`, `words`, `topics_against` and
        `words_against` list what each group mentions more.

    Raises:
        BookdimError: The number of books is wrong, a book is not found, `by`, `split` or `measure`
            is invalid, or no two groups have 10 reviews each.

    Example:
        >>> api.contrast("the dinner", by="stars")[["difference", "low", "high", "p"]]
    """
    split_text = None if split is None else str(split)
    measures = [measure] if isinstance(measure, str) else measure
    return pd.DataFrame(
        compute_contrast(DataDirectory.from_path(folder), books, by, split_text, measures)
    )


def measure_concept(
    text: str,
    *books: str,
    folder: str | Path = DEFAULT_DATA_DIRECTORY,
    by: str | None = None,
    split: str | float | None = None,
    sentences: bool = False,
    spoilers: bool = False,
    max_books: int = DEFAULT_CONCEPT_BOOKS,
) -> pd.DataFrame:
    """Measure the share of each book's reviews that raise a concept, as `bookdim concept` does.

    The first call for a book embeds its sentences, and later calls reuse them.

    Args:
        text: A word or a short phrase, such as "the translation".
        *books: Titles, authors or book ids. The default is the `max_books` most reviewed books.
        folder: The data directory.
        by: "stars", "period", or a column from `keep_columns`, by which reviews are grouped.
        split: The number or ISO date at which `by` is cut into two groups, or "lovers-haters".
        sentences: Whether to return a row for each matching review, with its best sentence.
        spoilers: Whether spoilers may be quoted. They count towards the shares either way.
        max_books: The number of books to search if `books` is empty.

    Returns:
        One row per book, or with `by` per book and group. `share` is `match_count` divided by
        `review_count`, and `share_low` and `share_high` bound its 95% interval. `overall_p` tests
        whether the books, or the groups, differ at equal review length. `difference` is "higher"
        or "lower" if the row differs significantly from the others, and `quotes` has sentences.

    Raises:
        BookdimError: `text` has no word, a book is not found, `by` or `split` is invalid, or
            `sentences` is true while the setting `quotes` is false.

    Example:
        >>> api.measure_concept("the translation", "the dinner", by="stars")[["group", "share"]]
    """
    split_text = None if split is None else str(split)
    request = concept.ConceptRequest(text, books, by, split_text, spoilers, max_books, sentences)
    result = concept.measure_concept(DataDirectory.from_path(folder), request)
    if not sentences:
        return pd.DataFrame(result.shares)
    columns = result.reviews.filter(concept.SENTENCE_COLUMNS).columns
    return pd.DataFrame(result.select_sentences(), columns=columns)


def compare_runs(
    folder: str | Path = DEFAULT_DATA_DIRECTORY, other: str | Path | None = None, n: int = 10
) -> pd.DataFrame:
    """List the changes in the top gems and the top entropy, as `bookdim compare --changes` does.

    Args:
        folder: The data directory.
        other: The data directory to compare with. The default is the previous run of `folder`.
        n: The length of the top lists.

    Returns:
        One row per changed book and ranking. `change` is "entered", "left", "rose" or "fell", and
        `cause` is "score changed", "newly scored", "no longer scored" or "noise".

    Raises:
        BookdimError: There is no previous run, or the two runs have no ranking in common.

    Example:
        >>> api.compare_runs(other="bookdim-data", n=40).query("cause != 'noise'")
    """
    other_directory = None if other is None else DataDirectory.from_path(other)
    return run_comparison.compare_runs(DataDirectory.from_path(folder), other_directory, n)


def write_paper(
    *books: str,
    folder: str | Path = DEFAULT_DATA_DIRECTORY,
    to: str | Path | None = None,
    concepts: Sequence[str] = (),
) -> list[Path]:
    """Write figures, a methods paragraph and the embedded reviews, as `bookdim paper` does.

    Args:
        *books: Titles, authors or book ids that restrict the ranking, the topics and the reviews.
        folder: The data directory.
        to: The output directory. The default is paper/ in the data directory.
        concepts: Texts as `measure_concept` takes them. Each gets a figure.

    Returns:
        The paths of the files that were written.

    Raises:
        BookdimError: A book is not found, an earlier release wrote the tables, the disk is full,
            or `to` has a file of the same name that bookdim did not write or that was edited.

    Example:
        >>> api.write_paper("the dinner", to="dinner-paper")
    """
    from bookdim_pipeline.paper import bundle  # matplotlib is slow to import.

    texts = [concepts] if isinstance(concepts, str) else concepts
    return bundle.write_paper(
        DataDirectory.from_path(folder), books, Path(to) if to else None, texts
    )


def search_books(
    text: str, folder: str | Path = DEFAULT_DATA_DIRECTORY, n: int = 20, **filters: Any
) -> pd.DataFrame:
    """Rank books by content similarity to `text`, as `bookdim search` does.

    Args:
        text: A description of the book to find. It is compared with descriptions and tags, or
            with reviews and tags if no description is embedded.
        folder: The data directory.
        n: The maximum number of rows.
        **filters: The filters that `top_gems` takes.

    Returns:
        One row per matching book, best first, with its `score` and the `evidence` for it.

    Raises:
        BookdimError: `text` has no word, the data has no descriptions, tags, genres or scored
            reviews, or no book has a requested genre or language.

    Example:
        >>> api.search_books("a slow, sad family saga", n=5, min_year=1950)
    """
    rows = search.search_books(DataDirectory.from_path(folder), text, Filters(**filters), n)
    return pd.DataFrame(rows, columns=search.RESULT_COLUMNS)


def recommend(
    export: str | Path | pd.DataFrame | None = None,
    folder: str | Path = DEFAULT_DATA_DIRECTORY,
    n: int = 20,
    gems: bool = False,
    to_read: bool = False,
    like: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    rating_scale: str = "auto",
    dislike: Sequence[str] = (),
    discover: bool = False,
    **filters: Any,
) -> Recommendations:
    """Recommend books for one reader, as `bookdim recommend` does.

    Args:
        export: A library export or any table of titles, as a path or a DataFrame.
        folder: The data directory.
        n: The maximum number of picks.
        gems: Whether to recommend only hidden gems.
        to_read: Whether to rank only the to-read shelf of `export`.
        like: Titles that count as rated 5 stars, with or without `export`.
        columns: A mapping from fields to the column names of `export`, such as {"title": "Book"}.
        rating_scale: The scale of the ratings in `export`, such as "1-10", if it cannot be inferred.
        dislike: Titles that count as rated 1 star. Their authors, series and subjects are avoided.
        discover: Whether to recommend only authors who are new to the reader and not very popular.
        **filters: The filters that `top_gems` takes.

    Returns:
        The picks, and the input books that did and did not match.

    Raises:
        BookdimError: Both `export` and `like` are missing, `export` cannot be parsed or has several
            readers, no liked book is in rating_model, or no book has a requested genre or language.

    Example:
        >>> api.recommend(like=["gone girl", "sharp objects"], n=5).frame()
    """
    with tempfile.TemporaryDirectory() as temp_directory:
        if isinstance(export, pd.DataFrame):
            export.to_csv(csv_path := Path(temp_directory) / "books.csv", index=False)
            export = csv_path
        request = RecommendationRequest(
            history_path=Path(export) if export else None,
            config=ReadingConfig(columns=dict(columns or {}), rating_scale=rating_scale),
            liked_titles=[like] if isinstance(like, str) else like,
            filters=Filters(**filters),
            gems_only=gems,
            to_read_only=to_read,
            disliked_titles=[dislike] if isinstance(dislike, str) else dislike,
            discover=discover,
        )
        return recommend_books(DataDirectory.from_path(folder), request, n)
