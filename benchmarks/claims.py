"""The error rates and power of the topic claims and of `contrast`, which docs/entropy.md reports."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measuring import load_entropy_run, print_result
from bookdim_pipeline.core.significance import decide_claims
from bookdim_pipeline.entropy import adjustment, contrast
from bookdim_pipeline.queries import content_contrast
from bookdim_pipeline.queries.entropy_contrast import EntropyContrast
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.topics.claims import compute_topic_claims
from bookdim_pipeline.topics.sentences import split_reviews

SHUFFLE_COUNT = 20
TRIAL_COUNT = 600
SIDE_SIZE = 60
INJECTED_DIFFERENCE = 0.3
rng = np.random.default_rng(0)


class Book(NamedTuple):
    book_id: str
    sample: contrast.ReviewSample
    vectors: np.ndarray
    texts: np.ndarray
    stars: np.ndarray
    sentence_counts: np.ndarray
    has_topic: np.ndarray


def load_books(data_directory):
    reviews = data_directory.require_table("selected_reviews").read_frame()
    vectors = to_array(data_directory.require_table("review_embeddings").read()["vector"])
    mentions = data_directory.require_table("review_topics").read_frame().groupby("book_id")
    indices = reviews.groupby("book_id").indices
    samples = EntropyContrast(data_directory).iter_samples(list(mentions.groups))
    books = []
    for (book_id, rows), (gram, covariates) in zip(mentions, samples, strict=True):
        book = reviews.iloc[indices[book_id]]
        has_topic = np.zeros((len(book), rows["topic"].max()), bool)
        has_topic[rows["review"], rows["topic"] - 1] = True
        books.append(
            Book(
                book_id,
                contrast.ReviewSample(gram, adjustment.center_covariates(covariates)),
                vectors[indices[book_id]],
                book["embedded_text"].to_numpy(object),
                book["rating"].to_numpy(float, na_value=np.nan),
                np.array(list(map(len, split_reviews(book["review_text"].tolist()))), float),
                has_topic,
            )
        )
    return books


def print_rate(label, outcomes):
    print_result(label, f"{np.mean(outcomes):.1%} of {len(outcomes):,}")


def sample_books(books, min_review_count, trial_count=TRIAL_COUNT):
    eligible_books = [book for book in books if len(book.stars) >= min_review_count]
    return [eligible_books[index % len(eligible_books)] for index in range(trial_count)]


def is_significant(p):
    return decide_claims([p]).is_significant[0]


def measure_false_topic_claims(books):
    def count_claims(book, stars):
        rows = compute_topic_claims(book.has_topic, stars, book.sentence_counts, rng)
        side_claim_count = sum(bool(row["significant_side"]) for row in rows)
        stars_claim_count = sum(row["stars_gap_significant"] for row in rows)
        return side_claim_count, stars_claim_count, rows[0]["side_q"] is not None

    side_claim_counts, stars_claim_counts, is_tested = np.array(
        [count_claims(book, rng.permutation(book.stars)) for book in books * SHUFFLE_COUNT]
    ).T
    print_rate("Shuffled stars: books with a lovers-and-haters claim", side_claim_counts > 0)
    print_rate("  of books with 10 reviews a side", side_claim_counts[is_tested > 0] > 0)
    print_rate(
        "Shuffled stars: books with that or a stars gap", side_claim_counts + stars_claim_counts > 0
    )


def measure_topic_power(books):
    """Split real reviews at random, and make one real topic 30 points more frequent among haters."""
    stars = np.repeat([1.0, 5.0], SIDE_SIZE)
    outcomes = []
    for book in sample_books(books, 2 * SIDE_SIZE):
        row_indices = rng.permutation(len(book.stars))[: 2 * SIDE_SIZE]
        has_topic = book.has_topic[row_indices]
        topic_index = rng.integers(has_topic.shape[1])
        probability = INJECTED_DIFFERENCE / (1 - book.has_topic[:, topic_index].mean())
        has_topic[:SIDE_SIZE, topic_index] |= rng.random(SIDE_SIZE) < probability
        claims = compute_topic_claims(has_topic, stars, book.sentence_counts[row_indices], rng)
        outcomes.append(claims[topic_index]["significant_side"] == "haters")
    print_rate("A planted gap of 30 points, 60 reviews a side: found", outcomes)


def build_block(book, row_indices, first_group_size):
    is_first_group = np.arange(len(row_indices)) < first_group_size
    return content_contrast.GroupedReviews(
        is_first_group, book.vectors[row_indices], book.texts[row_indices].tolist()
    )


def measure_contrast_size(books, weights):
    """Split each book's reviews at random into groups of 50 and 30, and apply every measure."""
    outcomes = {"entropy": [], "content": [], "stars": []}
    word_outcomes = []
    for index, book in enumerate(sample_books(books, 80)):
        row_indices = rng.permutation(len(book.stars))[:80]
        groups = np.split(row_indices, [50])
        blocks = [build_block(book, row_indices, 50)]
        entropy = contrast.compare_within_books(
            [(book.sample, [row_indices[:30], row_indices[50:]])], 30, weights, rng
        )
        outcomes["entropy"].append(entropy.p)
        outcomes["content"].append(content_contrast.compare_content(blocks, rng)["p"])
        stars = [book.stars[group][np.isfinite(book.stars[group])] for group in groups]
        if min(map(len, stars)) >= 10:
            moments = (np.array([[s.mean(), s.std(ddof=1) / len(s) ** 0.5, len(s)]]) for s in stars)
            outcomes["stars"].append(contrast.compare_group_means(*moments).p)
        if index % 2:
            word_outcomes.append(any(content_contrast.find_differing_words(blocks, rng)))
    for measure, p_values in outcomes.items():
        print_rate(f"Random groups: {measure} rejects", list(map(is_significant, p_values)))
    print_rate("Random groups: any word differs, if content is not tested first", word_outcomes)


def measure_content_power(books):
    """Compare 100 reviews of a book with 75 more of it and 25 of another book."""
    books = sorted(books, key=lambda book: book.book_id)
    # The statistic was chosen on the books of even index.
    for label, subset in (("all", books), ("held-out", books[1::2])):
        outcomes = []
        for book in sample_books(subset, 175):
            other_books = [other for other in subset if other is not book]
            other = other_books[rng.integers(len(other_books))]
            block = build_block(book, rng.permutation(len(book.stars))[:175], 100)
            other_block = build_block(other, rng.permutation(len(other.stars))[:25], 0)
            mixed_block = content_contrast.GroupedReviews(
                *map(np.concatenate, zip(block, other_block, strict=True))
            )
            p_value = content_contrast.compare_content([mixed_block], rng)["p"]
            outcomes.append(is_significant(p_value))
        print_rate(
            f"A quarter of 100 is from another book, {label} books: content rejects", outcomes
        )


def run_benchmark(data_directory):
    books = load_books(data_directory)
    with threadpool_limits(1, "blas"):
        measure_false_topic_claims(books)
        measure_topic_power(books)
        measure_contrast_size(books, EntropyContrast(data_directory).fit_score_weights(30))
        measure_content_power(books)


if __name__ == "__main__":
    run_benchmark(load_entropy_run())
