"""The output of `bookdim compare`."""

from collections.abc import Iterator
from itertools import groupby
from typing import cast

import pandas as pd

from bookdim_pipeline.cli import phrases
from bookdim_pipeline.cli.destination import Destination
from bookdim_pipeline.cli.layout import Entry, print_entries, print_lines
from bookdim_pipeline.cli.output import print_status
from bookdim_pipeline.cli.rows import encode_json, write_rows
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.entropy.diagnostics import compare_rankings
from bookdim_pipeline.queries.run_comparison import compare_runs
from bookdim_pipeline.ranking_changes import NOISE
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.snapshots import read_table

_RANKING_HEADINGS = {"gems": "Hidden gems", "entropy": "Most many-sided books"}
_CHANGE_PHRASES = {
    "entered": "entered the list",
    "left": "left the list",
    "rose": "its score rose",
    "fell": "its score fell",
}


def write_comparison(
    data_directory: DataDirectory,
    other_directory: DataDirectory | None,
    top_count: int,
    changes_only: bool,
    destination: Destination,
) -> None:
    """Write the entropy agreement with `other_directory`, the changes, or in a terminal both."""
    if other_directory and not changes_only:
        runs = (data_directory, other_directory)
        if all(run.get_table("book_entropy").path.exists() for run in runs):
            current_entropy, other_entropy = (read_table(run, "book_entropy") for run in runs)
            rows = _convert_to_rows(compare_rankings(current_entropy, other_entropy, top_count))
            if destination.format != "table":
                write_rows(rows, destination)
                return
            print_lines(_describe_agreement(rows, top_count))
    changes = compare_runs(data_directory, other_directory, top_count)
    is_noise = changes["cause"] == NOISE
    print_status(
        f"Changes in the top {top_count:,}: {(~is_noise).sum():,} real, and {is_noise.sum():,} "
        "entries or exits that chance could explain."
    )
    if destination.format == "table":
        _print_changes(_convert_to_rows(changes[~is_noise]))
    elif len(changes):
        write_rows(_convert_to_rows(changes), destination)
    elif destination.format == "json":
        destination.write(encode_json([]))
    elif destination.format == "csv":
        destination.write(f"{','.join(changes.columns)}\n".encode())
    else:
        write_rows([dict.fromkeys(changes.columns)], destination)


def _describe_agreement(rows: list[Row], top_count: int) -> Iterator[str]:
    yield "How well the two runs agree on the order of the books that both scored:"
    for row in rows:
        agreement_text = "too few books to tell"
        if row["spearman"] is not None:
            agreement_text = (
                f"{row['spearman']:.2f} ({row['low']:.2f} to {row['high']:.2f}) over "
                f"{row['n_books']:,} books; {row[f'shared_of_top_{top_count}']} in both top "
                f"{top_count:,}s"
            )
        yield f"  {phrases.SCORE_NAMES[row['score']].capitalize()}: {agreement_text}"
    yield (
        "1 means the same order and 0 an unrelated one (Spearman's correlation). "
        f"{phrases.INTERVAL_DEFINITION}"
    )
    yield ""


def _print_changes(changes: list[Row]) -> None:
    for ranking, rows in groupby(changes, lambda row: row["ranking"]):
        print_lines(["", f"{_RANKING_HEADINGS[ranking]}:"])
        print_entries(
            [Entry(r["title"], phrases.format_byline(r), [_describe_change(r)]) for r in rows]
        )


def _describe_change(row: Row) -> str:
    name, format_spec = ("appeal", ".0%") if row["ranking"] == "gems" else ("entropy", ".3f")
    clauses = [_CHANGE_PHRASES[row["change"]]]
    clauses += [
        f"{verb} no. {row[column]:,}"
        for verb, column in (("was", "rank_before"), ("now", "rank"))
        if row[column] is not None
    ]
    if row["score_before"] is None or row["score"] is None:
        clauses.append(row["cause"])
    else:
        clauses.append(
            f"{name} went from {row['score_before']:{format_spec}} to {row['score']:{format_spec}}"
        )
    return phrases.join_clauses(clauses)


def _convert_to_rows(frame: pd.DataFrame) -> list[Row]:
    records = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return cast(list[Row], records)
