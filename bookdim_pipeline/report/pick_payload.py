"""Converts pick_links to the columns that web/scripts/pick_scores.js sums."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bookdim_pipeline.picks.evidence import MIN_SHARED_READERS
from bookdim_pipeline.picks.listing import MAX_REASONS
from bookdim_pipeline.picks.series_constraints import MAX_BOOKS_PER_AUTHOR
from bookdim_pipeline.report.serialization import Column
from bookdim_pipeline.storage.tables import Table


def build_pick_payload(
    tables: Mapping[str, Table], keys: pd.Index
) -> tuple[dict[str, Any], dict[str, Column]]:
    """Return the metadata and columns of the picks view, for the report rows with the URL `keys`.

    Both are empty if pick_links is, as it is after a run that spent its budget.
    """
    if "pick_links" not in tables or not tables["pick_links"].metadata.row_count:
        return {}, {}
    table = tables["pick_links"].read()
    book_ids = pd.Index(table["book_id"].to_pandas())
    page_rows = keys.get_indexer(book_ids)
    authors = tables["book_neighbours"].read(["author_number"])["author_number"]
    model_rows = book_ids.get_indexer(keys)
    table = table.append_column("author_number", authors)
    table = table.take(pa.array(model_rows, mask=model_rows < 0))
    columns: dict[str, Column] = {
        name: (table[name].cast(pa.float64()).to_numpy(), 0)
        for name in ("author_number", "series_number", "is_discovery")
    }
    exclusions = _flatten_lists(table, ["excluded_books"], page_rows)
    links = _flatten_lists(table, ["books", "scores", "shared", "agreement"], page_rows)
    score_codes, scores = pd.factorize(links["scores"])
    agreement_codes, agreements = pd.factorize(links["agreement"])
    columns |= {
        "exclusion_count": (np.bincount(exclusions["source"], minlength=len(keys)), 0),
        "exclusion_book": (exclusions["target"], 0),
        "pick_count": (np.bincount(links["source"], minlength=len(keys)), 0),
        "pick_book": (links["target"], 0),
        "pick_score": (score_codes, 0),
        "pick_shared": (links["shared"], 0),
        "pick_agreement": (agreement_codes, 0),
    }
    metadata = {
        "scores": scores.tolist(),
        "agreements": agreements.tolist(),
        "max_books_per_author": MAX_BOOKS_PER_AUTHOR,
        "max_reasons": MAX_REASONS,
        "min_shared_readers": MIN_SHARED_READERS,
    }
    return {"picks": metadata}, columns


def _flatten_lists(table: pa.Table, names: list[str], page_rows: NDArray[np.intp]) -> pd.DataFrame:
    """Return a row for each element of the list columns `names`, with its `source` and `target`.

    The first column holds model rows, which `page_rows` maps to report rows, or to -1 if omitted.
    """
    frame = pd.DataFrame({name: pc.list_flatten(table[name]).to_pandas() for name in names})
    frame["source"] = pc.list_parent_indices(table[names[0]].combine_chunks()).to_numpy()
    frame["target"] = page_rows[frame[names[0]].to_numpy(int)]
    return frame[frame["target"] >= 0]
