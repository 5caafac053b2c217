"""Reliability and confounding diagnostics for the scores of one data set."""

import pandas as pd

from bookdim_pipeline.core.significance import decide_check
from bookdim_pipeline.core.statistics import compute_spearman
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.entropy.adjustment import fit_slopes
from bookdim_pipeline.entropy.book_table import stack_matrices
from bookdim_pipeline.entropy.source_adjustment import build_share_matrix, rank_sources
from bookdim_pipeline.quality_checks import (
    MAX_CONFOUNDER_CORRELATION,
    MIN_RELIABILITY,
    SOURCE_LABEL_PREFIX,
    SPLIT_HALF_LABEL,
)
from bookdim_pipeline.schemas import RANKING_COLUMNS

MAX_CHECKED_SOURCES = 4
STATISTICS_COLUMNS = ["book_id", "halves", "products", "source_names", "source_shares"]
# For each confounder: its name in a sentence, and the books that have more of it.
_CONFOUNDER_PHRASES = {
    "rating": ("a book's star rating", "with higher ratings"),
    "review length": ("the length of the reviews", "with longer reviews"),
    "popularity": ("a book's popularity", "that are more read"),
    "naming": ("the names in the reviews", "whose reviews hold more names"),
}
_RELIABILITY_INTERPRETATIONS = {
    True: "Two separate halves of each book's reviews put the books in much the same order.",
    False: "Two separate halves of each book's reviews put the books in different orders, so do "
    "not rely on a book's exact place.",
    None: "Too few books have enough reviews to tell whether other reviews would give this order.",
}


def compute_diagnostics(books: pd.DataFrame, statistics: pd.DataFrame) -> pd.DataFrame:
    """Return entropy_diagnostics: split-half reliability and correlations with confounders.

    `books` is book_entropy, and `statistics` has the `STATISTICS_COLUMNS` of entropy_shards.
    """
    rows = [
        {"score": score, "against": SPLIT_HALF_LABEL, **compute_spearman(halves[0], halves[1])}
        for score, halves in _compute_split_half_scores(books, statistics).items()
    ]
    confounders = {
        "rating": books["average_rating"],
        "review length": books["mean_characters"],
        "popularity": books["ratings_count"],
        "naming": books["named_share"],
        **_compute_source_shares(books, statistics),
    }
    for score in RANKING_COLUMNS:
        rows += [
            {"score": score, "against": name, **compute_spearman(books[score], values)}
            for name, values in confounders.items()
        ]
    return pd.DataFrame([row | _interpret_correlation(row) for row in rows])


def _compute_source_shares(
    books: pd.DataFrame, statistics: pd.DataFrame
) -> dict[str, "pd.Series[float]"]:
    """Return each scored book's share of reviews from each of the most widespread sources.

    A source of one book only, such as a file for each book, cannot be told from that book.
    """
    scored_ids = books["book_id"][books["entropy"].notna()]
    scored_books = statistics.set_index("book_id").loc[scored_ids]
    source_count = len(rank_sources(scored_books, 1))
    # The shares sum to 1, so one source needs no check, and two sources need only one.
    check_count = {1: 0, 2: 1}.get(source_count, MAX_CHECKED_SOURCES)
    sources = rank_sources(scored_books, 2)[:check_count]
    shares = pd.DataFrame(build_share_matrix(scored_books, sources), scored_ids.index, sources)
    return {f"{SOURCE_LABEL_PREFIX}{source}": shares[source] for source in sources}


def _get_confounder_phrases(label: str) -> tuple[str, str]:
    if label.startswith(SOURCE_LABEL_PREFIX):
        source = label.removeprefix(SOURCE_LABEL_PREFIX)
        return f"the share of reviews from {source}", f"with more of their reviews from {source}"
    return _CONFOUNDER_PHRASES[label]


