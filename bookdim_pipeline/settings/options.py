"""Merging the options of a command or the launchpad with the saved options."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bookdim_pipeline.settings.file import load_last_options, load_settings
from bookdim_pipeline.settings.model import PRESETS
from bookdim_pipeline.storage.data_directory import DataDirectory


def merge_options(
    data_directory: DataDirectory,
    inputs: Sequence[Path],
    preset: str | None,
    overrides: Mapping[str, Any],
) -> dict[str, Any]:
    """Apply `preset` and then `overrides`, and return the validated options.

    They are applied to the last command's options, unless `inputs` is given.
    """
    options: dict[str, Any] = (
        {"inputs": [str(p.resolve()) for p in inputs]}
        if inputs
        else load_last_options(data_directory)
    )
    options |= PRESETS.get(preset or "", {})
    previous_columns = load_settings(data_directory, options).columns
    options |= overrides
    if isinstance(overrides.get("columns"), Mapping):
        options["columns"] = previous_columns | overrides["columns"]
    model_path = Path(str(options.get("model", ""))).expanduser()
    if model_path.name and model_path.is_dir():
        options["model"] = str(model_path.resolve())
    settings = load_settings(data_directory, options)
    return {name: getattr(settings, name) for name in options}
