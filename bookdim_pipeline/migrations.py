"""Every special case for data that an earlier format version wrote.

These functions take paths and Arrow objects, so that every layer above `schemas` can call them.
"""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bookdim_pipeline.core.errors import BookdimError

if TYPE_CHECKING:
    import pyarrow as pa

    from bookdim_pipeline.schemas.metadata import TableMetadata

FORMAT_VERSION = 5
READABLE_VERSIONS = range(1, FORMAT_VERSION + 1)
RETIRED_TABLES = ("book_themes",)  # readable until the next run publishes
# SQL for the search keys of `editions`, which formats 1 and 2 did not store.
SEARCH_TITLE_SQL = "coalesce(search_title, bare_title_key(title))"
SEARCH_AUTHOR_SQL = "coalesce(search_author, bare_title_key(coalesce(author, '')))"
ARTICLE_OPTIONS_SINCE_FORMAT_3 = {
    "remove_names": False,
    "headline": "entropy",
    "topic_books": 0,
    "allowed_error": 0.0012,
}


def upgrade_options(options: Mapping[str, Any], version: int) -> dict[str, Any]:
    """Add the settings that the article preset has gained since format `version`."""
    is_article = options.get("sampling") == "first" and not options.get("clean_reviews", True)
    return {**options, **(ARTICLE_OPTIONS_SINCE_FORMAT_3 if is_article and version < 3 else {})}


def validate_format_1_file(path: Path) -> bool:
    """Validate a file without a checksum: it must decode, and its vectors must have unit length."""
    import numpy as np
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        for batch in file.iter_batches(4096):
            if "vector" in batch.schema.names:
                vectors = batch["vector"].flatten().to_numpy().reshape(len(batch), -1)
                if not np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3):
                    return False
    return True


def _list_unrecorded_files(
    manifest_path: Path, marker_file: str, text_pattern: str, name_pattern: str
) -> list[str]:
    """List the files that a release without manifests wrote in the directory of `manifest_path`.

    The directory is bookdim's if it has no manifest and its `marker_file` matches the regular
    expression `text_pattern`. The result is then the file names that match `name_pattern`.
    """
    marker_path = manifest_path.with_name(marker_file)
    if manifest_path.exists() or not marker_path.is_file():
        return []
    if not re.match(text_pattern, marker_path.read_text("utf-8", errors="replace")):
        return []
    return [
        p.name
        for p in marker_path.parent.iterdir()
        if p.is_file() and re.fullmatch(name_pattern, p.name)
    ]


def list_unrecorded_paper_files(manifest_path: Path) -> list[str]:
    text_pattern = r"# Methods\n\n.*We used bookdim .*\n\nAll settings: "
    figure_pattern = r"(entropy-ranking|entropy-and-rating|topics-\d+|gems)\.(svg|pdf)"
    name_pattern = rf"methods\.md|reviews\.parquet|{figure_pattern}"
    return _list_unrecorded_files(manifest_path, "methods.md", text_pattern, name_pattern)


def list_unrecorded_sample_files(manifest_path: Path) -> list[str]:
    text_pattern = "Every book, author, reader, review and rating here is invented"
    json_pattern = (
        r"goodreads_(books|book_works|book_authors|book_genres_initial|reviews_dedup)\.json"
    )
    csv_pattern = r"(book_id_map|user_id_map|goodreads_interactions)\.csv"
    name_pattern = rf"INVENTED\.md|({json_pattern}|{csv_pattern})\.gz"
    return _list_unrecorded_files(manifest_path, "INVENTED.md", text_pattern, name_pattern)


def remove_format_1_files(internal_directory: Path) -> None:
    """Delete the JSON caches and the staging directory that later formats store elsewhere."""
    for path in internal_directory.glob("*.json"):
        path.unlink(missing_ok=True)
    shutil.rmtree(internal_directory / "pending", ignore_errors=True)


def list_format_1_vector_links(old_cache: Path, new_cache: Path) -> list[tuple[Path, Path]]:
    """Return (source, target) for each cached file that `new_cache` lacks.

    Format 1 keyed a local model's cache on its file listing, and later formats on its content.
    """
    pairs = [(path, new_cache / path.name) for path in old_cache.glob("[!.]*.parquet")]
    return [(source, target) for source, target in pairs if not target.exists()]


def get_vector_buffer(column: "pa.Array") -> "pa.Buffer":
    """Return the float32 data of cached vectors, which formats 1 and 2 stored as lists."""
    import pyarrow as pa

    return (column.flatten() if pa.types.is_list(column.type) else column).buffers()[1]


def get_embedded_text_column(selected_reviews: "pa.Schema") -> str:
    """Return the name of the column that was embedded. Formats 1 and 2 did not mask names."""
    return "embedded_text" if "embedded_text" in selected_reviews.names else "review_text"


def has_packed_factors(book_links: "pa.Schema") -> bool:
    """Return False for format 2, which stored the book factors only in rating_model."""
    return "side" in book_links.names


def has_shared_counts(book_links: Path) -> bool:
    """Return False for formats 2 and 3, which stored no reader counts for the EASE links."""
    import pyarrow.parquet as pq

    return "shared" in pq.read_schema(book_links).names


def require_format_3(row_counts: "TableMetadata") -> None:
    """Raise BookdimError if the published tables predate the metadata that format 3 added."""
    if "settings" not in row_counts.encoded_attributes:
        raise BookdimError(
            "This command needs metadata that an earlier release did not store in these tables. "
            "Run `bookdim run` to rebuild them."
        )
