"""Splits that exclude test readers from training, and the scoring of recommendation lists on them."""

from itertools import islice

import numpy as np
import pandas as pd
import scipy.sparse as sparse
from scipy.linalg import lapack

from bookdim_pipeline.picks import listing
from bookdim_pipeline.picks.evaluation import compute_list_metrics
from bookdim_pipeline.picks.features import Links, UserHistory
from bookdim_pipeline.picks.few_titles import HistoryLinks, rank_linked_books
from bookdim_pipeline.picks.holdout import (
    build_ranking_examples,
    split_ratings,
    truncate_history,
)
from bookdim_pipeline.picks.item_similarity import find_neighbours
from bookdim_pipeline.picks.kernels import count_shared_readers
from bookdim_pipeline.picks.pair_scores import LinkCatalogue, find_pick_links
from bookdim_pipeline.picks.ranker import LIST_LENGTH, select_top_indices
from bookdim_pipeline.picks.series_constraints import apply_list_constraints, find_previous_volumes
from bookdim_pipeline.picks.training import fit_ranker
from bookdim_pipeline.ratings.config import LIKE_STARS

SPLIT_COUNT = 5
CHECKED_BOOK_COUNT = 600  # Later candidates almost never reach the list.


def build_sparse_matrix(ratings, values):
    shape = (ratings.n_readers, ratings.n_books)
    return sparse.csr_matrix((values, (ratings.readers, ratings.books)), shape, np.float32)


def thin_ratings(ratings, ratings_per_book, rng):
    """Keep a random `ratings_per_book` ratings of each book."""
    order = np.lexsort((rng.random(len(ratings)), ratings.books))
    books = ratings.books[order]
    is_kept = np.zeros(len(ratings), bool)
    is_kept[order] = np.arange(len(books)) - np.searchsorted(books, books) < ratings_per_book
    return ratings.filter_rows(is_kept)


class ReaderSplit:
    """Training ratings, and the queries and targets of readers who are excluded from training.

    A "shelf" query is 80% of a reader's ratings, and a "three titles" query is its three best.
    Both have the other 20% as targets. `ratings_per_book` thins the training ratings only.
    """

    def __init__(self, ratings, seed, reader_count=400, ratings_per_book=None):
        rng = np.random.default_rng(seed)
        eligible_readers = np.flatnonzero(ratings.by_reader.row_lengths >= 20)
        self.readers = rng.choice(eligible_readers, reader_count, replace=False)
        is_test = np.isin(ratings.readers, self.readers)
        is_target = is_test & (rng.random(len(ratings)) < 0.2)
        self.train = ratings.filter_rows(~is_test)
        if ratings_per_book:
            self.train = thin_ratings(self.train, ratings_per_book, rng)
        self.train_matrix = build_sparse_matrix(self.train, np.ones(len(self.train)))
        by_reader = ratings.filter_rows(is_test & ~is_target).by_reader
        histories = [by_reader.get_row(reader) for reader in self.readers]
        self.queries = {
            "shelf": histories,
            "three titles": [truncate_history(*row, rng) for row in histories],
        }
        self.query_matrices = {
            name: self._build_query_matrix(rows) for name, rows in self.queries.items()
        }
        target = ratings.filter_rows(is_target)
        self.target_stars = build_sparse_matrix(target, target.stars)[self.readers].toarray()
        self.exclusion_masks = {
            "any book": self.query_matrices["shelf"].toarray() > 0,
            "new authors": np.array(
                [np.isin(ratings.authors, ratings.authors[books]) for books, _ in histories]
            ),
        }

    def _build_query_matrix(self, rows):
        books = np.concatenate([books for books, _ in rows])
        offsets = np.cumsum([0, *(len(books) for books, _ in rows)])
        shape = (len(rows), self.train.n_books)
        return sparse.csr_matrix((np.ones(len(books), np.float32), books, offsets), shape)

    def evaluate_lists(self, name, query, subset, recommendation_lists):
        """Return the metrics of `recommendation_lists`, which has book indices for each reader."""
        targets = np.where(self.exclusion_masks[subset], 0, self.target_stars)
        pairs = [
            (stars[books], (stars >= LIKE_STARS).sum())
            for stars, books in zip(targets, recommendation_lists, strict=True)
        ]
        return {"query": query, "books": subset, "list": name, **compute_list_metrics(pairs)}

    def evaluate_scores(self, name, query, scores):
        """Yield the metrics of a reader-by-book matrix of `scores`, for each exclusion mask."""
        for subset, is_excluded in self.exclusion_masks.items():
            recommendation_lists = map(select_top_indices, np.where(is_excluded, -np.inf, scores))
            yield self.evaluate_lists(name, query, subset, recommendation_lists)


