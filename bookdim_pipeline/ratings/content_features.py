"""Tag and description vectors as regressors of the rating model's book prior."""

from dataclasses import replace

from threadpoolctl import threadpool_limits

from bookdim_pipeline.ratings.loading import RatingDataset
from bookdim_pipeline.storage.tables import Table

COMPONENT_COUNT = 48  # Of the subject vectors, and of the description vectors.


def add_content_features(
    dataset: RatingDataset, book_content: Table, tag_vectors: Table
) -> RatingDataset:
    """Return `dataset` with `ratings.content_features`, or unchanged if no book has content."""
    from bookdim_pipeline.content.vectors import load_content_vectors  # SciPy is slow to import

    content = load_content_vectors(book_content, tag_vectors, dataset.book_ids)
    if content is None:
        return dataset
    with threadpool_limits(1, "blas"):  # Fixes the summation order on any number of cores.
        features = content.compute_dense_features(COMPONENT_COUNT)
    return dataset._replace(ratings=replace(dataset.ratings, content_features=features))
