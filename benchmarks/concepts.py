"""The accuracy, error rate and speed of `concept` on goodreads-mini, which docs/concepts.md reports.

concept_labels.csv lists the concepts that each of 1,040 reviews raises. The labels are model-labelled,
and were made without seeing the matcher's output. The test samples were not used to tune it.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.measuring import load_entropy_run, print_result, run_cli
from bookdim_pipeline.queries import concept_shares
from bookdim_pipeline.queries.concept import ConceptRequest, measure_concept

# The patterns of two baselines: a search for the word, and one for its stem in any spelling.
SEARCH_PATTERNS = {
    "sexism": ("sexism", "sexis"),
    "originality": ("originality", r"original(?!ly)"),
    "the plot": (r"\bplot\b", "plot"),
    "fairy tales": ("fairy tale", "fairy.?tale"),
    "homosexuality": ("homosexuality", "homosex"),
    "revenge": ("revenge", "reveng"),
}
SHUFFLE_COUNT = 400


def compute_f1(is_predicted, is_labelled):
    return 2 * (is_predicted & is_labelled).sum() / (is_predicted.sum() + is_labelled.sum())


def measure_accuracy(data_directory, sample_name, labels):
    """Print and return each concept's F1, followed by those of the baselines if it has any."""
    book_ids = labels["book_id"].unique().tolist()
    table = data_directory.require_table("selected_reviews")
    review_ids = table.read_books(book_ids, ["book_id", "review_id"]).to_pandas()
    review_ids["review"] = review_ids.groupby("book_id").cumcount()
    labels = labels.merge(review_ids)
    scores = []
    for concept in sorted(labels["concepts"].explode().dropna().unique()):
        result = measure_concept(data_directory, ConceptRequest(concept, book_ids))
        reviews = labels.merge(result.reviews)
        is_labelled = np.array([concept in names for names in reviews["concepts"]])
        predictions = [
            reviews["is_match"],
            *(
                reviews["review_text"].str.contains(pattern, case=False)
                for pattern in SEARCH_PATTERNS.get(concept, ())
            ),
        ]
        scores.append([compute_f1(is_predicted, is_labelled) for is_predicted in predictions])
        print_result(
            f"{sample_name}: {concept}, in {is_labelled.sum()} of {len(reviews)} reviews",
            f"F1 {np.round(scores[-1], 2)}, precision {is_labelled[reviews['is_match']].mean():.2f}, "
            f"recall {reviews['is_match'][is_labelled].mean():.2f}",
        )
    return scores


def measure_false_differences(data_directory, book_ids):
    """Shuffle the books of the reviews, and then their groups within books."""
    request = ConceptRequest("romance", book_ids, "stars")
    reviews = measure_concept(data_directory, request).reviews.reset_index(drop=True)
    rng = np.random.default_rng(0)
    p_values = []
    for _ in range(SHUFFLE_COUNT):
        shuffled_books = reviews.assign(book_id=rng.permutation(reviews["book_id"]))
        rows = reviews.index.to_series().groupby(reviews["book_id"]).transform(rng.permutation)
        shuffled_groups = reviews.assign(group=reviews["group"].array[rows.to_numpy()])
        p_values.append(
            [
                concept_shares.compare_books(shuffled_books, rng)[0]["overall_p"],
                concept_shares.compare_groups(shuffled_groups, rng)[0]["overall_p"],
            ]
        )
    rates = np.mean(np.array(p_values) < 0.05, axis=0)
    print_result(f"Shuffled {SHUFFLE_COUNT} times: books differ; groups differ", rates.round(3))


def run_benchmark(data_directory):
    labels = pd.read_csv(Path(__file__).with_name("concept_labels.csv"), dtype=str, na_filter=False)
    labels["concepts"] = [text.split("|") if text else [] for text in labels["concepts"]]
    scores = {
        name: measure_accuracy(data_directory, name, sample)
        for name, sample in labels.groupby("sample")
    }
    test_means = np.mean(scores["test-1"] + scores["test-2"], axis=0).round(3)
    print_result("Mean test F1: concept; the word; its stem", test_means)
    tuning_scores = [score for name in scores if "tuning" in name for score in scores[name]]
    print_result("Mean tuning F1", f"{np.mean(tuning_scores):.3f}")
    book_ids = labels.loc[labels["sample"].str.startswith("test"), "book_id"].unique().tolist()
    measure_false_differences(data_directory, book_ids)
    # The random suffix makes the concept new to the vector cache, so that the encoder is loaded.
    text = f"chapter {np.random.default_rng().integers(10**6)}"
    for label in ("A new concept", "The same concept again"):
        cost = run_cli("concept", text, *book_ids, "--out", data_directory.root)
        print_result(f"{label}, in {len(book_ids)} embedded books", cost)


if __name__ == "__main__":
    run_benchmark(load_entropy_run())
