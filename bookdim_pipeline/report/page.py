"""Renders the report's HTML and figures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from bokeh.resources import Resources
from jinja2 import Environment, FileSystemLoader

from bookdim_pipeline import __version__
from bookdim_pipeline.missing_scores import MissingScoreExplainer
from bookdim_pipeline.report import plots
from bookdim_pipeline.report.book_content import BookContent
from bookdim_pipeline.report.catalogue import build_catalogue
from bookdim_pipeline.report.changes import describe_changes
from bookdim_pipeline.report.figures import draw_figures
from bookdim_pipeline.report.payload import Payload
from bookdim_pipeline.report.serialization import serialize_payload
from bookdim_pipeline.report.template_context import build_template_context
from bookdim_pipeline.schemas.metadata import DumpAttributes
from bookdim_pipeline.settings.model import ListedConfig
from bookdim_pipeline.storage.duckdb_utils import Connection, connect_duckdb
from bookdim_pipeline.storage.tables import Table

WEB_DIRECTORY = Path(__file__).with_name("web")
_TEMPLATES = Environment(loader=FileSystemLoader(WEB_DIRECTORY), autoescape=True)


@dataclass(frozen=True)
class RunContext:
    """What the report needs of a run, besides its tables and settings."""

    connection: Connection = field(default_factory=connect_duckdb)
    skip_reasons: Mapping[str, str | None] = field(default_factory=dict)  # by branch
    baseline_tables: Mapping[str, Table] = field(default_factory=dict)  # of the previous run


def render_report_files(
    tables: Mapping[str, Table], config: ListedConfig, run: RunContext
) -> dict[str, bytes | None]:
    """Return the report and its figures, keyed by path relative to the data directory."""
    figures = draw_figures(
        tables, tables["dump_files"].read_attributes(DumpAttributes).is_synthetic
    )
    files = {"report.html": render_report(tables, config, run).encode()}
    return files | {f"figures/{name}": png for name, png in figures.items()}


def render_report(
    tables: Mapping[str, Table], config: ListedConfig, run: RunContext | None = None
) -> str:
    """Return the report's HTML. Without `run`, it has no view of changes."""
    run = run or RunContext()
    catalogue = build_catalogue(tables)
    content = BookContent(run.connection, tables, catalogue.books)
    explainer = MissingScoreExplainer(run.connection, tables, run.skip_reasons)
    payload = Payload(tables, catalogue, config, content, explainer)
    plot_data = {"palettes": plots.PALETTES, "plots": plots.build_empty_plots()}
    return _TEMPLATES.get_template("page.html").render(
        blocks=serialize_payload(payload.metadata | plot_data, payload.columns),
        bokeh=Resources(mode="inline", components=["bokeh"], log_level="warn").js_raw,
        source=lambda name: (WEB_DIRECTORY / name).read_text("utf-8"),
        version=__version__,
        entropy=payload.metadata.get("entropy"),
        picks=payload.metadata.get("picks"),
        appeal=payload.metadata.get("appeal"),
        run_reasons=payload.metadata["run_reasons"],
        changes=describe_changes(run.baseline_tables, tables, catalogue.books),
        omitted_count=catalogue.omitted_count,
        **build_template_context(tables, catalogue.books, config),
    )
