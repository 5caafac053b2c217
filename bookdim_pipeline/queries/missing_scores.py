"""The explainer of missing scores for a data directory's published tables."""

from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.missing_scores import INPUT_TABLES, MissingScoreExplainer, Score
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import Connection, connect_duckdb
from bookdim_pipeline.storage.manifest_file import read_skip_reasons
from bookdim_pipeline.storage.tables import Table

_RUN_LEADS = {
    "entropy": "No book is scored for how many-sided it is.",
    "appeal": "There are no gems or picks.",
}


def open_explainer(
    data_directory: DataDirectory, connection: Connection | None = None
) -> MissingScoreExplainer:
    """Return an explainer that queries on `connection`, or on a new one."""
    tables = [table for table in map(data_directory.get_table, INPUT_TABLES) if table.path.exists()]
    return MissingScoreExplainer(
        connection or connect_duckdb(),
        {table.name: table for table in tables},
        read_skip_reasons(data_directory),
    )


def explain_absent_scores(data_directory: DataDirectory, score: Score) -> str:
    """Return sentences that say that no book of the published run has `score`, and why."""
    reason = open_explainer(data_directory).explain_run(score)
    return f"{_RUN_LEADS[score]} {reason.sentence}" if reason else _RUN_LEADS[score]


def require_scores(data_directory: DataDirectory, score: Score) -> Table:
    """Return book_entropy or book_appeal. Raise BookdimError with the reason if it is absent."""
    has_run = data_directory.get_table("row_counts").path.exists()
    if has_run and not data_directory.get_table(f"book_{score}").path.exists():
        raise BookdimError(explain_absent_scores(data_directory, score))
    return data_directory.require_table(f"book_{score}")
