"""The output of `bookdim recommend`."""

from collections.abc import Sequence

from bookdim_pipeline.cli import phrases
from bookdim_pipeline.cli.destination import Destination
from bookdim_pipeline.cli.layout import Entry, print_entries, print_lines
from bookdim_pipeline.cli.output import print_status
from bookdim_pipeline.cli.picks_workbook import encode_picks_workbook, explain_pick
from bookdim_pipeline.cli.rows import write_rows
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.core.wording import format_count
from bookdim_pipeline.picks.features import MAX_DISLIKE_STARS
from bookdim_pipeline.queries.pick_inputs import RecommendationRequest
from bookdim_pipeline.queries.recommend import Recommendations
from bookdim_pipeline.queries.title_search import format_book


def print_matches(result: Recommendations, has_table: bool, list_unmatched: bool) -> None:
    """Report the input books on stderr: a count for a table, or else each title option's match."""
    if has_table:
        unmatched_text = f", and {len(result.unmatched):,} not (--unmatched lists them)"
        matched_text = format_count(len(result.matched), "book")
        print_status(f"{matched_text} matched{unmatched_text if result.unmatched else ''}.")
    else:
        for heading, is_disliked in (("Based on", False), ("Disliked", True)):
            book_labels = [
                format_book({"title": entry["matched_title"], "author": entry["matched_author"]})
                for entry in result.matched
                if (entry["rating"] <= MAX_DISLIKE_STARS) == is_disliked
            ]
            if book_labels:
                print_status(f"{heading}: {'; '.join(book_labels)}.")
    if list_unmatched or not has_table:
        for entry in result.unmatched:
            print_status(f"Unmatched: {format_book(entry)} ({entry['reason']})")


def write_picks(
    result: Recommendations, request: RecommendationRequest, destination: Destination
) -> None:
    """Write the picks, and for reading also the discoveries. Raise BookdimError without picks."""
    if not result.picks:
        raise BookdimError(
            f"{result.shortfall_reason} Add a liked book, widen a filter, or omit --gems, "
            "--discover and --to-read."
        )
    if destination.format == "xlsx":
        destination.write(encode_picks_workbook(result, request))
    elif destination.format != "table":
        write_rows(result.picks, destination)
    else:
        _print_picks(result.picks)
        if result.discoveries:
            print_lines(["", "By less famous authors who are new to you (--discover lists more):"])
            _print_picks(result.discoveries)
        print_lines(["", phrases.PREDICTION_DEFINITION])
    if result.shortfall_reason:
        print_status(result.shortfall_reason)


def _print_picks(picks: Sequence[Row]) -> None:
    entries = []
    for rank, pick in enumerate(picks, 1):
        stars_text = f"you might give it {pick['predicted_rating']:.1f} stars"
        clauses = [phrases.format_genre(pick), phrases.format_times_rated(pick), stars_text]
        details = [phrases.join_clauses(clauses), explain_pick(pick)]
        entries.append(Entry(pick["title"], phrases.format_byline(pick), details, rank))
    print_entries(entries)
