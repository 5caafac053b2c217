"""The terminal output of `bookdim top`: an entry for each book, then the definitions."""

from collections.abc import Callable, Iterator
from itertools import groupby

from bookdim_pipeline.cli import phrases
from bookdim_pipeline.cli.layout import Entry, print_entries, print_lines
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.core.wording import format_count
from bookdim_pipeline.queries.rankings import Ranking, RankingRequest

_GEM_ORDERS = {
    "rank": "The order follows the low end of the range, so a book needs both likes and evidence.",
    "appeal_low": "The order follows the low end of the range.",
    "appeal": "The order follows appeal.",
    "audience_appeal": "The order follows the same estimate for the readers likely to pick it up.",
}


def print_ranking(ranking: Ranking, request: RankingRequest) -> None:
    """Print the rows of `ranking`, which must not be empty, under genre headings if requested."""
    is_gems = "appeal" in ranking.rows[0]
    build_entry: Callable[[Row, Ranking], Entry] = (
        _build_gem_entry if is_gems else _build_entropy_entry
    )
    for genre, rows in groupby(ranking.rows, lambda row: request.per_genre and row["genre"]):
        if request.per_genre:
            print_lines([f"{(genre or 'without a genre').capitalize()}:"])
        print_entries([build_entry(row, ranking) for row in rows])
        print()
    sentences = _define_gem_terms(ranking, request) if is_gems else _define_entropy_terms(ranking)
    print_lines([" ".join(sentences)])


def _build_gem_entry(row: Row, ranking: Ranking) -> Entry:
    evidence_text = format_count(row["n_ratings"], "rating")
    if row["like_count"] is not None:
        evidence_text = (
            f"{row['like_count']:,} of {row['n_ratings']:,} liked it; {row['mean_stars']:.1f} stars"
        )
    score_clauses = [
        f"appeal {phrases.format_estimate(row, 'appeal', '.0%')}",
        evidence_text,
        phrases.format_times_rated(row),
    ]
    is_by_audience = ranking.sort_column == "audience_appeal"
    context_clauses = [
        f"{row['audience_appeal']:.0%} for its likely readers" if is_by_audience else "",
        row.get("gem_rank") and f"hidden gem no. {row['gem_rank']:,}",
        phrases.format_genre(row),
        row["audience_loves"] and f"its readers also rated {row['audience_loves'][0]}",
    ]
    return Entry(
        row["title"],
        phrases.format_byline(row),
        [phrases.join_clauses(score_clauses)],
        row["rank"],
        phrases.join_clauses(context_clauses),
    )


def _define_gem_terms(ranking: Ranking, request: RankingRequest) -> Iterator[str]:
    yield phrases.define_appeal(ranking.like_description)
    yield phrases.RANGE_DEFINITION
    yield _GEM_ORDERS[ranking.sort_column]
    if request.books_path:
        yield "A book's number is its rank among all scored books, gems or not."
    elif ranking.sort_column == "rank":
        yield "Books with a coherent audience come first, and similar ones are spread apart."
    else:
        yield "A book's number is its rank among the gems."
    yield "Likes and stars are from this data; times rated is the source site's count, if known."
    if any(row["audience_loves"] for row in ranking.rows):
        yield "“Also rated” names a better-known book, and how many readers rated both."


def _build_entropy_entry(row: Row, ranking: Ranking) -> Entry:
    column = ranking.entropy_column
    entropy_text = row[column] and f"entropy {phrases.format_estimate(row, column, '.3f')}"
    clauses = [entropy_text, format_count(row["n_reviews"], "review")]
    if (sort_column := ranking.sort_column) != column:
        clauses.insert(0, f"{phrases.SCORE_NAMES[sort_column]} {row[sort_column]:.2f}")
    if sort_column != "polarisation" and row["polarisation"] is not None:
        clauses.append(f"polarisation {row['polarisation']:.2f}")
    details = [phrases.join_clauses(clauses)]
    return Entry(row["title"], phrases.format_byline(row), details, ranking.ranks[row["book_id"]])


def _define_entropy_terms(ranking: Ranking) -> Iterator[str]:
    for column in dict.fromkeys((ranking.sort_column, ranking.entropy_column, "polarisation")):
        if any(row[column] is not None for row in ranking.rows):
            yield phrases.SCORE_DEFINITIONS[column]
            if column == ranking.entropy_column:
                yield phrases.RANGE_DEFINITION
                yield "Books whose ranges overlap widely may belong in either order."
