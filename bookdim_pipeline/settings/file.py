"""Loading and saving the settings of a data directory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bookdim_pipeline.migrations import FORMAT_VERSION
from bookdim_pipeline.settings.model import Settings, parse_settings
from bookdim_pipeline.storage.atomic import write_text_atomically
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.settings_file import OPTIONS_KEY, read_settings_file


def load_settings(
    data_directory: DataDirectory, options: Mapping[str, Any] | None = None
) -> Settings:
    """Return bookdim.toml overridden by `options`, which default to the last command's."""
    values, last_options = read_settings_file(data_directory.settings_file)
    settings = parse_settings({**values, **(last_options if options is None else options)})
    inputs = [str(data_directory.root / Path(path).expanduser()) for path in settings.inputs]
    return settings.model_copy(update={"inputs": inputs})


def load_last_options(data_directory: DataDirectory) -> dict[str, Any]:
    return read_settings_file(data_directory.settings_file)[1]


def save_options(data_directory: DataDirectory, options: Mapping[str, Any]) -> None:
    """Validate and record a command's options, preserving the user's values and comments."""
    import tomlkit

    load_settings(data_directory, options)
    path = data_directory.settings_file
    document = tomlkit.parse(path.read_text("utf-8-sig") if path.exists() else "")
    document.pop(OPTIONS_KEY, None)
    document["format_version"] = FORMAT_VERSION
    for name, field in Settings.model_fields.items():
        if name not in document:
            value = tomlkit.inline_table() if field.default == {} else tomlkit.item(field.default)
            document[name] = value.comment(field.description or "")
    if "inputs" in options:
        inputs = map(Path, options["inputs"])
        document["inputs"] = [data_directory.to_stored_path(input_path) for input_path in inputs]
    table = tomlkit.table()
    table.comment("These override the values above, until the next command that names inputs.")
    table.update({name: value for name, value in options.items() if name != "inputs"})
    document[OPTIONS_KEY] = table
    data_directory.inbox.mkdir(parents=True, exist_ok=True)
    write_text_atomically(path.resolve(), tomlkit.dumps(document))
