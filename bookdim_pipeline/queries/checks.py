"""The quality checks of each published ranking."""

from typing import Literal

from bookdim_pipeline import quality_checks
from bookdim_pipeline.schemas.metadata import EntropyAttributes, RunAttributes
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.snapshots import retry_on_snapshot_change

type RankingName = Literal["entropy", "gems", "picks"]
RANKING_NAMES: tuple[RankingName, ...] = ("entropy", "gems", "picks")


@retry_on_snapshot_change
def list_checks(
    data_directory: DataDirectory, ranking: RankingName, sort_column: str | None = None
) -> list[quality_checks.Check]:
    """Return the checks of `ranking`, or none if the run did not build it.

    `sort_column` selects the entropy score, and defaults to the run's ranking column. Tables that
    do not record their run's settings have no checks.
    """
    get_table = data_directory.get_table
    settings = get_table("row_counts").read_attributes(RunAttributes).settings
    scores = get_table("book_entropy" if ranking == "entropy" else "book_appeal")
    if not (settings and scores.path.exists()):
        return []
    if ranking == "entropy":
        default_column = scores.read_attributes(EntropyAttributes).ranking_column
        diagnostics = get_table("entropy_diagnostics")
        return quality_checks.run_entropy_checks(diagnostics, sort_column or default_column)
    if ranking == "gems":
        return [
            *quality_checks.run_backtest_checks(get_table("backtest"), settings["appeal_method"]),
            quality_checks.check_predictions(get_table("model_evaluation"), settings["engine"]),
        ]
    return [quality_checks.check_picks(get_table("recommendation_evaluation"))]
