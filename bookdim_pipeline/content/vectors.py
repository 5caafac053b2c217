"""Books' content vectors in memory, and the similarities between them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import iadd

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.storage.arrays import to_array, to_mask
from bookdim_pipeline.storage.tables import Table

type Indices = NDArray[np.integer]
type Floats32 = NDArray[np.float32]

REPRESENTATIONS = ("tags", "subjects", "descriptions")


@dataclass(frozen=True)
class ContentVectors:
    """A unit vector in each of REPRESENTATIONS for each book, or a zero vector if it lacks one.

    Subject vectors are computed on demand, so memory is linear in the number of (book, tag) pairs.

    Attributes:
        tags: The tf-idf weights, as a book-by-tag matrix.
        tag_names: The name of each column of `tags`.
        projection: The tag-by-component matrix that maps tag vectors to subject vectors.
        subject_scales: The reciprocal of the norm of each book's projected tag vector.
        description_rows: Each book's row in `descriptions`.
        descriptions: The centred description vectors, followed by a zero row.
        description_mean: The vector that was subtracted to centre them.
    """

    tags: csr_array
    tag_names: list[str]
    projection: Floats32
    subject_scales: Floats32
    description_rows: Indices
    descriptions: Floats32
    description_mean: Floats32

    @cached_property
    def has_tags(self) -> NDArray[np.bool_]:
        return np.asarray(np.diff(self.tags.indptr) > 0)

    @cached_property
    def has_description(self) -> NDArray[np.bool_]:
        return np.asarray(self.description_rows < len(self.descriptions) - 1)

    @cached_property
    def tag_book_counts(self) -> NDArray[np.intp]:
        return np.bincount(self.tags.indices, minlength=len(self.tag_names))

    def compute_subject_vectors(self, book_indices: Indices) -> Floats32:
        return np.asarray(
            (self.tags[book_indices] @ self.projection) * self.subject_scales[book_indices, None]
        )

    def get_description_vectors(self, book_indices: Indices) -> Floats32:
        return np.asarray(self.descriptions[self.description_rows[book_indices]])

    def compute_cosines(self, first_indices: Indices, second_indices: Indices) -> Floats32:
        """Return an array of shape (representation, len(first_indices), len(second_indices))."""
        return np.stack(list(self._iter_cosines(first_indices, second_indices)))

    def _iter_cosines(self, first_indices: Indices, second_indices: Indices) -> Iterator[Floats32]:
        yield self.tags[first_indices] @ self.tags[second_indices].T.toarray(order="C")
        for get_vectors in (self.compute_subject_vectors, self.get_description_vectors):
            yield get_vectors(first_indices) @ get_vectors(second_indices).T

    def compute_pair_cosines(self, first_indices: Indices, second_indices: Indices) -> Floats32:
        """Return the cosines of first_indices[i] and second_indices[i], one row per representation."""
        cosines = [self.tags[first_indices].multiply(self.tags[second_indices]).sum(axis=1)]
        for get_vectors in (self.compute_subject_vectors, self.get_description_vectors):
            cosines.append(
                np.einsum("ij,ij->i", get_vectors(first_indices), get_vectors(second_indices))
            )
        return np.stack(cosines)

    def sum_cosines(self, book_indices: Indices) -> Floats32:
        """Return every book's total cosine with `book_indices`, one row per representation."""
        subject_sum = self.compute_subject_vectors(book_indices).sum(axis=0)
        description_sum = self.get_description_vectors(book_indices).sum(axis=0)
        return np.stack(
            [
                self.tags @ self.tags[book_indices].sum(axis=0),
                (self.tags @ (self.projection @ subject_sum)) * self.subject_scales,
                (self.descriptions @ description_sum)[self.description_rows],
            ]
        )

    def compute_similarities(self, first_indices: Indices, second_indices: Indices) -> Floats32:
        """Return the mean cosine of each pair, over the representations that both books have."""
        cosine_sums = reduce(iadd, self._iter_cosines(first_indices, second_indices))
        return self.average_cosines(cosine_sums, first_indices[:, None], second_indices)

    def average_cosines(
        self, cosine_sums: Floats32, first_indices: Indices, second_indices: Indices
    ) -> Floats32:
        """Divide `cosine_sums` by the count of representations in both books, with broadcasting."""
        representation_counts = np.uint8(2) * (
            self.has_tags[first_indices] & self.has_tags[second_indices]
        )
        representation_counts += (
            self.has_description[first_indices] & self.has_description[second_indices]
        )
        return np.asarray(cosine_sums / np.maximum(representation_counts, np.uint8(1)))

    def score_tag_query(self, weights: Floats32) -> Floats32:
        """Return each book's mean tag and subject cosine with `weights`, times their norm."""
        subject_vector = normalize_rows(weights @ self.projection) * np.linalg.norm(weights)
        subject_scores = (self.tags @ (self.projection @ subject_vector)) * self.subject_scales
        return np.asarray((self.tags @ weights + subject_scores) / 2)

    def list_tags(self, book_index: int, weights: Floats32) -> list[str]:
        """Return the book's tags that are nonzero in `weights`, by descending weight product."""
        products = self.tags[[book_index]].toarray()[0] * weights
        tag_indices = np.flatnonzero(products)
        return [
            self.tag_names[tag]
            for tag in tag_indices[np.argsort(-products[tag_indices], kind="stable")]
        ]

    def add_description(self, book_index: int, vector: Floats32) -> "ContentVectors":
        """Return a copy in which the uncentred `vector` is the description at `book_index`."""
        rows = self.description_rows + 1
        rows[book_index] = 0
        descriptions = np.vstack(
            [normalize_rows(vector - self.description_mean), self.descriptions]
        )
        return replace(self, description_rows=rows, descriptions=descriptions)

    def compute_dense_features(self, component_count: int) -> Floats32:
        """Return regressors for all books, as two blocks of columns with rows of unit length.

        The blocks are up to `component_count` leading subject components, and as many principal
        components of the descriptions. A book without tags or a description has zeros there.
        """
        subjects = self.tags @ np.ascontiguousarray(self.projection[:, :component_count])
        axes = np.linalg.eigh(self.descriptions.T @ self.descriptions)[1][:, ::-1]
        descriptions = normalize_rows(self.descriptions @ axes[:, :component_count])
        return np.hstack([normalize_rows(subjects), descriptions[self.description_rows]])


