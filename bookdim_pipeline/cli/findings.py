"""The findings that a run ends with: the top books, the checks, and what was skipped and why."""

from collections.abc import Iterator

import pyarrow.compute as pc

from bookdim_pipeline.cli import phrases
from bookdim_pipeline.cli.checks import describe_failed_checks, summarize_checks
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.core.wording import format_count
from bookdim_pipeline.queries.checks import RANKING_NAMES, list_checks
from bookdim_pipeline.queries.missing_scores import explain_absent_scores
from bookdim_pipeline.schemas.metadata import (
    AppealAttributes,
    DumpAttributes,
    EntropyAttributes,
    GemAttributes,
)
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.tables import Table

TOP_BOOK_COUNT = 3


def describe_findings(data_directory: DataDirectory) -> list[str]:
    """Return the lines that summarize the published tables, with a blank line before each section."""
    sections = (_describe_input, _describe_entropy, _describe_gems, _describe_checks)
    section_lines = (list(describe_section(data_directory)) for describe_section in sections)
    return [line for lines in section_lines if lines for line in ("", *lines)]


def _describe_input(data_directory: DataDirectory) -> Iterator[str]:
    if data_directory.get_table("dump_files").read_attributes(DumpAttributes).is_synthetic:
        yield "These books, readers and reviews are invented."
    rejected_rows = data_directory.get_table("rejected_rows")
    if rejected_count := rejected_rows.metadata.row_count:
        yield f"Rows that could not be read: {rejected_count:,}. See {rejected_rows.path}."


def _describe_entropy(data_directory: DataDirectory) -> Iterator[str]:
    table = data_directory.get_table("book_entropy")
    column = table.read_attributes(EntropyAttributes).ranking_column
    scored_count = len(table.read([column]).drop_null()) if table.path.exists() else 0
    if not scored_count:
        yield explain_absent_scores(data_directory, "entropy")
        return
    yield f"Most many-sided, of {format_count(scored_count, 'scored book')} (`bookdim top entropy` lists more):"
    for rank, book in enumerate(_read_top_books(table, column), 1):
        yield f"  {rank}. {book['title']}{phrases.format_byline(book)}"
    if table.is_partial:
        yield "The time budget ran out, so these scores are provisional. The next run continues."
    elif unscored_count := data_directory.get_table("unscored_books").metadata.row_count:
        yield (
            f"{format_count(unscored_count, 'reviewed book')} had too few usable reviews. "
            "`bookdim book TITLE` gives the reason."
        )


def _describe_gems(data_directory: DataDirectory) -> Iterator[str]:
    appeal, gems = map(data_directory.get_table, ("book_appeal", "hidden_gems"))
    if not appeal.path.exists():
        yield explain_absent_scores(data_directory, "appeal")
        return
    books_text = format_count(appeal.metadata.row_count, "book")
    if not (gem_count := gems.metadata.row_count):
        yield (
            f"Appeal is estimated for {books_text}. There are no hidden gems: "
            f"{gems.read_attributes(GemAttributes).empty_reason}. The most surely liked:"
        )
    else:
        yield f"Top hidden gems, of {gem_count:,} among {books_text} (`bookdim top gems` lists more):"
    top_books = _read_top_books(gems, "rank", "ascending") or _read_top_books(appeal, "appeal_low")
    for rank, book in enumerate(top_books, 1):
        yield f"  {rank}. {book['title']}{phrases.format_byline(book)}: appeal {phrases.format_estimate(book, 'appeal', '.0%')}"
    like_description = appeal.read_attributes(AppealAttributes).like_description
    yield f"{phrases.define_appeal(like_description)} {phrases.RANGE_DEFINITION}"


def _read_top_books(table: Table, column: str, order: str = "descending") -> list[Row]:
    """Return the first rows by `column`, with ties broken by id as `bookdim book` breaks them."""
    keys = table.read([column, "book_id"])
    indices = pc.sort_indices(keys, [(column, order), ("book_id", "ascending")]).to_numpy()
    row_count = min(TOP_BOOK_COUNT, len(keys) - keys[column].null_count)
    return table.take(indices[:row_count].astype(int)).to_pylist() if row_count else []


def _describe_checks(data_directory: DataDirectory) -> Iterator[str]:
    checks_by_ranking = {ranking: list_checks(data_directory, ranking) for ranking in RANKING_NAMES}
    for ranking, checks in checks_by_ranking.items():
        if checks:
            yield summarize_checks(ranking, checks)
            yield from (f"  {line}" for line in describe_failed_checks(checks))
    if any(checks_by_ranking.values()):
        yield "`bookdim checks` explains each check."
