"""Top-N evaluation of the ranker against a popularity baseline."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.picks.holdout import RankingExample
from bookdim_pipeline.picks.ranker import LIST_LENGTH, select_top_indices
from bookdim_pipeline.picks.training import fit_ranker
from bookdim_pipeline.ratings.config import LIKE_STARS
from bookdim_pipeline.ratings.data import Floats32, Ints32

_DISCOUNTS = 1 / np.log2(np.arange(LIST_LENGTH) + 2)


def compute_ndcg(ranked_stars: Floats32, relevant_count: int) -> float:
    """Return NDCG@LIST_LENGTH, where a rating of at least LIKE_STARS has gain 1."""
    dcg = (ranked_stars >= LIKE_STARS) @ _DISCOUNTS[: len(ranked_stars)]
    return float(dcg / _DISCOUNTS[:relevant_count].sum())


def compute_list_metrics(ranked_lists: Sequence[tuple[Floats32, int]]) -> Row:
    """Aggregate readers' (held-out ratings in rank order, relevant count). 0 means unrated."""
    ndcgs = [compute_ndcg(stars, count) for stars, count in ranked_lists if count]
    all_stars = np.concatenate([np.empty(0), *(stars for stars, _ in ranked_lists)])
    hit_stars = all_stars[all_stars > 0]
    return {
        "ndcg": np.mean(ndcgs) if ndcgs else None,
        "ndcg_error": np.std(ndcgs) / np.sqrt(len(ndcgs)) if ndcgs else None,
        "liked_share": np.mean(hit_stars >= LIKE_STARS) if len(hit_stars) else None,
        "n_readers": len(ndcgs),
    }


def evaluate_ranker(
    examples: Sequence[RankingExample],
    rating_counts: Ints32,
    is_little_read: NDArray[np.bool_],
    seed: int,
    has_content: bool = False,
) -> list[Row]:
    """Return the rows of recommendation_evaluation, by two-fold cross-validation over readers.

    The baseline ranks by `rating_counts`, which has a value for each book. Truncated histories are
    used for training only.
    """
    folds = [examples[: len(examples) // 2], examples[len(examples) // 2 :]]
    tasks = ((fold, seed, has_content) for fold in reversed(folds))
    rankers = list(map_parallel(fit_ranker, tasks, 0))
    scored_examples = [
        (example, ranker.compute_scores(example.features, example.predicted_stars))
        for fold, ranker in zip(folds, rankers, strict=True)
        for example in fold
        if not example.is_truncated
    ]
    rows = []
    for subset, mask in (
        ("all", np.ones(len(rating_counts), bool)),
        ("little-read", is_little_read),
    ):
        for ranking in ("picks", "most read") if scored_examples else ():
            ranked_lists = []
            for example, ranker_scores in scored_examples:
                scores = (
                    ranker_scores
                    if ranking == "picks"
                    else rating_counts[example.books].astype(float)
                )
                is_eligible = mask[example.books]
                stars = example.true_stars[is_eligible][select_top_indices(scores[is_eligible])]
                ranked_lists.append((stars, int(mask[example.liked_books].sum())))
            rows.append({"books": subset, "ranking": ranking, **compute_list_metrics(ranked_lists)})
    return rows
