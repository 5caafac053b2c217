"""The paper command."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib

from bookdim_pipeline import migrations
from bookdim_pipeline.paper.figures import draw_figures
from bookdim_pipeline.paper.methods import build_methods_text
from bookdim_pipeline.paper.result_tables import (
    build_concept_table,
    build_result_tables,
    collect_topics,
    write_csv,
)
from bookdim_pipeline.paper.review_table import write_reviews
from bookdim_pipeline.queries.book_details import find_reviewed_books
from bookdim_pipeline.queries.concept import ConceptRequest, measure_concept
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.ownership import OwnedFiles
from bookdim_pipeline.storage.resource_errors import translate_disk_errors
from bookdim_pipeline.storage.snapshots import retry_on_snapshot_change

MANIFEST_FILE = ".bookdim-paper.json"
# Keep text editable in both formats, as journals require, and do not parse "$" in titles as math.
MATPLOTLIB_STYLE = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "text.parse_math": False,
    "font.size": 9,
}


def write_paper(
    data_directory: DataDirectory,
    queries: Sequence[str],
    target: Path | None,
    concepts: Sequence[str] = (),
) -> list[Path]:
    """Replace all files of the previous export in `target`, and return the written paths.

    Args:
        data_directory: The directory with the published tables.
        queries: Titles or ids. If given, the ranking, topics and reviews cover only these books.
        target: The output directory. The default is paper/ in `data_directory`.
        concepts: Texts as `bookdim concept` takes them. Each gets a figure.

    Raises:
        BookdimError: An output would replace a user's file, or the disk is full.
    """
    target = target or data_directory.root / "paper"
    manifest_path = target / MANIFEST_FILE
    unrecorded_names = migrations.list_unrecorded_paper_files(manifest_path)
    with (
        translate_disk_errors(target),
        OwnedFiles(target, manifest_path, "--to", unrecorded_names) as outputs,
    ):
        _stage_files(data_directory, queries, concepts, outputs)
        return outputs.commit_files()


@retry_on_snapshot_change
def _stage_files(
    data_directory: DataDirectory,
    queries: Sequence[str],
    concepts: Sequence[str],
    outputs: OwnedFiles,
) -> None:
    outputs.discard_staged_files()  # a retry must not keep figures of the previous snapshot
    migrations.require_format_3(data_directory.require_table("row_counts").metadata)
    books = find_reviewed_books(data_directory, queries)
    topics_by_book = collect_topics(data_directory, books)
    shares_by_concept = {
        text: measure_concept(data_directory, ConceptRequest(text, queries)).shares
        for text in concepts
    }
    if shares_by_concept:
        write_csv(build_concept_table(shares_by_concept), outputs.stage_file("concepts.csv"))
    methods_text = build_methods_text(data_directory, books, topics_by_book, shares_by_concept)
    outputs.stage_file("methods.md").write_text(methods_text, "utf-8")
    with matplotlib.rc_context(MATPLOTLIB_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, figure in draw_figures(data_directory, books, topics_by_book, shares_by_concept):
            for file_format in ("svg", "pdf"):
                figure.savefig(outputs.stage_file(f"{name}.{file_format}"), format=file_format)
    if data_directory.get_table("book_entropy").path.exists():
        for name, frame in build_result_tables(data_directory, books, topics_by_book).items():
            write_csv(frame, outputs.stage_file(name))
        write_reviews(
            data_directory, books, topics_by_book.keys(), outputs.stage_file("reviews.parquet")
        )
