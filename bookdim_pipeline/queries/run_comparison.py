"""The comparison of two data directories, or of one with its previous run."""

import pandas as pd

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.ranking_changes import list_ranking_changes
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.previous_run import get_previous_run, load_score_tables
from bookdim_pipeline.storage.snapshots import retry_on_snapshot_change


@retry_on_snapshot_change
def compare_runs(
    data_directory: DataDirectory, baseline_directory: DataDirectory | None, top_count: int
) -> pd.DataFrame:
    """List the changes in the top `top_count` since `baseline_directory` or the previous run.

    Raises:
        BookdimError: There is no previous run, or the runs have no ranking in common.
    """
    if baseline_directory is None:
        baseline_directory = get_previous_run(data_directory)
        if not baseline_directory.tables.exists():
            raise BookdimError(
                f"{data_directory.root} has no previous run with different scores. Name another "
                "data directory, or compare after the next `bookdim run` that changes them."
            )
    changes = list_ranking_changes(
        load_score_tables(baseline_directory), load_score_tables(data_directory), top_count
    )
    if changes is None:
        raise BookdimError(
            f"{data_directory.root} and {baseline_directory.root} have neither hidden_gems nor book_entropy in "
            "common. `bookdim run INPUT` builds them."
        )
    return changes
