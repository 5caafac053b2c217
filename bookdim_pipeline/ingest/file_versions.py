"""Detection of the input files that a newer file of the same name replaces."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from bookdim_pipeline.ingest.files import (
    normalize_file_name,
)
from bookdim_pipeline.ingest.format_detection import (
    InputFile,
)
from bookdim_pipeline.ingest.table_structure import iter_structures


class FileTimestamps(NamedTuple):
    """Sort key for files, oldest first: the time of discovery, then the modification time."""

    first_seen: float
    modified: int


class _FileVersion(NamedTuple):
    """One of several files with the same name and layout. The newest sorts last."""

    first_seen: float
    is_in_inbox: bool
    modified: int
    path: Path
    dump_root: Path
    sampled_books: frozenset[str]
    is_one_book: bool

    def replaces_version(self, older: "_FileVersion") -> bool:
        """Return whether this file is a new version of `older`, and not another part of the data.

        Parts have different books, and either have equal `first_seen` or hold one book each.
        """
        has_same_first_seen = (
            self.first_seen == older.first_seen and self.is_in_inbox == older.is_in_inbox
        )
        may_be_part = has_same_first_seen or (self.is_one_book and older.is_one_book)
        if (
            may_be_part
            and self.sampled_books
            and self.sampled_books.isdisjoint(older.sampled_books)
        ):
            return False
        return (self.is_in_inbox or older.is_in_inbox) and self.dump_root != older.dump_root


def find_replaced_files(
    files: Sequence[InputFile],
    inbox: Path,
    dump_roots: Mapping[Path, Path],
    get_timestamps: Callable[[Path], FileTimestamps],
) -> dict[Path, Path]:
    """Map each replaced file to its replacement. An inbox file replaces an earlier dump's file.

    `dump_roots` maps each file to the input or inbox subdirectory that contains it.
    """

    def build_file_version(file: InputFile) -> _FileVersion:
        first_seen, mtime_ns = get_timestamps(file.path)
        sampled_books = _sample_books(file, mtime_ns)
        return _FileVersion(
            first_seen,
            file.path.is_relative_to(inbox),
            mtime_ns,
            file.path,
            dump_roots[file.path],
            frozenset(sampled_books),
            len(sampled_books) > 1 and len(set(sampled_books)) == 1,
        )

    same_name_groups: dict[object, list[InputFile]] = {}
    for file in files:
        if not file.layout.one_reader:
            key = normalize_file_name(file.path), file.layout.name, file.title
            same_name_groups.setdefault(key, []).append(file)
    replacements = {}
    for group in same_name_groups.values():
        if len(group) > 1 and any(file.path.is_relative_to(inbox) for file in group):
            versions = sorted(map(build_file_version, group), reverse=True)
            for index, older in enumerate(versions):
                if newer := next((v for v in versions[:index] if v.replaces_version(older)), None):
                    replacements[older.path] = newer.path
    return replacements


@lru_cache(maxsize=1 << 14)
def _sample_books(file: InputFile, modified: int) -> tuple[str, ...]:
    """Return the book of each of the first rows of `file`. `modified` only keys the cache."""
    fields = {"opinions": ("title", "book_id"), "books": ("book_id", "title")}.get(
        file.layout.role, ()
    )
    column = next((file.names[field] for field in fields if field in file.names), None)
    if column and not file.layout.mapped_ids:  # row numbers are valid only with one dump's id maps
        for structure in iter_structures(file.path, file.encoding):
            if column in structure.columns:
                index = structure.columns.index(column)
                return tuple(
                    row[index] for row in structure.sample if len(row) > index and row[index]
                )
    return ()