class FittedPicks:
    """The models of book_neighbours, book_links and pick_links, fitted on a split's training ratings."""

    def __init__(self, split, book_attributes, content, seed):
        self.split = split
        train = split.train
        no_books = np.zeros(train.n_books, bool)
        self.models, examples = build_ranking_examples(
            "bayes", split_ratings(train, seed), no_books, seed, content
        )
        self.ranker = fit_ranker(examples, seed, bool(content))
        neighbours = find_neighbours(train)
        self.predecessors = find_previous_volumes(train, book_attributes, neighbours)
        ease = self.models.ease
        ease_shared_counts = count_shared_readers(
            train.by_book, train.by_reader, ease.books, ease.targets
        )
        neighbour_counts = self._build_link_matrix(
            np.arange(train.n_books), neighbours.books, neighbours.shared
        )
        ease_counts = self._build_link_matrix(
            ease.books, ease.targets, ease_shared_counts * (ease.weights > 0)
        )
        self.shared_counts = neighbour_counts.maximum(neighbour_counts.T).maximum(ease_counts)
        times_rated = book_attributes["times_rated"].to_numpy()
        catalogue = LinkCatalogue(
            train,
            content,
            self._build_link_matrix(ease.books, ease.targets, ease.weights),
            neighbour_counts,
            self.predecessors,
            train.implicit_embedding,
            np.zeros(train.n_books, int),
            self.models.item_model.book_factors.bias,
            is_eligible=~no_books,
            is_discovery=listing.mark_discoveries(np.empty(0, int), train.authors, times_rated),
            gems=np.empty(0, int),
        )
        self.links = find_pick_links(catalogue, split.query_matrices["three titles"].indices)

    def _build_link_matrix(self, books, targets, values):
        rows, columns = np.nonzero(values)
        cells = (books[rows], targets[rows, columns])
        return sparse.csr_array((values[rows, columns], cells), [self.split.train.n_books] * 2)

    def evaluate_shelves(self):
        """Return the metrics of the ranker's order, and of the list that `recommend TABLE` shows."""
        split = self.split
        item_model = self.models.item_model
        scores = np.full(split.target_stars.shape, -1e9, np.float32)
        rankings = []
        for row_index, history in enumerate(self.models.iter_histories(split.queries["shelf"])):
            books = item_model.find_candidates(
                history, ~split.exclusion_masks["any book"][row_index]
            )
            books = listing.rank_candidates(item_model, self.ranker, history, books)
            scores[row_index, books] = -np.arange(len(books))
            rankings.append(self._list_supported_books(history, books[:CHECKED_BOOK_COUNT]))
        return [
            *split.evaluate_scores("bookdim, before the list's rules", "shelf", scores),
            *self.evaluate_with_rules("bookdim, as listed", "shelf", rankings),
        ]

    def evaluate_three_titles(self):
        """Return the metrics of the list that the report and `recommend --like` show.

        A list that is shorter than LIST_LENGTH is not continued, as it would be by the command.
        """
        rankings = []
        is_allowed = np.ones(self.split.train.n_books, bool)
        for books, _ in self.split.queries["three titles"]:
            history = UserHistory(books, np.full(len(books), 5.0), None, None, None, None)
            indices, sources = np.nonzero(self.links.sources[:, None] == books)
            links = HistoryLinks(sources, *(column[indices] for column in self.links[1:]))
            rankings.append(rank_linked_books(history, links, is_allowed)[0])
        scores = np.full(self.split.target_stars.shape, -1e9, np.float32)
        for row, books in zip(scores, rankings, strict=True):
            row[books] = -np.arange(len(books))
        return [
            *self.split.evaluate_scores("bookdim, before the list's rules", "three titles", scores),
            *self.evaluate_with_rules("bookdim, as listed", "three titles", rankings),
        ]

    def evaluate_with_rules(self, name, query, rankings):
        """Yield the metrics of `rankings` under the list's rules on authors and series."""
        split = self.split
        for subset, exclusion_masks in split.exclusion_masks.items():
            lists = []
            for books, is_excluded, (read_books, _) in zip(
                rankings, exclusion_masks, split.queries[query], strict=True
            ):
                picks = apply_list_constraints(
                    books[~is_excluded[books]], split.train.authors, self.predecessors, read_books
                )
                lists.append(list(islice(picks, LIST_LENGTH)))
            yield split.evaluate_lists(name, query, subset, lists)

    def _list_supported_books(self, history, books):
        """Return the `books` that have evidence and are not rejected, in order."""
        item_model = self.models.item_model
        is_rejected = listing.mark_rejected_books(history, item_model.authors, self.predecessors)
        ranked_books = books[~is_rejected[books]]
        shared_counts = self.shared_counts[history.books].tocoo()
        support = listing.compute_support(
            item_model,
            history,
            Links(shared_counts.row, shared_counts.col, shared_counts.data),
            ranked_books,
        )
        return ranked_books[support.strengths.any(axis=1)]