def load_content_vectors(
    book_content: Table, tag_vectors: Table, book_ids: pa.ChunkedArray
) -> ContentVectors | None:
    """Return the vectors of `book_ids`, in that order, or None if none of them has content."""
    if not book_content.get_file().exists():
        return None
    table = book_content.read()
    row_indices = pc.index_in(book_ids.cast(pa.string()), table["book_id"])
    if row_indices.null_count == len(row_indices):
        return None
    # The mean is over all books, so that the vectors do not depend on `book_ids`.
    all_descriptions = _convert_to_matrix(table["description_vector"])
    mean = all_descriptions.sum(axis=0) / np.float32(max(len(all_descriptions), 1))
    table = table.take(row_indices)
    vocabulary = tag_vectors.read()
    offsets = np.append(
        0, _convert_to_array(pc.list_value_length(table["tags"]), np.int32).cumsum()
    ).astype(np.int32)  # With int64 offsets, SciPy would widen the column indices too.
    weights = _convert_to_array(pc.list_flatten(table["tag_weights"]), np.float32)
    column_indices = _convert_to_array(pc.list_flatten(table["tags"]), np.int32)
    norms = _convert_to_array(table["subject_norm"], np.float32)
    is_described = (
        _convert_to_array(pc.list_value_length(table["description_vector"]), np.int32) > 0
    )
    descriptions = _convert_to_matrix(table["description_vector"]).reshape(
        is_described.sum(), len(mean)
    )
    del table
    pa.default_memory_pool().release_unused()
    return ContentVectors(
        tags=csr_array((weights, column_indices, offsets), (len(book_ids), len(vocabulary))),
        tag_names=vocabulary["tag"].to_pylist(),
        projection=_convert_to_matrix(vocabulary["vector"]),
        subject_scales=np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0),
        description_rows=np.where(is_described, is_described.cumsum() - 1, len(descriptions)),
        descriptions=normalize_rows(np.vstack([descriptions, mean]) - mean),
        description_mean=mean,
    )


def _convert_to_array[T: np.generic](column: pa.ChunkedArray, dtype: type[T]) -> NDArray[T]:
    """Convert a numeric column, with 0 for null. A Python scalar would make Arrow import pandas."""
    values = np.zeros(len(column), dtype)
    values[to_mask(pc.is_valid(column))] = to_array(column.drop_null())
    return values


def _convert_to_matrix(column: pa.ChunkedArray) -> Floats32:
    return to_array(column.drop_null()).astype(np.float32, copy=False)
