"""The terminal output of `bookdim search` and `bookdim reviews`."""

from collections.abc import Sequence

from bookdim_pipeline.cli import phrases
from bookdim_pipeline.cli.layout import Entry, print_entries, print_lines
from bookdim_pipeline.core.types import Row

_EVIDENCE_PHRASES = {"description": "its description matches", "reviews": "its reviews match"}


def print_search_results(books: Sequence[Row]) -> None:
    """Print the rows of `search_books`, each with what it matched on."""
    entries = []
    for rank, book in enumerate(books, 1):
        details = [
            phrases.join_clauses([phrases.format_genre(book), phrases.format_times_rated(book)]),
            phrases.join_clauses(_EVIDENCE_PHRASES.get(item, item) for item in book["evidence"]),
        ]
        entries.append(Entry(book["title"], phrases.format_byline(book), details, rank))
    print_entries(entries)


def print_reviews(reviews: Sequence[Row]) -> None:
    """Print each review's stars, and its sentence on the requested topic or else its text."""
    for index, review in enumerate(reviews):
        stars = review["rating"]
        stars_text = f"{stars:g} star{'' if stars == 1 else 's'}" if stars else "Not rated"
        text = review.get("sentence") or review["review_text"]
        print_lines([*([""] if index else []), stars_text, f"  {text}"])
