"""The validation of entropy that docs/entropy.md reports."""

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from threadpoolctl import threadpool_limits
from vendi_score import vendi

from benchmarks.measuring import (
    MINI,
    NOVELS,
    build_data_directory,
    get_unpublished_table,
    measure_time,
    print_result,
)
from bookdim_pipeline import api
from bookdim_pipeline.core.spectrum import compute_gram_matrix, estimate_mean_entropy
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.embedding.encoder_selection import load_encoder
from bookdim_pipeline.embedding.encoder_table import load_encoder_spec
from bookdim_pipeline.entropy import adjustment, contrast, scores
from bookdim_pipeline.entropy.book_table import get_lengths_and_stars, measure_books
from bookdim_pipeline.entropy.tables import collect_unscored_reasons
from bookdim_pipeline.settings.model import Settings

SETUP_STEPS = ["dump_files", "books", "raw_reviews", "genre_books", "selected_reviews", "encoder"]
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
DISCLAIMER = (
    "I received a free copy of this book from the publisher in exchange for an honest review. "
)
rng = np.random.default_rng(0)


class Corpus:
    """Up to 1,000 embedded reviews per book, with the slopes that a default run would fit.

    A book or a sample is represented by an array of review indices.
    """

    def __init__(self, source, **options):
        settings = {"max_reviews": 1000, "min_reviews": 50} | options
        self.data_directory = build_data_directory(source, SETUP_STEPS, **settings)
        _, embed_seconds = measure_time(
            lambda: run_locally(self.data_directory, ["review_embeddings"])
        )
        embeddings = get_unpublished_table(self.data_directory, "review_embeddings").read_frame()
        reviews = get_unpublished_table(self.data_directory, "selected_reviews").read_frame()
        reviews = reviews.assign(truncated=embeddings["truncated"])
        self.vectors = np.stack(embeddings["vector"]).astype(float)
        self.covariates = adjustment.build_covariates(*get_lengths_and_stars(reviews))
        self.books = list(reviews.groupby("book_id").indices.values())
        samples = [rows[:200] for rows in self.books]
        sampled_rows = np.concatenate(samples)
        book_rows, score_seconds = measure_time(
            lambda: measure_books(
                reviews.iloc[sampled_rows], self.vectors[sampled_rows], Settings()
            )
        )
        ratio = score_seconds / len(sampled_rows) / (embed_seconds / len(reviews))
        print_result(
            f"{source.name} {options or ''}: scoring time / embedding time", f"{ratio:.3f}"
        )
        products = np.stack([row["products"] for row in book_rows]).reshape(-1, 3, 4)
        self.slopes = adjustment.fit_slopes(products)
        self.scores = self.score_samples(samples)
        self.name_fractions = [row["named_share"] for row in book_rows]

    def score_samples(self, samples):
        """Return a row of (raw, adjusted) entropy for each of `samples`."""
        grams = (compute_gram_matrix(self.vectors[rows]) for rows in samples)
        raw_entropies = np.array([estimate_mean_entropy(gram, 50, rng) for gram in grams])
        means = np.array([pd.DataFrame(self.covariates[rows]).mean() for rows in samples])
        correction = adjustment.center_covariates(means) @ self.slopes.values
        return np.column_stack([raw_entropies, raw_entropies - correction])

    def measure_split_half_reliability(self):
        for half_size in (50, 100):
            correlations = []
            for _ in range(20):
                books = [rng.permutation(rows) for rows in self.books if len(rows) >= 2 * half_size]
                halves = [
                    rows[start : start + half_size] for start in (0, half_size) for rows in books
                ]
                single_draw_entropies = [api.entropy(self.vectors[rows[:50]]) for rows in halves]
                columns = (np.array(single_draw_entropies), *self.score_samples(halves).T)
                correlations.append([spearmanr(*np.split(column, 2))[0] for column in columns])
            label = f"  halves of {half_size}, {len(books)} books: one draw, entropy, adjusted"
            print_result(label, np.mean(correlations, axis=0).round(3))

    def measure_name_correlation(self, name_fractions):
        correlations = np.round([spearmanr(score, name_fractions)[0] for score in self.scores.T], 2)
        print_result(
            "  Spearman with the fraction of reviews with a name: raw, adjusted", correlations
        )

    def measure_covariate_effects(self):
        stars = self.covariates[:, 2]
        rows_by_length = [
            rows[np.argsort(self.covariates[rows, :2].sum(axis=1))] for rows in self.books
        ]
        rows_by_stars = [
            (rows[stars[rows] <= 3][:200], rows[stars[rows] >= 4][:200]) for rows in self.books
        ]
        for name, pairs in (
            ("shortest against longest 50", [(rows[:50], rows[-50:]) for rows in rows_by_length]),
            (
                "1-3 against 4-5 stars",
                [pair for pair in rows_by_stars if min(map(len, pair)) >= 50],
            ),
        ):
            samples = [pair[index] for index in (0, 1) for pair in pairs]
            first_group_scores, second_group_scores = np.split(self.score_samples(samples), 2)
            effects = (first_group_scores - second_group_scores) / self.scores.std(axis=0)
            print_result(
                f"  {name}, {len(pairs)} books: raw, adjusted, in sd",
                f"mean {effects.mean(0).round(2)}, mean absolute {abs(effects).mean(0).round(2)}",
            )

    def sample_mixture(self, book_count):
        """Return 100 reviews, drawn equally from `book_count` random books."""
        books = (self.books[index] for index in rng.permutation(len(self.books))[:book_count])
        return np.concatenate([rng.permutation(rows)[: 100 // book_count] for rows in books])

    def measure_mixtures(self):
        mixtures = [self.sample_mixture(book_count) for book_count in (1, 2, 4) for _ in range(40)]
        means = self.score_samples(mixtures)[:, 1].reshape(3, -1).mean(axis=1)
        print_result("  adjusted entropy of 1, 2 and 4 books mixed", means.round(3))

    def estimate_with_margins(self, rows):
        """Return (raw, adjusted) entropy, the latter at fixed covariates, and their 95% margins."""
        gram = compute_gram_matrix(self.vectors[rows])
        centred_covariates = adjustment.center_covariates(self.covariates[rows])
        means = np.nan_to_num(adjustment.compute_nan_means(self.covariates[rows]))
        weights = self.slopes.weights
        raw_scores, covariance = scores.score_book(
            self.vectors[rows], gram, centred_covariates, 50, rng
        )
        estimates = np.array([raw_scores.entropy, np.append(means, raw_scores.entropy) @ weights])
        errors = np.array([raw_scores.entropy_error, np.sqrt(weights @ covariance @ weights)])
        return estimates, scores.compute_margin(errors, len(rows))

    def measure_coverage(self):
        """Report coverage with and without the finite population correction sqrt(1 - n / N)."""
        populations = [rows for rows in sorted(self.books, key=len)[-20:] if len(rows) >= 390]
        population_scores = [
            np.mean([self.estimate_with_margins(rows)[0] for _ in range(20)], axis=0)
            for rows in populations
        ]
        for sample_size in (50, 200):
            is_covered = []
            for rows, expected in zip(populations, population_scores, strict=True):
                for _ in range(500 // len(populations)):
                    estimates, margins = self.estimate_with_margins(
                        rng.permutation(rows)[:sample_size]
                    )
                    error = abs(estimates - expected) / margins
                    is_covered.append([error <= 1, error <= (1 - sample_size / len(rows)) ** 0.5])
            uncorrected_coverage, corrected_coverage = np.mean(is_covered, axis=0).round(3)
            label = f"  coverage at {sample_size}, {len(populations)} books: raw, adjusted"
            print_result(label, f"{corrected_coverage}; uncorrected, {uncorrected_coverage}")

    def build_sample(self, rows, centre=None):
        covariates = self.covariates[rows]
        centre = adjustment.compute_nan_means(covariates) if centre is None else centre
        gram = compute_gram_matrix(self.vectors[rows])
        return contrast.ReviewSample(gram, np.nan_to_num(covariates - centre))

    def measure_rejection_rates(self):
        """Report the type I error of `contrast` in four null cases, and its power in two others."""
        books = [rows for rows in self.books if len(rows) >= 100]
        large_books = [rows for rows in books if len(rows) >= 150]
        weights = self.slopes.weights

        def compare_halves(rows):
            grouped_book = (self.build_sample(rows), np.split(np.arange(len(rows)), 2))
            return contrast.compare_within_books([grouped_book], len(rows) // 2, weights, rng)

        def compare_groups(group_size, replaced_count):
            """Compare two groups, after replacing reviews of the first with another book's."""
            book_rows, other_book_rows = (
                rng.permutation(books[n]) for n in rng.choice(len(books), 2, False)
            )
            return compare_halves(
                np.append(
                    other_book_rows[:replaced_count], book_rows[replaced_count : 2 * group_size]
                )
            )

        def compare_nearest_neighbours():
            book_rows = large_books[rng.integers(len(large_books))]
            random_rows, candidate_rows = np.split(rng.permutation(book_rows), [50])
            nearest_rows = candidate_rows[
                np.argsort(-self.vectors[candidate_rows] @ self.vectors[candidate_rows[0]])[:50]
            ]
            return compare_halves(np.append(nearest_rows, random_rows))

        def compare_halves_as_books():
            rows = rng.permutation(books[rng.integers(len(books))])[:100]
            centre = adjustment.compute_nan_means(self.covariates[rows])
            pair = [self.build_sample(half, centre) for half in np.split(rows, 2)]
            estimates = contrast.estimate_scores(pair, 50, weights, rng)
            return contrast.compare_estimates(*estimates, [len(book.gram) for book in pair])

        def compare_pooled_books():
            halves = np.split(np.arange(60), 2)
            samples = (self.build_sample(rng.permutation(rows)[:60]) for rows in books)
            return contrast.compare_across_books(
                [contrast.compute_group_difference(s, halves, 30, weights, rng) for s in samples]
            )

        for label, run_trial, trial_count in (
            ("halves of 50, as groups", lambda: compare_groups(50, 0), 600),
            ("halves of 15, as groups", lambda: compare_groups(15, 0), 600),
            ("halves of 50, as two books", compare_halves_as_books, 1000),
            ("halves of 30, pooled over books", compare_pooled_books, 600),
            ("halves of 50, one with 25 from another book", lambda: compare_groups(50, 25), 100),
            ("halves of 50, one the nearest to a review", compare_nearest_neighbours, 100),
        ):
            rate = np.mean([run_trial().p < 0.05 for _ in range(trial_count)])
            print_result(f"  p < 0.05, {label}", f"{rate:.1%} of {trial_count}")


def measure_robustness(data_directory):
    """Report the effect on the score of other languages, duplicate reviews and disclaimers."""
    titles = get_unpublished_table(data_directory, "books").read_frame(["book_id", "title"])
    reviews = get_unpublished_table(data_directory, "raw_reviews").read_frame().merge(titles)
    encoder = load_encoder(
        load_encoder_spec(get_unpublished_table(data_directory, "encoder")), "cpu"
    )

    def score_texts(texts):
        return api.score_texts(list(texts), encoder)["entropy_adjusted"][0]

    texts = reviews.query("title == 'The Dinner'")["review_text"]
    # Detect English by stop words, independently of the pipeline's language detector.
    english_texts = texts[
        texts.str.count(r"(?i)\b(the|and|this|that|with)\b") > texts.str.len() / 150
    ]
    label = "The Dinner: all reviews; English reviews only"
    print_result(label, f"{score_texts(texts):.4f}; {score_texts(english_texts):.4f}")
    for title in ("Grant", "Sabriel"):
        texts = reviews.query("title == @title")["review_text"].tolist()
        variants = (
            texts + [max(texts, key=len)] * 30,
            [DISCLAIMER * (index % 2) + text for index, text in enumerate(texts)],
        )
        changes = (f"{abs(score_texts(variant) - score_texts(texts)):.4f}" for variant in variants)
        print_result(f"{title}: change from 30 duplicates; from disclaimers", "; ".join(changes))
    russian_reviews = reviews[reviews["title"].str.startswith("Если все кошки")]
    default_directory = build_data_directory(MINI, SETUP_STEPS[:-1])
    reasons = collect_unscored_reasons(get_unpublished_table(default_directory, "selected_reviews"))
    print_result("the Russian book, by default", reasons[russian_reviews["book_id"].iloc[0]])
    entropy = api.score_texts(russian_reviews, model=MULTILINGUAL_MODEL)["entropy"][0]
    print_result("  with the multilingual model", entropy.round(3))


with threadpool_limits(1, "blas"):
    unmasked_corpus = Corpus(MINI, remove_names=False, max_reviews=200)
    unmasked_corpus.measure_split_half_reliability()
    for source in (NOVELS, MINI):
        corpus = Corpus(source)
        corpus.measure_name_correlation(corpus.name_fractions)
        corpus.measure_split_half_reliability()
        corpus.measure_covariate_effects()
        corpus.measure_mixtures()
        corpus.measure_coverage()
    corpus.measure_rejection_rates()
    print_result("Without name masking", "")
    unmasked_corpus.measure_name_correlation(corpus.name_fractions)
measure_robustness(corpus.data_directory)
draws = (corpus.vectors[rows[:50]] for rows in corpus.books)
max_error = max(abs(api.score_vectors(draw).vendi - vendi.score_X(draw)) for draw in draws)
print_result("maximum difference from the vendi-score package", f"{max_error:.1e}")
assert max_error < 1e-6
