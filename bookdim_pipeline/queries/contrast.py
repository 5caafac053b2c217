"""Tests of differences in entropy, content and stars between books, or between groups of reviews."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.significance import decide_claims
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.entropy.contrast import compare_group_means
from bookdim_pipeline.queries import content_contrast
from bookdim_pipeline.queries.book_details import find_reviewed_books
from bookdim_pipeline.queries.entropy_contrast import EntropyContrast
from bookdim_pipeline.queries.review_groups import (
    MIN_GROUP_SIZE,
    count_group_sizes,
    label_groups,
    resolve_group_column,
)
from bookdim_pipeline.queries.topics import get_book_topics, list_published_topics
from bookdim_pipeline.reviews.alignment import filter_embedded_rows
from bookdim_pipeline.schemas.metadata import TableAttributes
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.snapshots import retry_on_snapshot_change
from bookdim_pipeline.topics.candidates import MAX_REVIEWS as MAX_TOPIC_REVIEWS

MEASURES = ("entropy", "content", "stars")
MAX_CONTENT_BOOKS = 200
_COLUMNS = [
    *("group", "against", "n_reviews", "n_reviews_against", "n_books", "draw_size", "score"),
    *("difference", "low", "high", "p", "p_holm", "measure", "significant"),
    *("topics", "topics_against", "words", "words_against"),
]
_OPTIONAL_COLUMNS = {
    "p_holm",
    "topics",
    "topics_against",
    "words",
    "words_against",
}  # Omitted if no row has them.


@retry_on_snapshot_change
def compute_contrast(
    data_directory: DataDirectory,
    queries: Sequence[str],
    group_by: str | None,
    split: str | None,
    measures: Sequence[str] = ("entropy",),
) -> list[Row]:
    """Return a row for each measure and comparison, with the value of `group` minus `against`.

    Three or more books also get an overall test, whose `against` is None. Each measure is one
    family of tests. "stars" is skipped, if other measures remain, where it cannot be tested.
    """
    if not measures or not set(measures) <= set(MEASURES):
        raise BookdimError(f"measure must be among {', '.join(MEASURES)}; got {list(measures)}.")
    if len(queries) < 2 and not group_by:
        raise BookdimError(f"Name two books or more, or pass --by; got {len(queries)}.")
    if split and not group_by:
        raise BookdimError(f"--split {split} requires --by. Add --by, or omit --split.")
    contrast = _Contrast(data_directory, queries, group_by, split)
    rows = []
    with threadpool_limits(1, "blas"):
        for measure in dict.fromkeys(measures):
            rows += [row | {"measure": measure} for row in contrast.run_tests(measure)]
    if not rows:
        raise BookdimError(
            f"--measure stars needs {MIN_GROUP_SIZE} rated reviews in each of two groups, and "
            "groups that are not defined by stars. Change --by or --measure."
        )
    returned_columns = {name for row in rows for name in row}
    columns = [
        name for name in _COLUMNS if name in returned_columns or name not in _OPTIONAL_COLUMNS
    ]
    return [{name: row.get(name) for name in columns} for row in rows]


class _Contrast:
    """The reviews of one contrast, and the pairs of groups that it compares.

    `_reviews` has a `group` column, and a `block` column. Groups are compared within each block,
    which is a book, or is all the reviews if the groups are themselves books.
    """

    def __init__(
        self,
        data_directory: DataDirectory,
        queries: Sequence[str],
        group_by: str | None,
        split: str | None,
    ) -> None:
        self._data_directory = data_directory
        self._entropy = EntropyContrast(data_directory)
        self._rng = np.random.default_rng(self._entropy.seed)
        self._books = find_reviewed_books(data_directory, queries)
        for first_book, second_book in combinations(self._books, 2):
            if first_book["book_id"] == second_book["book_id"]:
                raise BookdimError(
                    f"Both names match {first_book['title']}. Add an author, or pass book ids."
                )
        extra_columns = list(self._entropy.reviews.read_attributes(TableAttributes).extra_columns)
        self._column = resolve_group_column(group_by, extra_columns) if group_by else None
        reviews = self._read_reviews()
        if self._column is None:
            titles = [book["title"] for book in self._books]
            labels = {
                book["book_id"]: title
                if titles.count(title) == 1
                else f"{title} (id {book['book_id']})"
                for book, title in zip(self._books, titles, strict=True)
            }
            self._reviews = reviews.assign(group=reviews["book_id"].map(labels), block="")
            self._pairs = list(combinations(labels.values(), 2))
            return
        if self._books:
            progress.emit_warning(f"In {'; '.join(book['title'] for book in self._books)}:")
        groups = label_groups(reviews, self._column, split)
        self._reviews = reviews.assign(group=groups, block=reviews["book_id"])
        categories = groups.cat.categories.tolist()
        pairs = [(label, categories[0]) for label in categories[1:]]
        self._pairs = [pair for pair in pairs if _list_eligible_blocks(self._reviews, pair)]
        if not self._pairs:
            sizes_phrase = "; ".join(f"{n:,} {label}" for label, n in groups.value_counts().items())
            scope_phrase = "" if len(self._books) == 1 else " in any one book"
            raise BookdimError(
                f"No two groups by {group_by} have {MIN_GROUP_SIZE} sampled reviews each{scope_phrase} "
                f"({sizes_phrase if groups.count() else 'no review has a value'}). "
                "Change --by or --split, or run again with a higher max_reviews."
            )

    def _read_reviews(self) -> pd.DataFrame:
        """Return the ids, ratings and grouping column of the embedded reviews, in table order."""
        columns = list(dict.fromkeys(["book_id", "rating", self._column or "rating"]))
        book_ids = [book["book_id"] for book in self._books]
        reviews = self._entropy.reviews
        embeddings = self._entropy.embeddings
        table = reviews.read_books(book_ids, columns) if book_ids else reviews.read(columns)
        if embeddings.is_partial:
            book_ids = table["book_id"].unique().to_pylist()
            table = filter_embedded_rows(table, embeddings.read_books(book_ids, ["book_id"]))
        frame: pd.DataFrame = table.to_pandas()
        return frame

    def run_tests(self, measure: str) -> list[Row]:
        """Return the rows of `measure`, with the decision for each."""
        comparator_by_measure = {
            "entropy": self._compare_entropy,
            "content": self._compare_content,
            "stars": self._compare_stars,
        }
        rows = list(comparator_by_measure[measure]())
        p_values = [row["p"] for row in rows]
        for row, p_holm, is_significant in zip(rows, *decide_claims(p_values), strict=True):
            row["significant"] = bool(is_significant)
            if len(rows) > 1:
                row["p_holm"] = float(p_holm)
            if measure == "content":
                row |= self._explain_content(row)
        if self._column is None and len(rows) > 1:
            # The smallest FDR-adjusted p-value is Simes' (1986) test that no pair differs.
            overall_decisions = decide_claims(p_values, "fdr")
            book_count = len(
                {row[group_column] for row in rows for group_column in ("group", "against")}
            )
            summary = {"group": f"all {book_count} books", "n_books": book_count}
            p = float(overall_decisions.adjusted_p.min())
            rows.insert(
                0, summary | {"p": p, "significant": bool(overall_decisions.is_significant.any())}
            )
        return rows

    def _describe_pair(self, pair: Sequence[str], reviews: pd.DataFrame) -> Row:
        """Return the output columns that describe the groups in `pair`, which have `reviews`."""
        return {
            "group": pair[0],
            "against": pair[1],
            "n_reviews": int((reviews["group"] == pair[0]).sum()),
            "n_reviews_against": int((reviews["group"] == pair[1]).sum()),
            "n_books": reviews["book_id"].nunique(),
        }

    def _compare_entropy(self) -> Iterator[Row]:
        if self._column is None:
            results = self._entropy.compare_books(self._books)
            for pair, result in zip(self._pairs, results, strict=True):
                yield (
                    self._describe_pair(pair, self._reviews[self._reviews["group"].isin(pair)])
                    | result
                )
            return
        for pair in self._pairs:
            book_ids, result = self._entropy.compare_groups(
                self._reviews, pair, self._column == "rating"
            )
            yield (
                self._describe_pair(pair, self._reviews[self._reviews["book_id"].isin(book_ids)])
                | result
            )

    def _compare_stars(self) -> Iterator[Row]:
        if self._column == "rating":
            return
        rated_reviews = self._reviews.dropna(subset="rating")
        for pair in self._pairs:
            if blocks := _list_eligible_blocks(rated_reviews, pair):
                reviews = rated_reviews[
                    rated_reviews["block"].isin(blocks) & rated_reviews["group"].isin(pair)
                ]
                stars = reviews.groupby(["block", "group"], observed=True)["rating"]
                moments = stars.agg(["mean", "sem", "count"])
                first_moments, second_moments = (
                    moments.xs(label, level="group").to_numpy(float) for label in pair
                )
                yield (
                    self._describe_pair(pair, reviews)
                    | compare_group_means(first_moments, second_moments)._asdict()
                )

    def _load_content(
        self, pair: Sequence[str]
    ) -> tuple[pd.DataFrame, list[content_contrast.GroupedReviews]]:
        """Return the compared reviews, indexed by row among their books' reviews, and their blocks."""
        candidates = self._reviews[self._reviews["group"].isin(pair)]
        # Books are stored in shard order, which is a hash, so a prefix is an unbiased sample.
        blocks = (
            _list_eligible_blocks(candidates, pair)[:MAX_CONTENT_BOOKS] if self._column else [""]
        )
        book_ids = candidates.loc[candidates["block"].isin(blocks), "book_id"].unique().tolist()
        embeddings = self._entropy.embeddings.read_books(book_ids)
        selected_reviews = self._entropy.reviews.read_books(book_ids, ["book_id", "embedded_text"])
        texts = np.array(
            filter_embedded_rows(selected_reviews, embeddings)["embedded_text"].to_pylist(), object
        )
        vectors = to_array(embeddings["vector"])
        reviews = self._reviews[self._reviews["book_id"].isin(book_ids)].reset_index(drop=True)
        reviews = reviews[reviews["group"].isin(pair)]
        return reviews, [
            content_contrast.GroupedReviews(
                (block["group"] == pair[0]).to_numpy(),
                vectors[block.index],
                texts[block.index].tolist(),
            )
            for _, block in reviews.groupby("block", sort=False)
        ]

    def _compare_content(self) -> Iterator[Row]:
        for pair in self._pairs:
            reviews, blocks = self._load_content(pair)
            yield self._describe_pair(pair, reviews) | content_contrast.compare_content(
                blocks, self._rng
            )

    def _explain_content(self, row: Row) -> Row:
        """List the words and topics that differ, for a significant `row`."""
        words: tuple[list[str], list[str]] = ([], [])
        topics: tuple[list[str], list[str]] = ([], [])
        if row["significant"]:
            reviews, blocks = self._load_content((row["group"], row["against"]))
            words = content_contrast.find_differing_words(blocks, self._rng)
            if len(self._books) == 1:
                topics = self._find_differing_topics(reviews.index.to_numpy(), blocks[0])
            else:
                keyword_lists = self._list_topic_keywords(set(reviews["book_id"]))
                topics = content_contrast.find_differing_keywords(blocks, keyword_lists, self._rng)
        return {
            "topics": topics[0],
            "topics_against": topics[1],
            "words": words[0],
            "words_against": words[1],
        }

    def _list_topic_keywords(self, book_ids: set[str]) -> list[list[str]]:
        """Return the keywords of the compared books' topics, with a shared topic only once."""
        if self._books:
            topics = [
                topic
                for book in self._books
                if book["book_id"] in book_ids
                for topic in get_book_topics(self._data_directory, book)["book_topics"]
            ]
        else:
            topics = list_published_topics(self._data_directory)
            topics = [t for t in topics if t["book_id"] in book_ids and t["shared_topic_id"]]
        keyword_counts: dict[object, Counter[str]] = defaultdict(Counter)
        for topic in topics:
            key = topic["shared_topic_id"] or (topic["book_id"], topic["topic"])
            keyword_counts[key].update(topic["keywords"])
        return [[word for word, _ in counts.most_common()] for counts in keyword_counts.values()]

    def _find_differing_topics(
        self, review_indices: np.ndarray, block: content_contrast.GroupedReviews
    ) -> tuple[list[str], list[str]]:
        tables = get_book_topics(self._data_directory, self._books[0])
        names = [", ".join(topic["keywords"][:3]) for topic in tables["book_topics"]]
        has_topic = np.zeros((MAX_TOPIC_REVIEWS, len(names)), bool)
        for mention in tables["review_topics"]:
            has_topic[mention["review"], mention["topic"] - 1] = True
        review_count = int(
            np.sum(review_indices < MAX_TOPIC_REVIEWS)
        )  # Later reviews have no topics.
        block = content_contrast.GroupedReviews(
            block.is_first[:review_count], block.vectors[:review_count], block.texts[:review_count]
        )
        if min(block.is_first.sum(), (~block.is_first).sum()) < MIN_GROUP_SIZE:
            return [], []
        return content_contrast.find_differing_terms(
            [block], [has_topic[review_indices[:review_count]]], names, self._rng
        )


def _list_eligible_blocks(reviews: pd.DataFrame, pair: Sequence[str]) -> list[str]:
    """Return the blocks that have `MIN_GROUP_SIZE` reviews in both groups, in table order."""
    sizes = count_group_sizes(reviews, pair, "block")
    return list(sizes.index[sizes.min(axis=1) >= MIN_GROUP_SIZE])
