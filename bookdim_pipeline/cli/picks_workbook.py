"""The workbook of `bookdim recommend`: the picks by genre, the reader's books, and notes."""

import re
from collections.abc import Sequence

from bookdim_pipeline.cli import phrases
from bookdim_pipeline.cli.spreadsheets import Sheet
from bookdim_pipeline.cli.workbook import BOOK_COLUMNS, describe_filters, encode_list_workbook
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.queries.pick_inputs import RecommendationRequest
from bookdim_pipeline.queries.recommend import Recommendations

_SERIES_SUFFIX = re.compile(r" \([^()]*#\d[^()]*\)$")
_COLUMNS = BOOK_COLUMNS | {
    "rank": ("Rank", "Its rank among your picks, on every sheet."),
    "predicted_rating": ("Stars you might give", phrases.PREDICTION_DEFINITION),
    "explanation": ("Reasons", "The books of yours that support it most, with the evidence."),
}
_INPUT_HEADERS = {
    "title": "In your list as",
    "author": "Author",
    "matched_title": "Matched to",
    "matched_author": "Author",
    "rating": "Your stars",
    "reason": "Cause",
}


def explain_pick(pick: Row) -> str:
    """Return a sentence with each of the pick's reasons and its evidence, or "" without any."""
    reasons = zip(pick["because_you_liked"], pick["evidence"], strict=True)
    text = " and ".join(
        f"{_SERIES_SUFFIX.sub('', title)} ({evidence})" for title, evidence in reasons
    )
    return text and f"Because you liked {text}."


def encode_picks_workbook(result: Recommendations, request: RecommendationRequest) -> bytes:
    """Encode `result`, which must have picks, as an XLSX file."""
    headers = {name: header for name, (header, _) in _COLUMNS.items()}
    matched_columns = ("title", "matched_title", "matched_author", "rating")
    unmatched_columns = ("title", "author", "rating", "reason")
    extra_sheets = [
        Sheet("New authors", _build_rows(result.discoveries), headers | {"rank": "Rank here"}),
        Sheet("Based on", _select_columns(result.matched, matched_columns), _INPUT_HEADERS),
        Sheet("Not matched", _select_columns(result.unmatched, unmatched_columns), _INPUT_HEADERS),
    ]
    restrictions = {
        "hidden gems": request.gems_only,
        "your to-read shelf": request.to_read_only,
        "new authors who are not household names": request.discover,
    }
    notes = {
        "Order": "How likely you are to read and like the book, so it can differ from the stars.",
        "Limited to": "; ".join(name for name, is_set in restrictions.items() if is_set),
        "Filters": describe_filters(request.filters),
        "Why the list is short": result.shortfall_reason or "",
    }
    if result.discoveries:
        notes["New authors"] = "Further picks, by less famous authors who are new to you."
    return encode_list_workbook(_build_rows(result.picks), _COLUMNS, extra_sheets, notes)


def _build_rows(picks: Sequence[Row]) -> list[Row]:
    return [
        {"rank": rank}
        | {name: value for name, value in pick.items() if name in _COLUMNS}
        | {"explanation": explain_pick(pick) or "None of your books is linked to it."}
        for rank, pick in enumerate(picks, 1)
    ]


def _select_columns(rows: Sequence[Row], columns: Sequence[str]) -> list[Row]:
    return [{name: row.get(name) for name in columns} for row in rows]
