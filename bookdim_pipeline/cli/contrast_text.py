"""The terminal output of `bookdim contrast`: a block of sentences for each comparison."""

from collections.abc import Iterator, Sequence

from bookdim_pipeline.cli import phrases
from bookdim_pipeline.cli.layout import print_lines
from bookdim_pipeline.core.significance import format_p_value
from bookdim_pipeline.core.types import Row

_MEASURE_LABELS = {"entropy": "Variety (entropy)", "content": "Content", "stars": "Mean stars"}


def print_contrast(rows: Sequence[Row]) -> None:
    """Print the rows of `compute_contrast`, with the measures of each comparison together."""
    comparisons: dict[tuple[str, str | None], list[Row]] = {}
    for row in sorted(rows, key=lambda row: row["against"] is not None):
        comparisons.setdefault((row["group"], row["against"]), []).append(row)
    lines = [line for block in comparisons.values() for line in ("", *_format_block(block))]
    print_lines([*lines[1:], "", " ".join(_define_terms(rows))])


def _define_terms(rows: Sequence[Row]) -> Iterator[str]:
    paired_measures = {row["measure"] for row in rows if row["against"] is not None}
    if paired_measures - {"content"}:
        yield "A signed number is the first group's value minus the second's."
        yield phrases.INTERVAL_DEFINITION
    if "content" in paired_measures:
        yield "The distance is 0 if both groups write about the same things."
    yield phrases.P_VALUE_DEFINITION
    if any(row.get("p_holm") is not None for row in rows):
        yield "A corrected p allows for the number of comparisons."


def _format_block(rows: Sequence[Row]) -> Iterator[str]:
    group = rows[0]["group"]
    reference_group = rows[0]["against"]
    yield f"{group} against {reference_group}:" if reference_group else f"Among {group}:"
    for row in rows:
        yield f"  {_MEASURE_LABELS[row['measure']]}: {_format_outcome(row)}"
        yield f"    {_format_statistics(row)}"
        for suffix, label in (("", group), ("_against", reference_group)):
            for kind in ("topics", "words"):
                if terms := row.get(f"{kind}{suffix}"):
                    yield f"    {kind.title()} more frequent in {label}: {'; '.join(terms)}"


def _format_outcome(row: Row) -> str:
    if not row["significant"]:
        return "no clear difference."
    if row["against"] is None:
        return "at least two of them differ."
    if row["measure"] == "content":
        return "they write about different things."
    return f"higher for {row['group'] if row['difference'] > 0 else row['against']}."


def _format_statistics(row: Row) -> str:
    is_corrected = row.get("p_holm") is not None
    p_text = format_p_value(row["p_holm"] if is_corrected else row["p"])
    if row["against"] is None:
        return p_text
    if row["measure"] == "content":
        estimate_text = f"distance {row['difference']:.3f}"
    else:
        format_spec = "+.4f" if row["measure"] == "entropy" else "+.2f"
        estimate_text = f"{row['difference']:{format_spec}} ({row['low']:{format_spec}} to {row['high']:{format_spec}})"
    book_count_text = f" in {row['n_books']:,} books" if row["n_books"] > 2 else ""
    return (
        f"{estimate_text}, {'corrected ' if is_corrected else ''}{p_text}, "
        f"from {row['n_reviews']:,} and {row['n_reviews_against']:,} reviews{book_count_text}"
    )
