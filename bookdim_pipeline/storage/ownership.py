"""File ownership: bookdim replaces or deletes only the files that it wrote.

Every output whose path a user's file could have goes through `OwnedFiles`, which distinguishes
three cases:

- The content matches the manifest. The file is replaced.
- It does not match, but the file is recognizably bookdim's: it is corrupt or edited, or predates
  the manifest. The file is backed up, and then replaced.
- Anything else is the user's, and the command fails before it changes any file.
"""

import glob
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.hashing import hash_file
from bookdim_pipeline.storage.atomic import (
    flush_to_disk,
    link_or_copy,
    make_temp_path,
    replace_path,
)
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache

BACKUP_DIRECTORY_NAME = ".bookdim-backups"


class OwnedFiles:
    """A set of output files in `directory` that is replaced as a unit.

    In a `with` block, write each new file to `stage_file(name)`, then call `commit_files()`.
    Without a commit, the directory's files are unchanged. Symbolic links are written through.

    Args:
        directory: The directory that file names are relative to.
        manifest_path: The file that records the content hashes of the set.
        option: The command-line option that selects `directory`, for error messages.
        recognized_names: Files that are bookdim's even if their content is not in the manifest.
    """

    def __init__(
        self,
        directory: Path,
        manifest_path: Path,
        option: str,
        recognized_names: Iterable[str] = (),
    ) -> None:
        self.directory = directory
        self._manifest_path = manifest_path
        self._option = option
        self._recognized_names = set(recognized_names)
        self._hashes: dict[str, list[str]] = read_json_cache(manifest_path)
        self._temp_paths: dict[str, Path] = {}
        self._backup_directory = directory / BACKUP_DIRECTORY_NAME / str(time.time_ns())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.discard_staged_files()

    def is_unmodified(self, name: str) -> bool:
        """Return whether the file has exactly the content that bookdim wrote."""
        path = self.directory / name
        return name in self._hashes and path.is_file() and hash_file(path) in self._hashes[name]

    def is_owned(self, name: str) -> bool:
        return name in self._recognized_names or self.is_unmodified(name)

    def require_replaceable(self, name: str) -> None:
        """Raise BookdimError if writing `name` would replace a file that is not bookdim's."""
        path = self.directory / name
        # A parent that is a regular file also blocks the write.
        existing_path = next(entry for entry in (path, *path.parents) if entry.exists())
        if not (self.is_owned(name) if existing_path == path else existing_path.is_dir()):
            raise BookdimError(
                f"Refusing to replace {existing_path}: bookdim did not write it, or it was modified "
                f"since. Move it, or choose another directory with {self._option}."
            )

    def stage_file(self, name: str) -> Path:
        """Return the temporary path to write the new content of `name` to."""
        self.require_replaceable(name)
        target = (self.directory / name).resolve()
        for stale_temp_path in target.parent.glob(f".{glob.escape(target.name)}.????????.draft"):
            stale_temp_path.unlink()  # left by a killed process
        self._temp_paths[name] = make_temp_path(target)
        return self._temp_paths[name]

    def discard_staged_files(self) -> None:
        while self._temp_paths:
            self._temp_paths.popitem()[1].unlink(missing_ok=True)

    def back_up_if_modified(self, name: str) -> None:
        path = self.directory / name
        if path.exists() and path.stat().st_size and not self.is_unmodified(name):
            backup_path = self._backup_directory / name
            link_or_copy(path.resolve(), backup_path)
            progress.emit_warning(
                f"{path} could not be verified, so a copy is kept at {backup_path}."
            )

    def commit_files(self, before_renames: Callable[[], object] = lambda: None) -> list[Path]:
        """Install the staged files, delete the set's other files, and return the installed paths.

        Everything that needs disk space happens first. `before_renames` is called next, so that
        its change and this one are as close to simultaneous as possible.
        """
        new_hashes = {name: [hash_file(path)] for name, path in self._temp_paths.items()}
        unused_names = sorted({*self._hashes, *self._recognized_names} - {*new_hashes})
        obsolete_names = list(filter(self.is_owned, unused_names))
        for name, temp_path in self._temp_paths.items():
            self.require_replaceable(name)
            flush_to_disk(temp_path)
        for name in (*new_hashes, *obsolete_names):
            self.back_up_if_modified(name)
        # Both versions are recorded during the renames, so a kill leaves every file owned.
        merged_hashes = {
            name: self._hashes.get(name, []) + file_hashes
            for name, file_hashes in new_hashes.items()
        }
        write_json_cache(self._manifest_path, self._hashes | merged_hashes)
        before_renames()
        for name, temp_path in self._temp_paths.items():
            replace_path(temp_path, (self.directory / name).resolve())
        for name in obsolete_names:
            (self.directory / name).resolve().unlink()
        for name in unused_names:
            if (path := self.directory / name).exists():
                progress.emit_warning(f"{path} is out of date, but is kept because it was edited.")
        self._hashes = new_hashes
        write_json_cache(self._manifest_path, new_hashes)
        return [self.directory / name for name in new_hashes]
