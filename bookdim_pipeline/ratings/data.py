"""Array types for ratings and for fitted factor models.

Imports of the kernels are deferred because importing Numba is slow.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.schemas.metadata import RatingModelAttributes

Ints32 = NDArray[np.int32]
Floats32 = NDArray[np.float32]


class CsrMatrix(NamedTuple):
    """A compressed sparse row matrix, in which row r spans indptr[r]:indptr[r + 1]."""

    indptr: NDArray[np.int64]
    indices: Ints32
    data: Floats32

    @property
    def row_lengths(self) -> NDArray[np.int64]:
        return np.diff(self.indptr)

    def get_row(self, row: int) -> tuple[Ints32, Floats32]:
        """Return the column indices and the values of `row`."""
        entry_slice = slice(*self.indptr[row : row + 2])
        return self.indices[entry_slice], self.data[entry_slice]

    def sum_embeddings(self, embeddings: Floats32) -> Floats32:
        """Return, for each row, the unweighted sum of `embeddings` over its column indices."""
        from bookdim_pipeline.ratings.kernels import multiply_binary_csr

        return np.asarray(multiply_binary_csr(self.indptr, self.indices, embeddings))


def build_csr_matrix(rows: Ints32, columns: Ints32, values: Floats32, row_count: int) -> CsrMatrix:
    from bookdim_pipeline.ratings.kernels import convert_coo_to_csr

    return CsrMatrix(*convert_coo_to_csr(rows, columns, values, row_count))


@dataclass(frozen=True)
class Ratings:
    """Ratings in coordinate form, with per-book side information that is independent of them.

    Attributes:
        readers: The reader index of each rating, in ascending order.
        books: The book index of each rating.
        stars: The value of each rating.
        n_readers: The number of reader indices.
        authors: Each book's author index. Without an author, it identifies the series or the book.
        side_features: Each book's genre and age features.
        volumes: Each book's volume number, parsed from its title, or 0.
        content_features: Each book's tag and description components, if any book has content.
    """

    readers: Ints32
    books: Ints32
    stars: Floats32
    n_readers: int
    authors: Ints32
    side_features: Floats32
    volumes: Floats32
    content_features: Floats32 | None = None

    @property
    def n_books(self) -> int:
        return len(self.authors)

    def __len__(self) -> int:
        return len(self.stars)

    def filter_rows(self, mask: NDArray[np.bool_]) -> "Ratings":
        """Return the ratings that `mask` selects. Reader and book indices are unchanged."""
        return replace(
            self, readers=self.readers[mask], books=self.books[mask], stars=self.stars[mask]
        )

    @cached_property
    def by_reader(self) -> CsrMatrix:
        """The reader-by-book matrix, which shares its entries with `books` and `stars`."""
        if (self.readers[1:] < self.readers[:-1]).any():
            return build_csr_matrix(self.readers, self.books, self.stars, self.n_readers)
        # With equal dtypes, searchsorted does not copy `readers`.
        reader_indices = np.arange(self.n_readers + 1, dtype=self.readers.dtype)
        return CsrMatrix(np.searchsorted(self.readers, reader_indices), self.books, self.stars)

    @cached_property
    def by_book(self) -> CsrMatrix:
        return build_csr_matrix(self.books, self.readers, self.stars, self.n_books)

    def take_by_book(self) -> CsrMatrix:
        """Return `by_book` for the caller to modify. A later access builds it again."""
        matrix = self.by_book
        del vars(self)["by_book"]
        return matrix

    @cached_property
    def is_fan(self) -> NDArray[np.bool_]:
        """For each rating, whether its reader rated another book by the same author."""
        from bookdim_pipeline.ratings.kernels import mark_fans

        return np.asarray(mark_fans(self.by_reader.indptr, self.books, self.authors))

    @cached_property
    def implicit_embedding(self) -> Floats32:
        from bookdim_pipeline.ratings.implicit_embedding import compute_implicit_embedding

        return compute_implicit_embedding(self)


class LatentFactors(NamedTuple):
    """A bias and a factor vector for each reader or book. The field names are column names."""

    bias: Floats32
    factors: Floats32

    def stack_columns(self) -> Floats32:
        """Return the factor matrix with the bias as its last column."""
        return np.column_stack([self.factors, self.bias])


class ReaderPrior(NamedTuple):
    """A new reader's prior: (factors, bias) ~ Normal(features @ weights, diag(1 / precision))."""

    weights: Floats32
    precision: Floats32

    @classmethod
    def from_attributes(cls, attributes: RatingModelAttributes) -> Self:
        return cls(
            np.array(attributes.prior_weights, np.float32),
            np.array(attributes.prior_precision, np.float32),
        )


@dataclass(frozen=True)
class FactorModel:
    """A biased matrix factorization: stars = mean + b_reader + b_book + p_reader . q_book + e.

    `noise` is the standard deviation of the residual e.
    """

    mean: float
    readers: LatentFactors
    books: LatentFactors
    noise: float
    reader_prior: ReaderPrior

    def predict(self, readers: Ints32, books: Ints32) -> Floats32:
        """Return the predicted rating of each (reader, book) pair, clipped to [1, 5]."""
        from bookdim_pipeline.ratings.kernels import predict_pairs

        stars: Floats32 = self.mean + predict_pairs(*self.readers, *self.books, readers, books)
        return stars.clip(1, 5)
