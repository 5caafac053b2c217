"""Phrases and definitions that the terminal's lists and the workbooks share."""

from collections.abc import Iterable

from bookdim_pipeline.core.types import Row
from bookdim_pipeline.core.wording import format_count

SCORE_NAMES = {
    "entropy_adjusted": "adjusted entropy",
    "entropy": "entropy",
    "vendi": "Vendi score",
    "order2_dimensions": "order-2 dimensions",
    "polarisation": "polarisation",
}
_VARIETY = (
    "measures how many-sided a book is: it is higher when its reviewers write about different "
    "things. That is variety, not merit."
)
SCORE_DEFINITIONS = {
    "entropy_adjusted": f"Entropy {_VARIETY} It is adjusted for the reviews' length and stars.",
    "entropy": f"Entropy {_VARIETY}",
    "vendi": "The Vendi score is the number of unrelated reviews that would be as varied as a "
    "sample of the book's own.",
    "order2_dimensions": "Order-2 dimensions are the number of unrelated reviews that would be as "
    "varied as the book's own. They need fewer reviews than entropy, but have no range, so a small "
    "gap may be chance.",
    "polarisation": "Polarisation is 1 if half of the reviewers love a book and half hate it, and "
    "0 if one side is missing.",
}
RANGE_DEFINITION = "A range in brackets is meant to hold the true value for 95 books in 100."
INTERVAL_DEFINITION = "A range in brackets is meant to hold the true value 95 times in 100."
P_VALUE_DEFINITION = "The value p is how often chance alone would give a difference this large."
PREDICTION_DEFINITION = (
    "The stars are a prediction from your ratings and other readers'. Shared readers are those "
    "who rated both books."
)


def define_appeal(like_description: str) -> str:
    """Return the definition of appeal. `like_description` completes "readers who would ..."."""
    return (
        "Appeal is the estimated share of readers new to a book's author who would "
        f"{like_description or 'like it'}."
    )


def format_estimate(row: Row, column: str, format_spec: str) -> str:
    """Format `row[column]`, and its interval in brackets if it has one."""
    estimate_text = format(row[column], format_spec)
    if row[f"{column}_low"] is None:
        return estimate_text
    return f"{estimate_text} ({row[f'{column}_low']:{format_spec}} to {row[f'{column}_high']:{format_spec}})"


def format_byline(book: Row) -> str:
    """Return the author and year that follow a title, without those that `book` lacks."""
    author_text = f", by {book['author']}" if book["author"] else ""
    return author_text + (f" ({book['year']})" if book.get("year") else "")


def format_genre(book: Row) -> str:
    """Return the book's top genre, or the first part of one such as "mystery, thriller, crime"."""
    return str(book["genre"] or "").partition(",")[0]


def format_times_rated(book: Row) -> str:
    return f"rated {format_count(book['times_rated'], 'time')}" if book["times_rated"] else ""


def join_clauses(clauses: Iterable[str | None]) -> str:
    """Join the non-empty `clauses` with semicolons, and capitalize the first letter."""
    text = "; ".join(filter(None, clauses))
    return text[:1].upper() + text[1:]
