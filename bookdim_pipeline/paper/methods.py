"""The methods section, generated from the published tables and their metadata."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bookdim_pipeline import quality_checks
from bookdim_pipeline.core.significance import ALPHA, format_p_value
from bookdim_pipeline.core.spectrum import DRAW_COUNT
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.core.wording import format_count
from bookdim_pipeline.evaluation_age import describe_evaluation_age
from bookdim_pipeline.queries import concept_shares
from bookdim_pipeline.schemas.metadata import (
    AppealAttributes,
    DumpAttributes,
    EntropyAttributes,
    GemAttributes,
    RunAttributes,
)
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.topics.claims import MIN_SIDE_SIZE, PERMUTATION_COUNT

# Each citation, as the text writes it, and its reference. Only those that are cited are listed.
REFERENCES = {
    "Benjamini and Hochberg, 1995": "Benjamini, Y., and Hochberg, Y. (1995). Controlling the false "
    "discovery rate: a practical and powerful approach to multiple testing. *Journal of the Royal "
    "Statistical Society, Series B*, 57(1), 289–300.",
    "Bonett and Wright, 2000": "Bonett, D. G., and Wright, T. A. (2000). Sample size requirements "
    "for estimating Pearson, Kendall and Spearman correlations. *Psychometrika*, 65(1), 23–28.",
    "Hug, 2020": "Hug, N. (2020). Surprise: a Python library for recommender systems. *Journal of "
    "Open Source Software*, 5(52), 2174.",
    "Reimers and Gurevych, 2019": "Reimers, N., and Gurevych, I. (2019). Sentence-BERT: sentence "
    "embeddings using Siamese BERT-networks. *Proceedings of EMNLP-IJCNLP*.",
    "Roy and Vetterli, 2007": "Roy, O., and Vetterli, M. (2007). The effective rank: a measure of "
    "effective dimensionality. *15th European Signal Processing Conference*, 606–610.",
    "Salakhutdinov and Mnih, 2008": "Salakhutdinov, R., and Mnih, A. (2008). Bayesian probabilistic "
    "matrix factorization using Markov chain Monte Carlo. *Proceedings of ICML*, 880–887.",
}
_ENGINES = {
    "bayes": "Bayesian matrix factorization (Salakhutdinov and Mnih, 2008)",
    "surprise": "the SVD model of Surprise (Hug, 2020)",
}


def build_methods_text(
    data_directory: DataDirectory,
    selected_books: Sequence[Row],
    topics_by_book: Mapping[str, Sequence[Row]],
    shares_by_concept: Mapping[str, Sequence[Row]],
) -> str:
    """Return methods.md. `topics_by_book` has the exported books whose topics were extracted."""
    writer = _MethodsWriter(data_directory)
    sections = {"Data": writer.describe_input()}
    if "selected_reviews" in writer.counts:
        sections["Sample"] = writer.describe_sample()
        sections["Review entropy"] = writer.describe_entropy(selected_books)
        sections["Topics"] = _describe_topics(topics_by_book)
        sections["Concepts"] = _describe_concepts(shares_by_concept)
    if "rating_model" in writer.counts:
        sections["Appeal and hidden gems"] = writer.describe_gems()
    bodies = {heading: " ".join(sentences) for heading, sentences in sections.items()}
    bodies["Checks"] = writer.describe_checks()
    bodies["Software and settings"] = writer.describe_software()
    text = " ".join(bodies.values())
    bodies["References"] = "\n".join(
        f"- {r}" for citation, r in REFERENCES.items() if citation in text
    )
    return "# Methods\n" + "".join(
        f"\n## {name}\n\n{body}\n" for name, body in bodies.items() if body
    )


def _join_phrases(phrases: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


class _MethodsWriter:
    """Describes one run. `counts` maps each step of row_counts to its counts by reason."""

    def __init__(self, data_directory: DataDirectory) -> None:
        self._get_table = data_directory.require_table
        self._get_evaluation = data_directory.get_table  # it is empty if a budget deferred it
        attributes = self._get_table("row_counts").read_attributes(RunAttributes)
        self._versions = dict(attributes.versions)
        self._settings: dict[str, Any] = dict(attributes.settings)
        self.counts: dict[str, dict[str, int]] = {}
        for row in self._get_table("row_counts").read().to_pylist():
            self.counts.setdefault(row["step"], {})[row["reason"]] = row["rows"]

    def _describe_exclusions(self, step: str, noun: str) -> Iterator[str]:
        """Yield a sentence with the counts of `step`, if it dropped any rows."""
        counts_by_reason = self.counts.get(step, {})
        exclusion_phrases = [
            f"{n:,} ({reason})"
            for reason, n in counts_by_reason.items()
            if reason not in ("in", "kept")
        ]
        if exclusion_phrases:
            yield (
                f"Of {counts_by_reason['in']:,} {noun}, we excluded {_join_phrases(exclusion_phrases)}, which left "
                f"{counts_by_reason['kept']:,}."
            )

    def describe_input(self) -> Iterator[str]:
        files = self._get_table("dump_files")
        if files.read_attributes(DumpAttributes).is_synthetic:
            yield "The data are invented."
        yield (
            f"The input had {self.counts['dump_files']['in']:,} rows in "
            f"{format_count(files.metadata.row_count, 'file')}."
        )
        yield from self._describe_exclusions("dump_files", "rows")
        yield from self._describe_exclusions("raw_reviews", "rows that could hold a review")
        yield from self._describe_exclusions("ratings", "rows that could hold a rating")
        review_count, rating_count = (
            self.counts.get(s, {}).get("kept", 0) for s in ("raw_reviews", "ratings")
        )
        yield (
            f"The data set thus had {review_count:,} reviews and {rating_count:,} ratings, and "
            f"{format_count(self._get_table('books').metadata.row_count, 'work')} once editions were joined."
        )

    def describe_sample(self) -> Iterator[str]:
        settings = self._settings
        books = self._get_table("book_entropy").read_frame(["n_used"])
        yield from self._describe_exclusions("genre_books", "books")
        if settings["clean_reviews"]:
            yield "We stripped markup, links and disclosures of free copies from the reviews."
            if not settings.get("keep_shop_sentences", True):
                yield "We removed English sentences about delivery, price, format and the seller."
        sampling_phrase = (
            "in file order" if settings["sampling"] == "first" else "at random by a seeded hash"
        )
        yield (
            f"From each book with at least {settings['min_reviews']} usable reviews of "
            f"{settings['min_characters']} characters or more, we took up to "
            f"{settings['max_reviews']:,}, {sampling_phrase}."
        )
        yield from self._describe_exclusions("selected_reviews", "reviews")
        yield from self._describe_exclusions("review_embeddings", "sampled reviews")
        yield (
            f"The sample has {books['n_used'].sum():,} reviews of {format_count(len(books), 'book')} "
            f"(median {books['n_used'].median():g} a book, range {books['n_used'].min()} to {books['n_used'].max()})."
        )
        yield "We removed sign-offs and addresses from the published texts, after embedding."

    def describe_entropy(self, selected_books: Sequence[Row]) -> Iterator[str]:
        draw_size = self._settings["draw_size"]
        (encoder,) = self._get_table("encoder").read().to_pylist()
        table = self._get_table("book_entropy")
        books = table.read_frame(["entropy", "n_used", "truncated_share"])
        truncated_fraction = books["truncated_share"] @ books["n_used"] / books["n_used"].sum()
        if self._settings["remove_names"]:
            yield "We deleted each book's title, its author and the names that recur in its reviews."
            if (keep_terms := self._settings.get("keep_terms")) is not None:
                kept_phrases = ["peoples", "places", "faiths", "periods (from WordNet 3.0)"]
                kept_phrases += [f"“{term}”" for term in keep_terms]
                yield f"We kept {_join_phrases(kept_phrases)}."
        yield (
            f"We embedded the reviews with the sentence encoder {Path(encoder['model']).name} (revision "
            f"{encoder['revision']}, {encoder['backend']}), following Reimers and Gurevych, 2019."
        )
        if encoder["whole_reviews"]:
            yield f"Longer reviews were averaged over windows of {encoder['token_limit']} tokens."
        else:
            yield f"Reviews were cut at {encoder['token_limit']} tokens, which truncated {truncated_fraction:.0%} of them."
        yield (
            f"For the {format_count(books['entropy'].count(), 'book')} with {draw_size} reviews or "
            f"more, we drew {draw_size} unit vectors without replacement, and took the Shannon entropy "
            "of their normalised singular values, without centring. This is the logarithm of their "
            "effective rank (Roy and Vetterli, 2007), and measures the variety of what readers "
            f"write. We averaged it over up to about {DRAW_COUNT} draws, and took 95% intervals from a jackknife."
        )
        if table.read_attributes(EntropyAttributes).ranking_column == "entropy_adjusted":
            yield (
                "We adjusted the scores to the mean review length and stars of all books, with "
                "slopes that were fitted within books."
            )
            checked_variables = self._get_table("entropy_diagnostics").read_frame()["against"]
            if checked_variables.str.startswith(quality_checks.SOURCE_LABEL_PREFIX).any():
                yield "We also adjusted for each review source with a significant effect within books."
        if selected_books:
            review_count = sum(book["n_used"] for book in selected_books)
            yield (
                f"We report on {format_count(len(selected_books), 'book')} with {review_count:,} "
                "sampled reviews; ranks and checks refer to all scored books."
            )

    def describe_gems(self) -> Iterator[str]:
        settings = self._settings
        appeal_metadata = self._get_table("book_appeal").metadata
        gem_metadata = self._get_table("hidden_gems").metadata
        rmse = (
            self._get_evaluation("model_evaluation").read_frame().groupby("engine")["rmse"].mean()
        )
        like_description = appeal_metadata.get_attributes(AppealAttributes).like_description
        yield from self._describe_exclusions("rating_model", "ratings")
        yield (
            f"We modelled {self.counts['rating_model']['kept']:,} ratings of {appeal_metadata.row_count:,} "
            f"books by {self._get_table('reader_factors').metadata.row_count:,} readers with "
            f"{_ENGINES[settings['engine']]}."
        )
        if len(rmse):  # a time budget may have deferred the cross-validation
            yield (
                f"Its root mean squared error over {settings['folds']} folds was "
                f"{rmse[settings['engine']]:.3f} stars, and that of the overall mean {rmse['mean']:.3f}. "
                + describe_evaluation_age(self._get_evaluation("model_evaluation"))
            ).strip()
        if settings["appeal_method"] == "normal":
            yield f"Appeal is the normal area of predicted ratings for readers who {like_description}."
        else:
            yield (
                f"Appeal is the share of readers new to the author who would {like_description}, "
                "calibrated on held-out ratings."
            )
        if gem_metadata.row_count:
            definition = gem_metadata.get_attributes(GemAttributes).definition
            yield f"{definition} Of such books, {gem_metadata.row_count:,} are hidden gems."

    def describe_checks(self) -> str:
        introduction = (
            "A check passes only if its whole 95% interval meets a bound. The intervals of "
            "correlations follow Bonett and Wright, 2000."
        )
        checks = []
        if "selected_reviews" in self.counts:
            score_column = (
                self._get_table("book_entropy").read_attributes(EntropyAttributes).ranking_column
            )
            checks += quality_checks.run_entropy_checks(
                self._get_table("entropy_diagnostics"), score_column
            )
        if "rating_model" in self.counts:
            evaluation = self._get_evaluation("model_evaluation")
            checks.append(quality_checks.check_predictions(evaluation, self._settings["engine"]))
            checks += quality_checks.run_backtest_checks(
                self._get_evaluation("backtest"), self._settings["appeal_method"]
            )
        items = (
            f"- {c.question} **{quality_checks.OUTCOME_LABELS[c.passed]}.** {c.answer} {c.statistics}".strip()
            for c in checks
        )
        return "\n".join([introduction, "", *items])

    def describe_software(self) -> str:
        library_phrases = [f"{name} {v}" for name, v in self._versions.items() if name != "bookdim"]
        # `columns` is omitted, because a column can be named after a reader.
        setting_phrases = [
            f"{name} = {value}" for name, value in self._settings.items() if name != "columns"
        ]
        return (
            f"We used bookdim {self._versions['bookdim']}, with {_join_phrases(library_phrases)}.\n\n"
            f"All settings: {'; '.join(setting_phrases)}."
        )


def _describe_topics(topics_by_book: Mapping[str, Sequence[Row]]) -> Iterator[str]:
    if not topics_by_book:
        return
    topics = [topic for rows in topics_by_book.values() for topic in rows]
    yield (
        f"For {format_count(len(topics_by_book), 'book')}, we clustered the sentences of the reviews "
        "by spherical k-means on their mean word embeddings, and named each cluster by its most "
        "over-represented words (hypergeometric test). A review counts towards a cluster if one of "
        "its sentences is near the centroid and uses one of those words. We found reactions, such "
        f"as boredom, by lists of English words. This gave {format_count(len(topics), 'topic')}, in "
        f"{format_count(sum(map(bool, topics_by_book.values())), 'book')}."
    )
    if shared_ids := {topic["shared_topic_id"] for topic in topics} - {None}:
        yield (
            "We linked topics across all books by average linkage on the embeddings of their words, "
            f"and these books have {format_count(len(shared_ids), 'shared topic')}."
        )
    if tested_count := sum(topic["side_q"] is not None for topic in topics):
        yield (
            f"Where a book had at least {MIN_SIDE_SIZE} lovers (4 stars or more) and {MIN_SIDE_SIZE} "
            "haters (under 3), we compared how often they raised each topic, adjusting for review "
            f"length, with {PERMUTATION_COUNT:,} permutations within strata of length. We tested each "
            "topic's mean stars in the same way, and held the false discovery rate of each book at "
            f"{ALPHA:.0%} (Benjamini and Hochberg, 1995). Lovers and haters differed on "
            f"{sum(bool(topic['significant_side']) for topic in topics):,} of {tested_count:,} tested topics."
        )


def _describe_concepts(shares_by_concept: Mapping[str, Sequence[Row]]) -> Iterator[str]:
    if not shares_by_concept:
        return
    yield (
        "We counted a review as raising a concept if one of its sentences had the concept's words, "
        "or if the embeddings of the sentence and of its words were close enough to the concept's. "
        "Shares have 95% Wilson intervals. We tested whether books differ with "
        f"{concept_shares.PERMUTATION_COUNT:,} permutations within strata of review length."
    )
    for text, shares in shares_by_concept.items():
        p_value = shares[0]["overall_p"]
        test_phrase = "" if p_value is None else f" (between books, {format_p_value(p_value)})"
        yield (
            f"“{text}” was raised in {sum(row['match_count'] for row in shares):,} of "
            f"{sum(row['review_count'] for row in shares):,} reviews of "
            f"{format_count(len(shares), 'book')}{test_phrase}."
        )
