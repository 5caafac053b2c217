"""The checks of a run's results, which the terminal, the report and the paper all show.

This module imports neither pandas nor the models, because `bookdim top` loads it.
"""

import math
from collections.abc import Callable
from functools import wraps
from statistics import fmean, stdev
from typing import Concatenate, NamedTuple, cast

from bookdim_pipeline.core.significance import Z_95, compute_critical_ratio, decide_check
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.evaluation_age import DEFERRED_SENTENCE, describe_evaluation_age
from bookdim_pipeline.schemas.metadata import BacktestAttributes
from bookdim_pipeline.storage.tables import Table

MIN_RELIABILITY = 0.7
MAX_CONFOUNDER_CORRELATION = 0.25
MIN_COVERAGE = 0.9
MIN_PICK_READERS = 20  # Below this, the normal interval of a mean NDCG is unreliable.
MIN_BASELINE_NDCG = 0.005  # A lower score rounds to 0.00.
SPLIT_HALF_LABEL = "its other half"
SOURCE_LABEL_PREFIX = "source: "  # followed by the name of a source of reviews
OUTCOME_LABELS = {True: "Yes", False: "No", None: "Too little data to tell"}
_COMPARISONS = {True: "better than", False: "worse than", None: "not clearly better or worse than"}
_ENTROPY_QUESTIONS = {
    SPLIT_HALF_LABEL: "Would other reviews of the same books rank them alike?",
    "review length": "Is the score free of how long the reviews are?",
    "naming": "Is the score free of how often reviews name the book, its author or its characters?",
    "rating": "Is the score more than the star rating again?",
    "popularity": "Is the score free of how popular a book is?",
}


class Check(NamedTuple):
    question: str
    passed: bool | None  # None if the check is inconclusive.
    answer: str  # Plain sentences, without statistical terms or column names.
    statistics: str  # The estimate, its interval and the bound, or "" if nothing was estimated.
    source: str  # The table and columns from which the check is computed.


