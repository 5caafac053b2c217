"""The terminal output of the quality checks: in full, and as a summary beside a ranking."""

from collections import Counter
from collections.abc import Sequence

from bookdim_pipeline.cli.layout import print_lines
from bookdim_pipeline.cli.output import print_status
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.quality_checks import OUTCOME_LABELS, Check
from bookdim_pipeline.queries.checks import RANKING_NAMES, RankingName, list_checks
from bookdim_pipeline.storage.data_directory import DataDirectory

_SUBJECTS = {"entropy": "the entropy ranking", "gems": "the gems ranking", "picks": "the picks"}
_OUTCOME_PHRASES = {True: "passed", False: "failed", None: "had too little data to tell"}


def print_all_checks(data_directory: DataDirectory, with_statistics: bool) -> None:
    """Print each check's question, outcome and answer. Raise BookdimError if there is none."""
    data_directory.require_table("row_counts")
    lines = []
    for ranking in RANKING_NAMES:
        if checks := list_checks(data_directory, ranking):
            lines += ["", f"Checks of {_SUBJECTS[ranking]}:"]
        for check in checks:
            lines += [f"  {check.question}", f"    {_format_answer(check)}"]
            if with_statistics and check.statistics:
                lines.append(f"    {check.statistics} Source: {check.source}.")
    if not lines:
        raise BookdimError(
            f"The tables in {data_directory.root} predate the checks. `bookdim run` rebuilds them."
        )
    print_lines(lines[1:])


def print_check_warnings(
    data_directory: DataDirectory,
    ranking: RankingName,
    with_summary: bool,
    sort_column: str | None = None,
) -> None:
    """Print each failed check of `ranking` on stderr, and with `with_summary` the outcome counts."""
    checks = list_checks(data_directory, ranking, sort_column)
    if with_summary and checks:
        print_status(f"{summarize_checks(ranking, checks)} `bookdim checks` explains them.")
    prefix = "  " if with_summary else f"A check of {_SUBJECTS[ranking]} fails. "
    for line in describe_failed_checks(checks):
        print_status(prefix + line)


def summarize_checks(ranking: RankingName, checks: Sequence[Check]) -> str:
    """Return a sentence with the number of `checks` that have each outcome."""
    counts = Counter(check.passed for check in checks)
    clauses = [f"{counts[key]} {phrase}" for key, phrase in _OUTCOME_PHRASES.items() if counts[key]]
    return f"Checks of {_SUBJECTS[ranking]}: {', '.join(clauses)}."


def describe_failed_checks(checks: Sequence[Check]) -> list[str]:
    """Return the question and the answer of each failed one of `checks`."""
    return [f"{c.question} {_format_answer(c)}" for c in checks if c.passed is False]


def _format_answer(check: Check) -> str:
    return f"{OUTCOME_LABELS[check.passed]}. {check.answer}"
