"""The steps that a time budget may leave for a later run, and their expected durations."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from bookdim_pipeline.core.budget import Budget
from bookdim_pipeline.incremental.graph import DUMP, Step
from bookdim_pipeline.incremental.staleness import StalenessResolver
from bookdim_pipeline.schemas.metadata import TableAttributes
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache
from bookdim_pipeline.storage.tables import read_metadata

# A step that has never run is expected to take a multiple of the time of one that reads as many
# ratings: an evaluation uses a sample, and the others use all.
SAMPLE_REFERENCE_STEP = "appeal_rehearsal"
FULL_REFERENCE_STEP = "rating_model"
REFERENCE_MULTIPLE = 3
# A first run defers the ratings if reading the input has taken both of these.
SLOW_READING_SECONDS = 60
SLOW_READING_FRACTION = 0.2  # of the budget
_CACHE_NAME = "durations"


@contextmanager
def record_duration(state: StalenessResolver, step: Step) -> Iterator[None]:
    """Store how long the block takes, if `estimate_seconds` needs the duration of `step`."""
    start_time = time.monotonic()
    yield
    if step.is_deferrable or step.name in (SAMPLE_REFERENCE_STEP, FULL_REFERENCE_STEP):
        cache_path = state.data_directory.get_json_cache_path(_CACHE_NAME)
        seconds = time.monotonic() - start_time
        write_json_cache(cache_path, read_json_cache(cache_path) | {step.name: seconds})


def estimate_seconds(state: StalenessResolver, step: Step) -> float:
    durations = read_json_cache(state.data_directory.get_json_cache_path(_CACHE_NAME))
    reference_name = SAMPLE_REFERENCE_STEP if step.is_evaluation else FULL_REFERENCE_STEP
    return float(durations.get(step.name, REFERENCE_MULTIPLE * durations.get(reference_name, 0)))


def estimate_deferrable_seconds(state: StalenessResolver) -> list[float]:
    """Return the expected duration of each deferrable step that is stale or was deferred."""
    return [
        estimate_seconds(state, step)
        for step in state.graph
        if step.is_deferrable
        and not state.get_skip_reason(step.branch)
        and (not state.is_current(step) or state.get_metadata(step.name).is_partial)
    ]


def should_defer(state: StalenessResolver, step: Step, budget: Budget | None) -> bool:
    """Return whether `step` would exceed `budget`. A run that has built nothing defers nothing."""
    if not budget:
        return False
    return budget.get_topic_seconds() < estimate_seconds(state, step) and _has_new_results(state)


def should_defer_ratings(state: StalenessResolver, budget: Budget | None) -> bool:
    """Return whether the ratings and the gems branch would leave no time for the first draws.

    They take several times as long as reading. A run that replaces published tables never defers
    them, so no published gems are withdrawn, and the second run always builds them.
    """
    is_published = state.data_directory.get_table(DUMP).path.exists()
    if not budget or is_published or state.settings.only == "gems":
        return False
    elapsed_seconds = time.time() - budget.start_time
    return elapsed_seconds > max(SLOW_READING_SECONDS, SLOW_READING_FRACTION * budget.seconds)


def _has_new_results(state: StalenessResolver) -> bool:
    """Return whether any unpublished table is more than the empty result of a deferred step."""
    pending_paths = (
        state.get_pending_path(step.name, shard)
        for step in state.graph
        for shard in state.list_shards(step)
    )
    return any(
        path.exists() and not read_metadata(path).get_attributes(TableAttributes).is_deferred
        for path in pending_paths
    )