def fit_dense_ease(split, ridge):
    """Return a function from a query matrix to EASE's scores. It inverts the smaller Gram matrix."""
    train = split.train_matrix[np.diff(split.train_matrix.indptr) > 0]
    is_dual = train.shape[0] < train.shape[1]
    gram = (train @ train.T if is_dual else train.T @ train).toarray()
    gram[np.diag_indices_from(gram)] += ridge
    # The inverse is root @ root.T, which is cheaper to apply than to form.
    root = lapack.strtri(lapack.spotrf(gram.T, overwrite_a=True)[0], overwrite_c=True)[0]
    if not is_dual:
        diagonal = np.einsum("ij,ij->i", root, root)
        return lambda queries: -((queries @ root) @ root.T) / diagonal
    projection = train.T @ (root @ root.T)
    diagonal = 1 - np.asarray(train.T.multiply(projection).sum(axis=1)).ravel()
    return lambda queries: (queries @ projection) @ train / diagonal


def tune_baseline(fit_baseline, grid, split):
    """Return, for each kind of query, the element of `grid` with the highest NDCG for new authors."""
    ndcg_totals = {query: [] for query in split.queries}
    for settings in grid:
        score_queries = fit_baseline(split, settings)
        for query, matrix in split.query_matrices.items():
            rows = split.evaluate_scores("baseline", query, score_queries(matrix))
            ndcg_totals[query].append(
                sum(row["ndcg"] for row in rows if row["books"] == "new authors")
            )
    best_settings = {query: grid[np.argmax(values)] for query, values in ndcg_totals.items()}
    print(f"  best settings for {fit_baseline.__name__}: {best_settings}", flush=True)
    return best_settings


def print_means(rows):
    """Print each list's mean metrics, and its NDCG over EASE's with the range across splits."""
    frame = pd.DataFrame(rows).astype({"ndcg": float, "liked_share": float})
    frame["split"] = frame.groupby(["query", "books", "list"]).cumcount()
    keys = ["query", "books", "split"]
    frame = frame.join(frame[frame["list"] == "EASE"].set_index(keys)["ndcg"].rename("ease"), keys)
    frame["ratio"] = frame["ndcg"] / frame["ease"]
    groups = frame.groupby(["query", "books", "list"])
    means = groups[["ndcg", "liked_share"]].mean()
    means["ratio"] = means["ndcg"] / groups["ease"].mean()
    print(means.join(groups["ratio"].agg(["min", "max"])).round(4).to_string(), flush=True)


def evaluate_split(split, dataset, content, ridges, seed):
    """Return the metrics of bookdim and EASE. `ridges` maps each query to EASE's L2 penalty."""
    picks = FittedPicks(split, dataset.book_attributes, content, seed)
    rows = picks.evaluate_shelves() + picks.evaluate_three_titles()
    baselines = {ridge: fit_dense_ease(split, ridge) for ridge in set(ridges.values())}
    for query, matrix in split.query_matrices.items():
        scores = baselines[ridges[query]](matrix)
        rows += split.evaluate_scores("EASE", query, scores)
        rankings = np.argsort(-scores, axis=1)[:, :CHECKED_BOOK_COUNT]
        rows += picks.evaluate_with_rules("EASE, with the list's rules", query, rankings)
    return rows
