"""Labelled figures with their intervals."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from textwrap import shorten
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import isotonic_regression

from bookdim_pipeline.core.significance import compute_wilson_interval
from bookdim_pipeline.core.types import Floats, Row
from bookdim_pipeline.paper.result_tables import SharesByConcept, TopicsByBook
from bookdim_pipeline.schemas.metadata import AppealAttributes, DumpAttributes, EntropyAttributes
from bookdim_pipeline.storage.data_directory import DataDirectory

MAX_RANKED_BOOKS = 60
MAX_GEMS = 25
MAX_POINTS = 2000
MAX_STEM_LENGTH = 50  # At 4 bytes a character, a file name stays under 255 bytes.
MAX_ERROR_BARS = 150  # more error bars would overlap too much to read
BLUE = "#0072b2"
SCORE_NAMES = {"entropy": "Review entropy", "entropy_adjusted": "Adjusted review entropy"}


def draw_figures(
    data_directory: DataDirectory,
    selected_books: Sequence[Row],
    topics_by_book: TopicsByBook,
    shares_by_concept: SharesByConcept,
) -> Iterator[tuple[str, Figure]]:
    """Yield (file stem, figure) pairs. If `selected_books` is empty, the top books are ranked."""
    dump_attributes = data_directory.require_table("dump_files").read_attributes(DumpAttributes)
    concept_figures = (
        (_build_file_stem("concept", number, text), _draw_concept(text, shares))
        for number, (text, shares) in enumerate(shares_by_concept.items(), 1)
    )
    for name, figure in chain(
        _iter_figures(data_directory, selected_books, topics_by_book), concept_figures
    ):
        if dump_attributes.is_synthetic:
            figure.suptitle("Invented data")
        yield name, figure


def _iter_figures(
    data_directory: DataDirectory, selected_books: Sequence[Row], topics_by_book: TopicsByBook
) -> Iterator[tuple[str, Figure]]:
    book_entropy = data_directory.get_table("book_entropy")
    if book_entropy.path.exists():
        score_column = book_entropy.read_attributes(EntropyAttributes).ranking_column
        books = book_entropy.read_frame().dropna(subset=score_column)
        books["rank"] = np.arange(len(books)) + 1
        selected_ids = [book["book_id"] for book in selected_books]
        ranked_books = (
            books[books["book_id"].isin(selected_ids)]
            if selected_ids
            else books.head(MAX_RANKED_BOOKS)
        )
        if len(ranked_books):
            yield "entropy-ranking", _draw_ranking(ranked_books, score_column, len(books))
        if books["average_rating"].notna().any():
            yield (
                "entropy-and-rating",
                _draw_rating_scatter(
                    books, score_column, ranked_books if selected_ids else ranked_books[:3]
                ),
            )
    for book_number, book in enumerate(selected_books, 1):
        if topics := topics_by_book.get(book["book_id"]):
            yield _build_file_stem("topics", book_number, book["title"]), _draw_topics(book, topics)
    gems = data_directory.get_table("hidden_gems")
    if gems.metadata.row_count:
        appeal_attributes = data_directory.get_table("book_appeal").read_attributes(
            AppealAttributes
        )
        yield (
            "gems",
            _draw_gems(gems.read_frame().head(MAX_GEMS), appeal_attributes.like_description),
        )


def _build_file_stem(kind: str, number: int, name: str) -> str:
    words = re.findall(r"\w+", name.casefold())
    return "-".join([kind, str(number), *words])[:MAX_STEM_LENGTH].rstrip("-")


def _draw_intervals(labels: Sequence[str], values: Any, bounds: Any, **axis_labels: str) -> Figure:
    """Draw a forest plot with one row per label. `bounds` holds each (low, high) pair."""
    figure = Figure(figsize=(7, 1.1 + 0.19 * max(len(labels), 4)), layout="constrained")
    axes = _add_axes(figure, **axis_labels)
    positions = np.arange(len(labels))
    axes.hlines(positions, *np.asarray(bounds, float).T, color=BLUE, linewidth=1.2)
    axes.plot(values, positions, "o", color=BLUE, markersize=4)
    axes.set_yticks(positions, labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(axis="x", color="0.9")
    return figure


def _add_axes(figure: Figure, **axis_labels: str) -> Axes:
    axes = figure.add_subplot(**axis_labels)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    axes.title.set_fontsize(10)
    return axes


def _truncate_label(title: str, width: int = 44) -> str:
    title = "".join(character if character.isprintable() else " " for character in title)
    return (
        shorten(title, width, placeholder="…").removesuffix(":") if " " in title else title[:width]
    )


def _format_ranked_titles(books: pd.DataFrame, count_column: str) -> list[str]:
    rows = books[["rank", "title", count_column]].itertuples(index=False)
    return [f"{rank}. {_truncate_label(title)} (n = {count:,})" for rank, title, count in rows]


def _draw_ranking(books: pd.DataFrame, score_column: str, total_count: int) -> Figure:
    return _draw_intervals(
        _format_ranked_titles(books, "n_used"),
        books[score_column],
        books[[f"{score_column}_low", f"{score_column}_high"]],
        xlabel=f"{SCORE_NAMES[score_column]} (nats), with 95% interval",
        title=f"{len(books):,} of {total_count:,} books, by rank; n counts reviews",
    )


def _draw_rating_scatter(
    books: pd.DataFrame, score_column: str, labelled_books: pd.DataFrame
) -> Figure:
    rated_books = books.dropna(subset="average_rating")
    points = rated_books.sample(min(len(rated_books), MAX_POINTS), random_state=0)
    labelled_books = labelled_books.dropna(subset="average_rating").sort_values(score_column)
    figure = Figure(figsize=(7, max(4.5, 1 + 0.17 * len(labelled_books))), layout="constrained")
    axes = _add_axes(
        figure,
        xlabel="Average rating (stars)",
        ylabel=f"{SCORE_NAMES[score_column]} (nats), with 95% interval",
        title=f"{len(points):,} of {len(rated_books):,} rated books",
    )
    error_bar_books = pd.concat([points.head(MAX_ERROR_BARS), labelled_books]).drop_duplicates(
        "book_id"
    )
    bounds = (error_bar_books[f"{score_column}_{bound}"] for bound in ("low", "high"))
    axes.vlines(error_bar_books["average_rating"], *bounds, color=BLUE, linewidth=0.7, alpha=0.5)
    plotted_books = pd.concat([points, labelled_books])
    axes.plot(
        plotted_books["average_rating"], plotted_books[score_column], "o", color=BLUE, markersize=3
    )
    axes.plot(
        labelled_books["average_rating"],
        labelled_books[score_column],
        "o",
        color="black",
        markersize=4,
    )
    bottom, top = axes.get_ylim()
    spacing = 0.17 / (figure.get_figheight() - 0.8)  # One line of text, as a fraction of the axes.
    heights = _separate_positions(
        (labelled_books[score_column].to_numpy() - bottom) / (top - bottom), spacing
    )
    rows = labelled_books[["title", "average_rating", score_column]].itertuples(index=False)
    for (title, *position), height in zip(rows, heights, strict=True):
        axes.annotate(
            _truncate_label(title, 30),
            tuple(position),
            (1.02, height),
            textcoords="axes fraction",
            va="center",
            size=8,
            arrowprops={"arrowstyle": "-", "color": "0.45", "linewidth": 0.5, "relpos": (0, 0.5)},
        )
    return figure


def _separate_positions(positions: Floats, spacing: float) -> Floats:
    """Move the ascending `positions` as little as possible to be `spacing` apart, within 0 to 1."""
    offsets = spacing * np.arange(len(positions))
    return np.asarray(
        isotonic_regression(positions - offsets).x.clip(0, 1 - offsets.max(initial=0)) + offsets
    )


def _draw_shares(labels: Sequence[str], counts: Sequence[tuple[int, int]], title: str) -> Figure:
    """Draw each (count, total) of `counts` as a percentage, on an axis that starts at zero."""
    figure = _draw_intervals(
        labels,
        [100 * count / total for count, total in counts],
        100 * np.array([compute_wilson_interval(*pair) for pair in counts]),
        xlabel="Reviews that raise it (%), with 95% Wilson interval",
        title=title,
    )
    figure.axes[0].set_xlim(left=0)
    figure.axes[0].lines[0].set_clip_on(False)
    return figure


def _draw_topics(book: Row, topics: Sequence[Row]) -> Figure:
    review_count = round(topics[0]["n_readers"] / topics[0]["share"])
    return _draw_shares(
        [_truncate_label(", ".join(topic["keywords"][:3])) for topic in topics],
        [(topic["n_readers"], review_count) for topic in topics],
        f"Topics of {_truncate_label(book['title'])} (n = {review_count:,} reviews)",
    )


def _draw_concept(text: str, shares: Sequence[Row]) -> Figure:
    rows = shares[:MAX_RANKED_BOOKS]
    books_text = f"; {len(rows)} of {len(shares):,} books" if len(rows) < len(shares) else ""
    return _draw_shares(
        [f"{_truncate_label(row['title'])} (n = {row['review_count']:,})" for row in rows],
        [(row["match_count"], row["review_count"]) for row in rows],
        f"“{_truncate_label(text, 30)}”{books_text}; n counts reviews",
    )


def _draw_gems(gems: pd.DataFrame, like_description: str) -> Figure:
    return _draw_intervals(
        _format_ranked_titles(gems, "n_ratings"),
        100 * gems["appeal"],
        100 * gems[["appeal_low", "appeal_high"]],
        xlabel=f"New readers who would {like_description} (%),\nwith 95% interval",
        title="Hidden gems; n counts ratings",
    )