def _add_evaluation_state[**Parameters, Result: Check | list[Check]](
    run_checks: Callable[Concatenate[Table, Parameters], Result],
) -> Callable[Concatenate[Table, Parameters], Result]:
    """Decorate `run_checks`, so that its answers say if its table was deferred or is an old one."""

    @wraps(run_checks)
    def wrapper(table: Table, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        def update_answer(check: Check) -> Check:
            answer = f"{check.answer} {describe_evaluation_age(table)}".strip()
            return check._replace(answer=DEFERRED_SENTENCE if table.is_partial else answer)

        result: Check | list[Check] = run_checks(table, *args, **kwargs)
        if isinstance(result, Check):
            return cast(Result, update_answer(result))
        return cast(Result, [*map(update_answer, result)])

    return wrapper


def run_entropy_checks(diagnostics: Table, score_column: str) -> list[Check]:
    """Return the checks of `score_column` that entropy_diagnostics records."""
    return [
        Check(
            _build_entropy_question(row["against"]),
            row["passed"],
            row["verdict"],
            _describe_correlation(row),
            f"entropy_diagnostics: spearman of {score_column} against {row['against']}",
        )
        for row in diagnostics.read().to_pylist()
        if row["score"] == score_column
    ]


def _build_entropy_question(label: str) -> str:
    if label.startswith(SOURCE_LABEL_PREFIX):
        source = label.removeprefix(SOURCE_LABEL_PREFIX)
        return f"Is the score free of whether the reviews come from {source}?"
    return _ENTROPY_QUESTIONS.get(label, f"Is the score free of {label}?")


def _describe_correlation(row: Row) -> str:
    if row["spearman"] is None:
        return ""
    bound_phrase = f"within ±{MAX_CONFOUNDER_CORRELATION}"
    if row["against"] == SPLIT_HALF_LABEL:
        bound_phrase = f"above {MIN_RELIABILITY}"
    estimate_phrase = f"Spearman correlation {row['spearman']:.2f} over {row['n_books']:,} books"
    return _format_statistics(estimate_phrase, row["low"], row["high"], bound_phrase)


def _format_statistics(
    estimate_phrase: str, low: float, high: float, bound_phrase: str, digits: int = 2
) -> str:
    interval_phrase = f"{low:.{digits}f} to {high:.{digits}f}"
    return f"{estimate_phrase} (95% interval {interval_phrase}). A pass needs the whole interval {bound_phrase}."


@_add_evaluation_state
def check_predictions(evaluation: Table, engine: str) -> Check:
    """Compare the RMSE of `engine` with that of the reader and book averages, paired by fold."""
    question = "Does the model predict ratings better than averages do?"
    source = "model_evaluation: rmse and mae"
    rows = evaluation.read().to_pylist()
    model_rows, baseline_rows = (
        [r for r in rows if r["engine"] == name] for name in (engine, "biases")
    )
    if len(model_rows) < 2:
        return Check(question, None, "There are too few ratings to hold some out.", "", source)
    gains = [
        other["rmse"] - row["rmse"] for row, other in zip(model_rows, baseline_rows, strict=True)
    ]
    gain = fmean(gains)
    margin = compute_critical_ratio(2, len(gains) - 1) * stdev(gains) / math.sqrt(len(gains))
    model_mae, baseline_mae = (
        fmean(row["mae"] for row in folds) for folds in (model_rows, baseline_rows)
    )
    answer = (
        f"On ratings that it did not see, it is off by {model_mae:.2f} stars on average. A guess "
        f"from the reader's and the book's averages is off by {baseline_mae:.2f}."
    )
    estimate_phrase = (
        f"Its root mean squared error (RMSE) is {fmean(row['rmse'] for row in model_rows):.3f} over "
        f"{len(gains)} folds, and the averages' minus the model's is {gain:.3f}"
    )
    interval = (gain - margin, gain + margin)
    statistics_text = _format_statistics(estimate_phrase, *interval, "above 0", digits=3)
    return Check(question, decide_check(*interval, minimum=0), answer, statistics_text, source)


@_add_evaluation_state
def run_backtest_checks(backtest: Table, appeal_method: str) -> list[Check]:
    """Check the order of the gems and the coverage of appeal's intervals, on held-out ratings."""
    ranking_question = "Does appeal rank little-known books better than their plain average does?"
    coverage_question = "Do the ranges given for appeal hold the truth?"
    rows = backtest.read().to_pylist()
    test_names = [row["test"] for row in rows if row["spearman"] is not None]
    if not test_names:
        reason = backtest.read_attributes(BacktestAttributes).empty_reason
        answer = (
            "The test hides most ratings of much-rated books, and "
            f"{reason or 'those books do not differ in how they are liked'}."
        )
        return [
            Check(q, None, answer, "", "backtest") for q in (ranking_question, coverage_question)
        ]
    has_newcomers = "newcomers" in test_names
    test_name = "newcomers" if has_newcomers else test_names[0]
    row_by_ranking = {
        row["ranking"].partition(",")[0]: row for row in rows if row["test"] == test_name
    }
    is_normal = appeal_method == "normal"
    ranking_name = "the article's normal area" if is_normal else "appeal_low"
    ranking_check = _check_ranking(
        ranking_question,
        row_by_ranking[ranking_name],
        row_by_ranking["mean of the shown ratings"],
        "newcomers to their authors" if has_newcomers else "their other readers",
    )
    if is_normal:
        answer = "The article's method gives no ranges that can be tested."
        return [ranking_check, Check(coverage_question, None, answer, "", "backtest")]
    appeal_row = row_by_ranking["appeal" if has_newcomers else "audience_appeal"]
    return [ranking_check, _check_coverage(coverage_question, appeal_row)]


def _check_ranking(question: str, model_row: Row, baseline_row: Row, readers_phrase: str) -> Check:
    """Bound the difference of two correlations as in Zou (2007).

    The estimates are treated as independent, which widens the interval, since they share books.
    """
    source = f"backtest: spearman of {model_row['ranking'].partition(',')[0]}"
    if model_row["spearman"] is None or baseline_row["spearman"] is None:
        return Check(question, None, "The tested books are all tied in one order.", "", source)
    rho = model_row["spearman"]
    baseline_rho = baseline_row["spearman"]
    low = (
        rho - baseline_rho - math.hypot(rho - model_row["low"], baseline_row["high"] - baseline_rho)
    )
    high = (
        rho - baseline_rho + math.hypot(model_row["high"] - rho, baseline_rho - baseline_row["low"])
    )
    passed = decide_check(low, high, minimum=0)
    answer = (
        f"Given a few ratings of each of {model_row['n_books']:,} books, it did "
        f"{_COMPARISONS[passed]} the plain average at predicting which ones {readers_phrase} would like."
    )
    estimate_phrase = (
        f"Spearman correlation {rho:.2f} with the held-out likes, against {baseline_rho:.2f} for "
        f"the average: a difference of {rho - baseline_rho:.2f}"
    )
    return Check(
        question, passed, answer, _format_statistics(estimate_phrase, low, high, "above 0"), source
    )


def _check_coverage(question: str, row: Row) -> Check:
    """Compare the Wilson interval of the coverage with `MIN_COVERAGE`."""
    coverage = row["coverage"]
    weight = Z_95**2 / row["n_books"]
    centre = (coverage + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * coverage * (1 - coverage) + weight**2 / 4) / (1 + weight)
    interval = (centre - margin, centre + margin)
    answer = (
        f"The range is meant to be right for 95 books in 100, and was right for {coverage:.0%} of "
        f"those books. Appeal itself was off by {100 * row['mae']:.0f} points on average."
    )
    estimate_phrase = f"Coverage {coverage:.2f} over {row['n_books']:,} books"
    return Check(
        question,
        decide_check(*interval, minimum=MIN_COVERAGE),
        answer,
        _format_statistics(estimate_phrase, *interval, f"above {MIN_COVERAGE}"),
        f"backtest: coverage and mae of {row['ranking']}",
    )


@_add_evaluation_state
def check_picks(evaluation: Table) -> Check:
    """Compare the NDCG of the picks with that of the most-read list, unless that list scores 0."""
    question = "Do the picks of bookdim recommend beat the most-read list?"
    source = "recommendation_evaluation: ndcg"
    row_by_ranking = {
        row["ranking"]: row for row in evaluation.read().to_pylist() if row["books"] == "all"
    }
    if not row_by_ranking or row_by_ranking["picks"]["n_readers"] < MIN_PICK_READERS:
        answer = "Too few readers have rated enough books to hide some."
        return Check(question, None, answer, "", source)
    picks_row = row_by_ranking["picks"]
    baseline_row = row_by_ranking["most read"]
    gain = picks_row["ndcg"] - baseline_row["ndcg"]
    margin = Z_95 * math.hypot(picks_row["ndcg_error"], baseline_row["ndcg_error"])
    estimate_phrase = f"NDCG {picks_row['ndcg']:.3f} against {baseline_row['ndcg']:.3f}: a difference of {gain:.3f}"
    bound_phrase = f"above 0, and a most-read list that scores {MIN_BASELINE_NDCG} or more"
    statistics_text = _format_statistics(
        estimate_phrase, gain - margin, gain + margin, bound_phrase, digits=3
    )
    setup_sentence = (
        f"Some books that each of {picks_row['n_readers']:,} readers liked were hidden."
    )
    if baseline_row["ndcg"] < MIN_BASELINE_NDCG:
        answer = f"{setup_sentence} The most-read list found next to none, so beating it would show nothing."
        return Check(question, None, answer, statistics_text, source)
    passed = decide_check(gain - margin, gain + margin, minimum=0)
    answer = f"{setup_sentence} The picks found them {_COMPARISONS[passed]} the most-read list did."
    return Check(question, passed, answer, statistics_text, source)
