"""Compare the names that users' programs and data directories depend on with a snapshot.

After adding a public name, run `python -m bookdim_pipeline_tests.test_public_names`.
"""

import inspect
import json
import tempfile
from dataclasses import fields
from pathlib import Path

import typer

from bookdim_pipeline import api
from bookdim_pipeline.cli.main import app
from bookdim_pipeline.definitions import build_definitions
from bookdim_pipeline.queries.filters import Filters
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline.storage.data_directory import DataDirectory

SNAPSHOT_PATH = Path(__file__).with_name("public_names.json")


def list_command_options():
    for name, command in typer.main.get_command(app).commands.items():
        options = [option for parameter in command.params for option in parameter.opts]
        yield f"command {name}", sorted(option for option in options if option.startswith("-"))


def list_api_names():
    yield "api", sorted(api.__all__)
    functions = [getattr(api, name) for name in api.__all__]
    for function in filter(inspect.isfunction, [*functions, build_definitions]):
        yield f"function {function.__name__}", list(inspect.signature(function).parameters)
    for record in (api.Scores, api.Recommendations, Filters):
        yield f"class {record.__name__}", [field.name for field in fields(record)]


def list_dagster_names(directory):
    definitions = build_definitions(DataDirectory.from_path(directory))
    graph = definitions.resolve_asset_graph()
    yield "assets", sorted(key.to_user_string() for key in graph.get_all_asset_keys())
    yield "checks", sorted(key.to_user_string() for key in graph.asset_check_keys)
    for kind in ("jobs", "sensors", "schedules"):
        yield kind, sorted(definition.name for definition in getattr(definitions, kind))


def collect_public_names(directory):
    """Return each group of public names as one space-separated string."""
    groups = [
        *list_command_options(),
        *list_api_names(),
        *list_dagster_names(directory),
        ("settings", sorted(Settings.model_fields)),
        *((f"table {name}", schema.column_names) for name, schema in SCHEMAS.items()),
    ]
    return {group: " ".join(names) for group, names in groups}


def test_public_names_match_snapshot(tmp_path):
    assert collect_public_names(tmp_path) == json.loads(SNAPSHOT_PATH.read_text())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temp_directory:
        names = collect_public_names(temp_directory)
    SNAPSHOT_PATH.write_text(json.dumps(names, indent=2, sort_keys=True) + "\n")
