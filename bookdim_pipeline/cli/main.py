"""The entry point, and the commands that build or serve a data directory."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from bookdim_pipeline import __version__
from bookdim_pipeline.cli import queries
from bookdim_pipeline.cli.options import (
    ColumnsOption,
    DataPathOption,
    EncodingOption,
    RatingScaleOption,
    parse_assignments,
    parse_column_mapping,
)
from bookdim_pipeline.cli.output import print_status, show_progress
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.core.thread_waiting import use_passive_waiting
from bookdim_pipeline.storage.data_directory import DEFAULT_DATA_DIRECTORY, DataDirectory

app = typer.Typer(
    help="How many-sided is a book, and which books should be loved but aren't yet?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

app.add_typer(queries.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"bookdim {__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command("plan", help="Show how the inputs are parsed, and estimate a run's time and size.")
@app.command("run", help="Build the tables and the report from reviews and ratings.")
def _run_or_plan_pipeline(
    context: typer.Context,
    inputs: Annotated[
        list[Path] | None, Argument(help="Files or directories. Defaults to the previous inputs.")
    ] = None,
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    only: Annotated[Literal["entropy", "gems"] | None, Option(help="Run only this branch.")] = None,
    preset: Annotated[Literal["article"] | None, Option(help="Use the articles' settings.")] = None,
    genres: Annotated[
        str | None, Option(metavar="all|NAME,...", help="The top genres to score.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME|DIR", help="A sentence-transformers model.")
    ] = None,
    precision: Literal["fast", "exact"] | None = None,
    device: Literal["auto", "cpu", "cuda", "mps"] | None = None,
    budget: Annotated[
        str | None, Option(metavar="30m|none", help="The time budget for embedding and topics.")
    ] = None,
    engine: Literal["bayes", "surprise"] | None = None,
    columns: ColumnsOption = None,
    keep_columns: Annotated[
        list[str] | None,
        Option("--keep", metavar="COLUMN", help="Store this column with each review."),
    ] = None,
    encoding: EncodingOption = None,
    rating_scale: RatingScaleOption = None,
    wide: Annotated[
        Literal["readers", "books"] | None,
        Option(help="What the rating columns of a wide table are."),
    ] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting of bookdim.toml.")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Rebuild every table, and embed every review again.")
    ] = False,
) -> None:
    from bookdim_pipeline.settings.options import merge_options

    data_directory = DataDirectory.from_path(data_path)
    option_values: dict[str, Any] = dict(
        only=only,
        genres=genres,
        model=model,
        precision=precision,
        device=device,
        budget=budget,
        engine=engine,
        rating_scale=rating_scale,
        wide=wide,
        columns=parse_column_mapping(columns) or None,
        encoding=encoding,
        keep_columns=keep_columns,
    )
    overrides = dict(parse_assignments(assignments, "--set NAME=VALUE"))
    overrides |= {name: value for name, value in option_values.items() if value is not None}
    options = merge_options(data_directory, inputs or [], preset, overrides)
    if context.info_name == "plan":
        from bookdim_pipeline.cli.plan import print_plan

        print_plan(data_directory, options, force)
    else:
        from bookdim_pipeline.cli.run import run_pipeline

        run_pipeline(data_directory, options, force=force)


@app.command()
def demo(
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    size: Annotated[float, Option(min=0.05, max=20_000, help="The dataset's scale factor.")] = 1.0,
    seed: Annotated[int, Option(min=0)] = 0,
) -> None:
    """Run the whole pipeline on a synthetic dataset."""
    from bookdim_pipeline.cli.run import run_demo

    run_demo(DataDirectory.from_path(data_path), size, seed)


@app.command()
def backfill(
    shards: Annotated[list[int], Argument(min=0)],
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
) -> None:
    """Embed the given shards again, and rebuild the tables downstream of them."""
    from bookdim_pipeline.cli.run import run_pipeline
    from bookdim_pipeline.settings.file import load_last_options, load_settings

    data_directory = DataDirectory.from_path(data_path)
    shard_count = load_settings(data_directory).shards
    if max(shards) >= shard_count:
        raise BookdimError(f"Each shard must be from 0 to {shard_count - 1}; got {max(shards)}.")
    run_pipeline(data_directory, load_last_options(data_directory), shards)


@app.command()
def prune(data_path: DataPathOption = DEFAULT_DATA_DIRECTORY) -> None:
    """Delete the cached vectors that the current tables do not use."""
    from bookdim_pipeline.incremental.cache_maintenance import prune_vectors

    print(f"Deleted {prune_vectors(DataDirectory.from_path(data_path)):,} unused vectors.")


@app.command()
def ui(
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    port: Annotated[int, Option(min=1, max=65535)] = 3000,
    definitions: Annotated[
        Path | None,
        Option(metavar="FILE", exists=True, resolve_path=True, help="Your own definitions module."),
    ] = None,
) -> None:
    """Start Dagster's UI and daemon for this data directory, on the loopback interface."""
    from bookdim_pipeline.cli.serve import serve_ui

    serve_ui(DataDirectory.from_path(data_path), port, definitions)


@app.command()
def worker(data_path: DataPathOption = DEFAULT_DATA_DIRECTORY) -> None:
    """Join a cluster, with a Celery worker for each GPU of this machine."""
    from bookdim_pipeline.cli.serve import serve_workers

    serve_workers(DataDirectory.from_path(data_path))


@app.command()
def fetch(
    name: Annotated[str, Argument(help="goodbooks-10k, ucsd, or a genre such as ucsd-poetry.")],
    data_path: DataPathOption = DEFAULT_DATA_DIRECTORY,
    base_url: Annotated[
        str | None,
        Option("--address", metavar="URL", help="The base URL, if the files have moved."),
    ] = None,
) -> None:
    """Download a public dataset. An interrupted download resumes."""
    from bookdim_pipeline.ingest.download import DATA_SETS, download_file

    if name not in DATA_SETS:
        raise BookdimError(f"There is no data set {name}. Choose from {', '.join(DATA_SETS)}.")
    dataset = DATA_SETS[name]
    base_url = (base_url or dataset.base_url).rstrip("/")
    download_directory = DataDirectory.from_path(data_path).root / "downloads" / name
    print_status(dataset.terms)
    with show_progress():
        for file_name in dataset.files:
            download_file(f"{base_url}/{file_name}", download_directory / Path(file_name).name)
    print(download_directory)


def main() -> None:
    """Run the CLI. A BookdimError or an OSError exits with status 1 and a one-line message."""
    use_passive_waiting()
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # for an ASCII terminal
    try:
        app()
    except (BookdimError, OSError) as error:
        message = "".join(c if c.isprintable() else " " for c in str(error))
        sys.exit(f"Error: {message}")
