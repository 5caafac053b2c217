"""Builds the variables for the report's Jinja templates."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from bookdim_pipeline import quality_checks
from bookdim_pipeline.core.types import Row
from bookdim_pipeline.report import axis_labels
from bookdim_pipeline.report.catalogue import ENTROPY_SCORES
from bookdim_pipeline.schemas.metadata import (
    CalibrationAttributes,
    DumpAttributes,
    EntropyAttributes,
    GemAttributes,
)
from bookdim_pipeline.settings.model import ListedConfig
from bookdim_pipeline.storage.tables import Table

MAX_DISPLAYED_FILES = 40
_EXCLUDED_SETTINGS = {"columns", "keep_columns", "model"}
_SMALL_TABLES = (
    "row_counts",
    "entropy_diagnostics",
    "backtest",
    "backtest_calibration",
    "recommendation_evaluation",
    "encoder",
)


def build_template_context(
    tables: Mapping[str, Table], books: pd.DataFrame, config: ListedConfig
) -> dict[str, Any]:
    context: dict[str, Any] = {
        name: tables[name].read().to_pylist() for name in _SMALL_TABLES if name in tables
    }
    files = tables["dump_files"].read().to_pylist()
    # Any file can be named after a person, so the report identifies files by rank and fingerprint.
    context["files"] = files[:MAX_DISPLAYED_FILES]
    context["outcome_labels"] = quality_checks.OUTCOME_LABELS
    context["omitted_file_count"] = len(files) - len(context["files"])
    context["is_synthetic"] = tables["dump_files"].read_attributes(DumpAttributes).is_synthetic
    context["settings"] = config.model_dump(exclude=_EXCLUDED_SETTINGS)
    context["kept"] = {r["step"]: r["rows"] for r in context["row_counts"] if r["reason"] == "kept"}
    if "book_entropy" in tables:
        context["model_name"] = Path(context["encoder"][0]["model"]).name
        mask_file_names = _build_file_name_masker(context["entropy_diagnostics"], files)
        for row in context["entropy_diagnostics"]:
            row["against"] = mask_file_names(row["against"])
        checks_by_score = {
            score: [
                quality_checks.Check._make(map(mask_file_names, check))
                for check in quality_checks.run_entropy_checks(tables["entropy_diagnostics"], score)
            ]
            for score in ENTROPY_SCORES
        }
        ranking_column = tables["book_entropy"].read_attributes(EntropyAttributes).ranking_column
        context["entropy_checks_by_score"] = checks_by_score
        context["entropy_checks"] = checks_by_score[ranking_column]
    if "book_appeal" in tables:
        context["axes"] = axis_labels.describe_axis_ends(
            books, tables["book_appeal"].read_attributes(CalibrationAttributes).axis_count
        )
        context["gem_attributes"] = tables["hidden_gems"].read_attributes(GemAttributes)
        context["prediction_check"] = quality_checks.check_predictions(
            tables["model_evaluation"], config.engine
        )
        context["gem_checks"] = quality_checks.run_backtest_checks(
            tables["backtest"], config.appeal_method
        )
        context["picks_check"] = quality_checks.check_picks(tables["recommendation_evaluation"])
        context["appeal_checks"] = [
            context["prediction_check"],
            *context["gem_checks"],
            context["picks_check"],
        ]
        mean_metrics = (
            tables["model_evaluation"].read_frame().groupby("engine", as_index=False).mean()
        )
        context["evaluation"] = mean_metrics.sort_values("rmse").to_dict("records")
    return context


def _build_file_name_masker(diagnostics: list[Row], files: list[Row]) -> Callable[[Any], Any]:
    """Return a function that replaces, in a text, each review source that is part of a file's path."""
    prefix = quality_checks.SOURCE_LABEL_PREFIX
    labels = {row["against"] for row in diagnostics}
    aliases: dict[str, str] = {}
    for file_number, file in enumerate(files, 1):
        *directory_names, file_name = Path(file["file"]).parts
        for name in (file_name, *directory_names):
            if f"{prefix}{name}" in labels:
                scope = "" if name == file_name else "the directory of "
                aliases.setdefault(name, f"{scope}input file {file_number}")
    names_pattern = "|".join(map(re.escape, sorted(aliases, key=len, reverse=True)))
    pattern = re.compile(rf"(reviews (?:come )?from |{prefix})({names_pattern})(?!\w)")

    def mask_names(value: Any) -> Any:
        if not aliases or not isinstance(value, str):
            return value
        return pattern.sub(lambda match: match[1] + aliases[match[2]], value)

    return mask_names
