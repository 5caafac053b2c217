"""Sentences that say when a held-out evaluation ran, if it is not of the current ratings."""

from bookdim_pipeline.schemas.metadata import EvaluationAttributes
from bookdim_pipeline.storage.tables import Table

DEFERRED_SENTENCE = "The time budget left this test for a later run."
MIN_STATED_FRACTION = 0.005  # a smaller estimate has a large relative error


def describe_evaluation_age(evaluation: Table) -> str:
    """Return two sentences on the age of the table `evaluation`, or "" if it was not reused."""
    attributes = evaluation.read_attributes(EvaluationAttributes)
    if attributes.changed_fraction is None:
        return ""
    amount_phrase = f"About {attributes.changed_fraction:.0%}"
    if attributes.changed_fraction <= MIN_STATED_FRACTION:
        amount_phrase = "Less than 1%"
    return (
        f"This test ran on {attributes.evaluation_date}, when there were "
        f"{attributes.rating_count:,} ratings. {amount_phrase} of the ratings have changed since."
    )
