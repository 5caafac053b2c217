import pandas as pd
import pytest

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.queries.filters import Filters
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb
from bookdim_pipeline.storage.tables import Table

BOOKS = [
    ("1", "The House at the End of the Road", ["fiction", "thriller, crime"], ["cozy"], None),
    ("2", "La casa de los espíritus y otros cuentos", ["fiction"], ["science-fiction"], None),
    ("3", "Marina", ["poetry"], None, None),
    ("4", "An English Title", [], ["war"], "fr"),
]


class UnverifiedDirectory(DataDirectory):
    def get_table(self, name):
        return Table(name, self.root / f"{name}.parquet")


@pytest.fixture
def catalogue(tmp_path, monkeypatch):
    """A directory with `BOOKS`, in which one reader rated 1 and 4, and another 2 and 3."""
    monkeypatch.setattr(
        "bookdim_pipeline.reviews.book_languages.get_cache_directory", lambda: tmp_path
    )
    books = pd.DataFrame(BOOKS, columns=["book_id", "title", "genres", "tags", "language"])
    books.to_parquet(tmp_path / "books.parquet")
    pd.DataFrame({"user_id": [*"abba"], "book_id": [*"1234"]}).to_parquet(
        tmp_path / "ratings.parquet"
    )
    return UnverifiedDirectory(tmp_path)


def select_ids(catalogue, **filters):
    connection = connect_duckdb()
    predicate = Filters(**filters).build_predicate(connection, catalogue, "0")
    query = f"SELECT book_id FROM {catalogue.get_table('books').scan} WHERE {predicate} ORDER BY 1"
    return "".join(book_id for (book_id,) in connection.execute(query).fetchall())


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"genre": "Crime"}, "1"),
        ({"genre": "science fiction, poetry"}, "23"),
        ({"without_genre": "crime"}, "234"),
        ({"language": "en"}, "1"),
        ({"language": "es"}, "23"),  # Marina's language is inferred from its reader's other book.
        ({"language": "fr"}, "4"),
    ],
)
def test_filters_use_all_genres_tags_and_inferred_languages(catalogue, filters, expected):
    assert select_ids(catalogue, **filters) == expected
    assert select_ids(catalogue, **filters) == expected  # The second call reads the cache.


def test_unknown_language_error_lists_inferred_languages(catalogue):
    with pytest.raises(BookdimError, match="'fi'. Valid values: es"):
        select_ids(catalogue, language="fi")