def _compute_split_half_scores(
    books: pd.DataFrame, statistics: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    """Return, for raw and adjusted entropy, a frame with a row per book and a column per half."""
    scored_books = books.dropna(subset="entropy").merge(statistics, on="book_id")
    split_books = scored_books.dropna(subset="halves")
    if split_books.empty:
        return dict.fromkeys(("entropy", "entropy_adjusted"), pd.DataFrame(columns=[0, 1]))
    split_half_scores = stack_matrices(split_books["halves"])
    weights = fit_slopes(stack_matrices(scored_books["products"])).weights
    correction = (split_books["entropy_adjusted"] - split_books["entropy"]).to_numpy()[:, None]
    return {
        "entropy": pd.DataFrame(split_half_scores[:, :, -1]),
        "entropy_adjusted": pd.DataFrame(split_half_scores @ weights + correction),
    }


def _interpret_correlation(row: Row) -> Row:
    """Return the `passed` and `verdict` columns for one row of correlations."""
    rho = row["spearman"]
    if row["against"] == SPLIT_HALF_LABEL:
        passed = None if rho is None else decide_check(row["low"], row["high"], MIN_RELIABILITY)
        return {"passed": passed, "verdict": _RELIABILITY_INTERPRETATIONS[passed]}
    confounder_phrase, books_phrase = _get_confounder_phrases(row["against"])
    if row["against"] == "popularity" and not row["n_books"]:
        return {
            "passed": None,
            "verdict": "The input does not say how popular the scored books are.",
        }
    bound = MAX_CONFOUNDER_CORRELATION
    if rho is not None and decide_check(row["low"], row["high"], -bound, bound):
        return {
            "passed": True,
            "verdict": f"The score has little or nothing to do with {confounder_phrase}.",
        }
    # A significant correlation with abs(rho) > bound fails, even if its interval includes bound.
    if (
        rho is not None
        and abs(rho) > bound
        and decide_check(row["low"], row["high"], 0, 0) is False
    ):
        interpretation = (
            f"The score tends to be {'higher' if rho > 0 else 'lower'} for books {books_phrase}, so a "
            "difference between two books may reflect only that."
        )
        return {"passed": False, "verdict": interpretation}
    return {
        "passed": None,
        "verdict": f"These books are too few to rule out a link with {confounder_phrase}.",
    }


def compare_rankings(first: pd.DataFrame, second: pd.DataFrame, top: int = 10) -> pd.DataFrame:
    """Measure the rank agreement of two entropy tables, such as those of two embedding models.

    Each score is compared over the books that have a value for it in both tables.

    Args:
        first: A book_entropy table or a result of `score_texts`. It needs a unique `book_id`, and
            the columns `entropy_adjusted`, `entropy`, `vendi` and `order2_dimensions`.
        second: Another such table.
        top: The number of highest-scoring books of each table whose overlap is counted.

    Returns:
        A row for each score, with the columns `score`, `spearman`, `low` and `high` (its 95%
        interval), `n_books` and `shared_of_top_<top>`. The correlation and its interval are
        missing if fewer than 5 books are in both tables or if a score is constant.

    Raises:
        KeyError: A table lacks one of the required columns.

    Example:
        >>> from bookdim_pipeline import api
        >>> first = api.open_folder("minilm")["book_entropy"]
        >>> second = api.open_folder("mpnet")["book_entropy"]
        >>> agreement = api.compare_rankings(first, second, top=20)
        >>> list(agreement.columns)
        ['score', 'spearman', 'low', 'high', 'n_books', 'shared_of_top_20']
    """
    rows = []
    for score in RANKING_COLUMNS:
        columns = [table.set_index("book_id")[score] for table in (first, second)]
        pairs = pd.concat(columns, axis=1).dropna().astype(float)
        x, y = pairs.iloc[:, 0], pairs.iloc[:, 1]
        common_top_ids = x.nlargest(top).index.intersection(y.nlargest(top).index)
        rows.append(
            {"score": score, **compute_spearman(x, y), f"shared_of_top_{top}": len(common_top_ids)}
        )
    return pd.DataFrame(rows)
