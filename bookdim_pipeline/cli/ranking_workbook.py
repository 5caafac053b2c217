"""The workbook of `bookdim top`: the list, a sheet for each genre, the unranked rows and notes."""

from bookdim_pipeline.cli import phrases
from bookdim_pipeline.cli.spreadsheets import Sheet
from bookdim_pipeline.cli.workbook import BOOK_COLUMNS, describe_filters, encode_list_workbook
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.queries.rankings import Ranking, RankingRequest

_COLUMNS = BOOK_COLUMNS | {
    "rank": ("Gem rank", "Its rank among all hidden gems, whatever the filters and the order."),
    "gem_rank": ("Gem rank", "Its rank among all hidden gems. Empty if it is not one."),
    "genre_rank": ("Rank in genre", "The same rank, among the books of its top genre."),
    "n_ratings": ("Ratings in this data", "The ratings that its appeal is estimated from."),
    "appeal": ("Appeal", "The estimated share of readers new to its author who would like it."),
    "appeal_low": ("Appeal, at least", "The low end of its range. Ranks are based mainly on it."),
    "appeal_high": ("Appeal, at most", "The high end of its range."),
    "like_count": ("Likes in this data", "How many of its ratings in this data count as a like."),
    "mean_stars": ("Mean stars", "The plain average of its ratings in this data."),
    "audience_appeal": ("Appeal to its audience", "The same estimate for its likely readers."),
    "audience_loves": (
        "Its readers also rated",
        "Better-known, well-liked books with shared readers.",
    ),
    "comparable_titles": ("Comparable titles", ""),
    "n_reviews": ("Reviews", ""),
    "entropy": ("Entropy", phrases.SCORE_DEFINITIONS["entropy"]),
    "entropy_low": ("Entropy, at least", ""),
    "entropy_high": ("Entropy, at most", ""),
    "entropy_adjusted": (
        "Adjusted entropy",
        "Entropy, adjusted for the reviews' length and stars.",
    ),
    "entropy_adjusted_low": ("Adjusted entropy, at least", ""),
    "entropy_adjusted_high": ("Adjusted entropy, at most", ""),
    "polarisation": ("Polarisation", phrases.SCORE_DEFINITIONS["polarisation"]),
    "vendi": ("Vendi score", phrases.SCORE_DEFINITIONS["vendi"]),
    "order2_dimensions": ("Order-2 dimensions", phrases.SCORE_DEFINITIONS["order2_dimensions"]),
    "typed_title": ("In your list as", "The row of your list that matched this book."),
}
_OVERALL_RANK = ("Rank among all books", "Its rank among all scored books, whatever the filters.")
_UNRANKED_HEADERS = {"line": "Row", "title": "Title", "author": "Author", "reason": "Cause"}


def encode_ranking_workbook(ranking: Ranking, request: RankingRequest) -> bytes:
    """Encode `ranking`, which must have rows or unranked rows, as an XLSX file."""
    rows = [row | {"explanation": _explain_row(row, ranking)} for row in ranking.rows]
    if ranking.ranks:
        rows = [{"rank": ranking.ranks[row["book_id"]]} | row for row in rows]
    if request.books_path:
        rows = [row | {"typed_title": ranking.typed_titles.get(row["book_id"])} for row in rows]
    columns = _COLUMNS | ({"rank": _OVERALL_RANK} if request.books_path or ranking.ranks else {})
    notes = {
        "Order": columns[ranking.sort_column][0],
        "Filters": describe_filters(request.filters),
        "Like": ranking.like_description and f"To like a book is to {ranking.like_description}.",
        "Hidden gem": ranking.gem_definition,
        "Range": f"{phrases.RANGE_DEFINITION} Its ends are the columns “at least” and “at most”.",
    }
    unranked_sheet = Sheet("Not ranked", ranking.unranked, _UNRANKED_HEADERS)
    return encode_list_workbook(rows, columns, [unranked_sheet], notes)


def _explain_row(row: Row, ranking: Ranking) -> str:
    """Return a sentence with the score of `row` and the evidence for it."""
    if "appeal" not in row:
        column = ranking.entropy_column
        if row[column] is None:
            return f"Its {row['n_reviews']:,} reviews are too few for an entropy."
        score_name = phrases.SCORE_NAMES[column]
        score_text = phrases.format_estimate(row, column, ".3f")
        return f"It has {row['n_reviews']:,} reviews, and an {score_name} of {score_text}."
    clauses = [
        f"An estimated {phrases.format_estimate(row, 'appeal', '.0%')} of readers new to its author "
        "would like it"
    ]
    if row["like_count"] is None:
        clauses.append(f"that rests on {row['n_ratings']:,} ratings")
    else:
        clauses.append(f"{row['like_count']:,} of its {row['n_ratings']:,} raters here did")
    clauses.append(f"it has {row['times_rated']:,} ratings in all")
    if row["audience_loves"]:
        clauses.append(f"its readers also rated {row['audience_loves'][0]}")
    return "; ".join(clauses) + "."
