"""Construction of book_content and tag_vectors."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from bookdim_pipeline.content.tags import build_subject_tag_query
from bookdim_pipeline.storage.arrays import to_column
from bookdim_pipeline.storage.duckdb_utils import Connection
from bookdim_pipeline.storage.tables import Table

MAX_TAGS = 10_000
MIN_TAG_BOOKS = 2  # A tag of one book links no two books.
TF_EXPONENT = 0.5
IDF_EXPONENT = 1.5
COMPONENT_COUNT = 256
SINGULAR_VALUE_EXPONENT = 0.25  # 1 would be the plain SVD, and 0 would whiten it fully.
ITERATION_COUNT = 4
MAX_SVD_BOOKS = 50_000
BLOCK_ROWS = 20_000


class ContentTables(NamedTuple):
    book_content: pa.Table
    tag_vectors: pa.Table


def build_content_tables(
    connection: Connection,
    books: Table,
    described_ids: pa.Array,
    description_vectors: NDArray[np.float32],
) -> ContentTables:
    """Return both tables. `description_vectors` has a row for each of `described_ids`."""
    connection.register("described_books", pa.table({"book_id": described_ids}))
    connection.execute(f"""
        CREATE TEMP TABLE tag_frequencies AS {build_subject_tag_query(books.scan)};
        CREATE TEMP TABLE vocabulary AS
        SELECT tag, count(*) AS book_count,
            ln((SELECT count(DISTINCT book_id) + 1 FROM tag_frequencies) / book_count) AS idf,
            (row_number() OVER (ORDER BY book_count DESC, tag) - 1)::INTEGER AS tag_index
        FROM tag_frequencies GROUP BY tag HAVING book_count >= {MIN_TAG_BOOKS}
        ORDER BY tag_index LIMIT {MAX_TAGS}""")
    vocabulary = connection.sql("FROM vocabulary ORDER BY tag_index").to_arrow_table()
    book_ids = connection.sql("""
        SELECT book_id FROM tag_frequencies SEMI JOIN vocabulary USING (tag)
        UNION FROM described_books ORDER BY book_id""").to_arrow_table()["book_id"]
    if not len(book_ids):
        return ContentTables(pa.table({}), pa.table({}))
    connection.register(
        "book_rows",
        pa.table({"book_id": book_ids, "row": np.arange(len(book_ids), dtype=np.int32)}),
    )
    cells = connection.sql(f"""
        SELECT row, tag_index, (frequency ** {TF_EXPONENT} * idf ** {IDF_EXPONENT})::FLOAT AS weight
        FROM tag_frequencies JOIN vocabulary USING (tag) JOIN book_rows USING (book_id)""").fetchnumpy()
    shape = (len(book_ids), len(vocabulary))
    weights = csr_array((cells["weight"], (cells["row"], cells["tag_index"])), shape)
    norms = np.sqrt(weights.power(2).sum(axis=1))
    weights.data /= np.repeat(norms, np.diff(weights.indptr))
    with threadpool_limits(1, "blas"):  # Fixes the summation order on any number of cores.
        projection = compute_tag_projection(weights[:: 1 + shape[0] // MAX_SVD_BOOKS])
    blocks = (weights[start : start + BLOCK_ROWS] for start in range(0, shape[0], BLOCK_ROWS))
    offsets = weights.indptr.astype(np.int32)
    vectors = to_column(description_vectors).take(pc.index_in(book_ids, described_ids))
    columns = {
        "book_id": book_ids,
        "tags": pa.ListArray.from_arrays(offsets, weights.indices),
        "tag_weights": pa.ListArray.from_arrays(offsets, weights.data),
        "subject_norm": np.concatenate([np.linalg.norm(b @ projection, axis=1) for b in blocks]),
        "description_vector": vectors,
    }
    return ContentTables(
        pa.table(columns), vocabulary.append_column("vector", to_column(projection))
    )


def compute_tag_projection(weights: csr_array) -> NDArray[np.float32]:
    """Return the matrix that maps rows of `weights` to subject vectors: latent semantic analysis.

    With weights = U S V', the subject vectors are U S^SINGULAR_VALUE_EXPONENT, truncated to
    COMPONENT_COUNT columns. The low exponent stops the broad genres from dominating a cosine.
    """
    if not weights.nnz:
        return np.zeros((weights.shape[1], 0), np.float32)
    shape = (weights.shape[1], min(COMPONENT_COUNT, *weights.shape))
    basis = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(ITERATION_COUNT):  # Randomized subspace iteration.
        basis = np.linalg.qr(weights.T @ (weights @ basis))[0]
    reduced_weights = weights @ basis
    eigenvalues, eigenvectors = np.linalg.eigh((reduced_weights.T @ reduced_weights).astype(float))
    component_indices = np.flatnonzero(eigenvalues > 1e-4 * eigenvalues[-1])[::-1]
    scale = eigenvalues[component_indices] ** ((SINGULAR_VALUE_EXPONENT - 1) / 2)
    return np.asarray(basis @ (eigenvectors[:, component_indices] * scale), np.float32)
