"""Runs on a data set of eight books, and their comparison."""

import pandas as pd
import pyarrow as pa

from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.settings.file import load_settings, save_options
from bookdim_pipeline.storage.data_directory import DataDirectory

# These differ between any two data directories, by a timing or by the rounding of a vector.
VARYING_COLUMNS = {"check", "seconds", "input_hash"}


def run_in_new_directory(path, **options):
    data_directory = DataDirectory.from_path(path)
    save_options(data_directory, options)
    run_locally(data_directory)
    return data_directory


def run_again_in_new_directory(data_directory, path, **options):
    """Make a first run on the inputs and settings of `data_directory`, updated by `options`."""
    return run_in_new_directory(path, **load_settings(data_directory).model_dump() | options)


def assert_same_tables(first_directory, second_directory, excluded_tables=()):
    """Compare every table, to the rounding of a vector, which depends on its batch."""
    for name in SCHEMAS.keys() - excluded_tables:
        first_rows, second_rows = (
            directory.get_table(name).read() for directory in (first_directory, second_directory)
        )
        if name in ("ratings", "raw_reviews"):  # their row order is unspecified
            order = [("book_id", "ascending"), ("user_id", "ascending")]
            first_rows, second_rows = first_rows.sort_by(order), second_rows.sort_by(order)
        for column in {*first_rows.column_names} - VARYING_COLUMNS:
            values = (_flatten_column(rows[column]) for rows in (first_rows, second_rows))
            pd.testing.assert_series_equal(*values, atol=1e-4, obj=f"{name}.{column}")


def _flatten_column(column):
    array = column.combine_chunks()
    return (array.flatten() if pa.types.is_list(array.type) else array).to_pandas()
