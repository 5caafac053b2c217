"""The asset checks. Each returns an error message, or None if it passes."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from bookdim_pipeline.core.parallel import map_parallel
from bookdim_pipeline.incremental.graph import Check
from bookdim_pipeline.incremental.staleness import StalenessResolver
from bookdim_pipeline.ingest.reviews_and_ratings import UNMATCHED_BOOK_REASON
from bookdim_pipeline.storage.arrays import to_array
from bookdim_pipeline.storage.tables import Table

MAX_UNMATCHED_FRACTION = 0.2


def rows_add_up(table: Table, shards: Sequence[int], state: StalenessResolver) -> str | None:
    """Each step's input row count equals its kept rows plus its dropped rows."""
    rows = table.read().to_pylist()
    for step_name in dict.fromkeys(row["step"] for row in rows):
        status_counts = {row["reason"]: row["rows"] for row in rows if row["step"] == step_name}
        input_count = status_counts.pop("in")
        if input_count != sum(status_counts.values()):
            return f"{step_name} has {input_count} input rows, but its counts sum to {sum(status_counts.values())}"
        stored_count = sum(
            metadata.row_count for metadata in state.get_table(step_name).shard_metadata
        )
        if (
            step_name not in ("dump_files", "rating_model")
            and stored_count != status_counts["kept"]
        ):
            return (
                f"{step_name} kept {status_counts['kept']} rows, but its files have {stored_count}"
            )
    return None


def joins_matched(table: Table, shards: Sequence[int], state: StalenessResolver) -> str | None:
    """At least 80% of the rows match a book in the catalogue."""
    unmatched_count = table.metadata.counts.get(UNMATCHED_BOOK_REASON, 0)
    total_count = unmatched_count + table.metadata.counts["kept"]
    if unmatched_count > MAX_UNMATCHED_FRACTION * total_count:
        return (
            f"{unmatched_count:,} of {total_count:,} rows of {table.name} "
            "name a book that is not in the catalogue"
        )
    return None


def vectors_are_unit(table: Table, shards: Sequence[int], state: StalenessResolver) -> str | None:
    """Every vector is finite and of unit length."""

    def has_unit_vectors(shard: int) -> bool:
        batches = table.iter_batches(shard, ["vector"])
        matrices = (to_array(pa.chunked_array([batch["vector"]])) for batch in batches)
        return all(
            np.allclose(np.einsum("ij,ij->i", rows, rows), 1, atol=1e-3) for rows in matrices
        )

    results = list(map_parallel(has_unit_vectors, [(shard,) for shard in shards], 0))
    if all(results):
        return None
    shard = shards[results.index(False)]
    return f"shard {shard:02d} holds a vector that is not finite or not of unit length"


def entropy_in_range(table: Table, shards: Sequence[int], state: StalenessResolver) -> str | None:
    """Entropy lies between 0 and the logarithm of the draw's size."""
    books = table.read(["entropy", "n_used"])
    draw_size = state.settings.draw_size
    values = books["entropy"].to_numpy()[books["n_used"].to_numpy() >= draw_size]
    invalid_count = int(np.sum(~((values >= 0) & (values <= np.log(draw_size) + 1e-9))))
    return (
        f"{invalid_count} books have an entropy outside 0 to ln {draw_size}"
        if invalid_count
        else None
    )


def model_beats_mean(table: Table, shards: Sequence[int], state: StalenessResolver) -> str | None:
    """On held-out ratings, the chosen engine does better than the global mean."""
    if table.is_partial:
        return None
    rmse = table.read_frame().groupby("engine")["rmse"].mean()
    engine = state.settings.engine
    if rmse[engine] < rmse["mean"]:
        return None
    return f"{engine} (RMSE {rmse[engine]:.3f}) does not beat the global mean ({rmse['mean']:.3f})"


ROWS_ADD_UP = Check(rows_add_up, is_fatal=True)
JOINS_MATCHED = Check(joins_matched, is_fatal=False)
VECTORS_ARE_UNIT = Check(vectors_are_unit, is_fatal=True)
ENTROPY_IN_RANGE = Check(entropy_in_range, is_fatal=True)
MODEL_BEATS_MEAN = Check(model_beats_mean, is_fatal=False)
