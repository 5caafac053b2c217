"""A run's time budget, and its division among the steps."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

NO_BUDGET = "none"
DEFERRED_REASON = "left for a later run by the budget"
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1}
_COMPONENT_PATTERN = r"(\d+(?:\.\d+)?)([hms])"
TOPICS_FRACTION = 0.1
# The time reserved for the steps after topics, including the report, is the sum of these.
FINAL_STEPS_FRACTION = 0.03
FINAL_STEPS_SECONDS = 5
FINAL_SECONDS_PER_BOOK = 0.00004  # for each book of the catalogue
# For each embedded review: writing its vector on one core, and scoring it on all.
SCORING_SECONDS = 0.00002 + 0.00008 / (os.cpu_count() or 1)


def parse_duration(duration: str) -> float:
    """Convert text such as "1h30m" to seconds. Raise ValueError if it is malformed."""
    if not re.fullmatch(f"({_COMPONENT_PATTERN})+", duration):
        raise ValueError(f"write it as 90s, 30m, 1h30m or {NO_BUDGET}")
    return sum(
        float(number) * _UNIT_SECONDS[unit]
        for number, unit in re.findall(_COMPONENT_PATTERN, duration)
    )


@dataclass(frozen=True)
class Budget:
    """A limit of `seconds` on a run, counted from `start_time`."""

    start_time: float  # wall-clock time, so that all processes of a run agree on it
    seconds: float
    draw_size: int
    has_topics: bool
    deferrable_seconds: Sequence[float] = ()  # expected for each step that may be left for later
    book_count: int = 0

    def get_topic_seconds(self) -> float:
        """Return the seconds remaining until the deadline of the topics step."""
        final_seconds = FINAL_STEPS_FRACTION * self.seconds + FINAL_STEPS_SECONDS
        final_seconds += FINAL_SECONDS_PER_BOOK * self.book_count
        return self.start_time + self.seconds - final_seconds - time.time()

    def reserve_deferrable_time(self, review_count: int) -> "Budget":
        """Return a budget that ends earlier, by each of `deferrable_seconds` that still fits."""
        budget = self
        for seconds in self.deferrable_seconds:
            if seconds <= budget.get_embedding_seconds(review_count):
                budget = replace(budget, start_time=budget.start_time - seconds)
        return budget

    def get_embedding_seconds(self, review_count: int) -> float:
        """Return the remaining seconds, minus those for topics and scoring `review_count` reviews."""
        topic_seconds = self.seconds * TOPICS_FRACTION if self.has_topics else 0
        return self.get_topic_seconds() - topic_seconds - review_count * SCORING_SECONDS
