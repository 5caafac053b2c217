"""Draws the summary plot of each branch as a PNG."""

import io
import warnings
from collections.abc import Mapping

from matplotlib.figure import Figure

from bookdim_pipeline.schemas.metadata import CalibrationAttributes, EntropyAttributes
from bookdim_pipeline.storage.tables import Table

BLUE = "#0072b2"
MAX_INTERVALS = 300


def draw_figures(tables: Mapping[str, Table], is_synthetic: bool) -> dict[str, bytes | None]:
    """Return PNG data by file name. The value is None for a branch that did not run."""
    figures: dict[str, bytes | None] = {}
    for name, table_name, draw_plot in (
        ("entropy.png", "book_entropy", _draw_entropy),
        ("gems.png", "book_appeal", _draw_gems),
    ):
        figures[name] = None
        if table_name in tables:
            figure = Figure(figsize=(8, 5), dpi=100, layout="constrained")
            title = draw_plot(figure, tables[table_name])
            figure.suptitle(f"{title} (invented data)" if is_synthetic else title)
            with io.BytesIO() as stream, warnings.catch_warnings(action="ignore"):
                figure.savefig(stream, format="png")
                figures[name] = stream.getvalue()
    return figures


def _get_marker_size(point_count: int) -> float:
    return min(max(10_000 / max(point_count, 1), 2), 30)


def _draw_entropy(figure: Figure, table: Table) -> str:
    books = table.read_frame()
    score_column = table.read_attributes(EntropyAttributes).ranking_column
    title_prefix = "Review entropy"
    score_label = f"Entropy of the reviews' singular values ({score_column})"
    if books[score_column].isna().all():  # no book has `draw_size` reviews
        title_prefix = "Rough variety of the reviews"
        score_column = "order2_dimensions"
        score_label = f"As varied as this many unrelated reviews ({score_column})"
    books = books.dropna(subset=score_column)
    has_ratings = books["average_rating"].notna().any()
    x_column, x_label = (
        ("average_rating", "Average rating (stars)") if has_ratings else ("n_reviews", "Reviews")
    )
    axes = figure.add_subplot(xlabel=x_label, ylabel=score_label)
    if f"{score_column}_low" in books and len(books) <= MAX_INTERVALS:
        axes.vlines(
            books[x_column],
            books[f"{score_column}_low"],
            books[f"{score_column}_high"],
            color=BLUE,
            alpha=0.3,
        )
    axes.scatter(
        books[x_column],
        books[score_column],
        s=_get_marker_size(len(books)),
        color=BLUE,
        alpha=0.7,
        linewidths=0,
    )
    return f"{title_prefix} of {len(books):,} books"


def _draw_gems(figure: Figure, table: Table) -> str:
    x_column, y_column = "mean", "stdev"
    labels = ("Mean predicted rating", "Spread of predicted ratings")
    if table.read_attributes(CalibrationAttributes).axis_count >= 2:
        x_column, y_column = "factor_1", "factor_2"
        labels = ("Taste axis 1", "Taste axis 2")
    books = table.read_frame(["factor_1", "factor_2", "mean", "stdev"])
    books = books.sample(min(len(books), 100_000), random_state=0)
    axes = figure.add_subplot(xlabel=f"{labels[0]} (stars)", ylabel=f"{labels[1]} (stars)")
    colour_min, colour_max = books["mean"].quantile([0.01, 0.99])
    points = axes.scatter(
        books[x_column],
        books[y_column],
        s=_get_marker_size(len(books)),
        c=books["mean"],
        cmap="viridis",
        vmin=colour_min,
        vmax=colour_max,
        linewidths=0,
    )
    figure.colorbar(points, label="Mean predicted rating (stars)")
    return f"{len(books):,} books by taste"
