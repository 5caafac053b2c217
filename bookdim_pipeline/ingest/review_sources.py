"""Names the source of the reviews in each file, for those without a source column."""

import os
from collections.abc import Sequence
from pathlib import Path

from bookdim_pipeline.ingest.dump import DumpFile


def name_review_sources(files: Sequence[DumpFile]) -> dict[int, str]:
    """Map the rank of each of `files` to its source. The result is empty if there is only one.

    The source is the site of a recognised layout. For a plain table it is the file, or the
    directory, directly below the common directory of the plain tables.
    """
    paths = {file.rank: Path(file.file) for file in files if file.source.startswith("plain")}
    depth = len(os.path.commonprefix([path.parent.parts for path in paths.values()]))
    names = {file.rank: file.source for file in files} | {
        rank: path.parts[depth] for rank, path in paths.items()
    }
    return names if len({*names.values()}) > 1 else {}
