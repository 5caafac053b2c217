"""The terminal output of `bookdim concept`."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from bookdim_pipeline.cli import phrases
from bookdim_pipeline.cli.layout import print_lines
from bookdim_pipeline.core.significance import decide_claims, format_p_value
from bookdim_pipeline.core.types import Row

MAX_QUOTED_ROWS = 10
MAX_ROWS_WITH_ALL_QUOTES = 4  # A longer result has one quote for each row.


def print_concept(text: str, rows: Sequence[Row]) -> None:
    """Print the shares of `measure_concept` for the concept `text`."""
    print_lines(_format_concept(text, rows))


def print_sentences(rows: Sequence[Row]) -> None:
    """Print the rows of `ConceptResult.select_sentences` under the title of each book."""
    lines = []
    for (_, title), book_rows in groupby(rows, lambda row: (row["book_id"], row["title"])):
        lines += ["", title]
        for row in book_rows:
            stars_text = f" ({_format_stars(row['rating'])})" if row["rating"] else ""
            lines.append(f"  “{row['sentence']}”{stars_text}")
    print_lines(lines[1:])


def _format_stars(rating: float) -> str:
    return f"{rating:g} {'star' if rating == 1 else 'stars'}"


def _format_concept(text: str, rows: Sequence[Row]) -> Iterator[str]:
    yield f"Reviews that raise “{text}”:"
    has_groups = "group" in rows[0]
    quote_count = None if len(rows) <= MAX_ROWS_WITH_ALL_QUOTES else 1
    for _, numbered_rows in groupby(enumerate(rows), lambda pair: pair[1]["book_id"]):
        for offset, (index, row) in enumerate(numbered_rows):
            if has_groups and not offset:
                yield from ("", row["title"])
            yield _format_share(row, row["group"] if has_groups else row["title"])
            for quote in row["quotes"][:quote_count] if index < MAX_QUOTED_ROWS else []:
                yield f"    “{quote}”"
    if not any(row["match_count"] for row in rows):
        yield from ("", "No review matches. Try a synonym, or a shorter phrase.")
    elif (p_value := rows[0]["overall_p"]) is not None:
        subject = "groups" if has_groups else "books"
        is_significant = decide_claims([p_value]).is_significant[0]
        outcome = "differ" if is_significant else "do not clearly differ"
        conclusion = f"At equal review length, the {subject} {outcome} ({format_p_value(p_value)})."
        if any(row["difference"] for row in rows):
            conclusion += f" “Higher” and “lower” mark a clear difference from the other {subject}."
        yield from ("", f"{conclusion} {phrases.P_VALUE_DEFINITION}")
    yield phrases.INTERVAL_DEFINITION


def _format_share(row: Row, label: str) -> str:
    difference_text = f"; {row['difference']}" if row["difference"] else ""
    return (
        f"  {label}: {row['share']:.0%} ({row['share_low']:.0%} to {row['share_high']:.0%}), "
        f"{row['match_count']:,} of {row['review_count']:,}{difference_text}"
    )
