"""The name of each step in the progress output, and the noun that counts its rows."""

from typing import NamedTuple


class StepLabel(NamedTuple):
    action: str
    row_noun: str = ""  # Empty if the step's row count would mean nothing to a user.


STEP_LABELS = {
    "dump_files": StepLabel("Reading the input", "file"),
    "books": StepLabel("Joining editions into books", "book"),
    "raw_reviews": StepLabel("Collecting the reviews", "review"),
    "ratings": StepLabel("Collecting the ratings", "rating"),
    "genre_books": StepLabel("Choosing the books whose reviews count", "book"),
    "selected_reviews": StepLabel("Cleaning and sampling the reviews", "review"),
    "masked_terms": StepLabel("Listing the names that were masked", "name"),
    "encoder": StepLabel("Testing the language model on the reviews"),
    "review_embeddings": StepLabel("Embedding the reviews", "review"),
    "entropy_shards": StepLabel("Measuring how varied the reviews are", "book"),
    "book_entropy": StepLabel("Ranking the books by entropy", "book"),
    "book_topics": StepLabel("Finding what reviewers talk about", "topic"),
    "unscored_books": StepLabel("Listing the reviewed books without a score", "book"),
    "entropy_diagnostics": StepLabel("Checking the entropy scores"),
    "description_encoder": StepLabel("Preparing for the descriptions"),
    "book_content": StepLabel("Reading tags and descriptions", "book"),
    "rating_model": StepLabel("Learning readers' tastes", "book"),
    "appeal_rehearsal": StepLabel("Calibrating appeal on hidden ratings"),
    "model_evaluation": StepLabel("Checking the predicted ratings"),
    "backtest": StepLabel("Checking appeal on hidden ratings"),
    "book_appeal": StepLabel("Estimating appeal", "book"),
    "book_neighbours": StepLabel("Counting shared readers", "book"),
    "comparable_books": StepLabel("Finding comparable titles", "pair"),
    "book_links": StepLabel("Training and checking the picks", "book"),
    "hidden_gems": StepLabel("Finding hidden gems", "gem"),
    "pick_links": StepLabel("Scoring each book's picks", "book"),
    "row_counts": StepLabel("Accounting for every input row"),
    "similar_books": StepLabel("Listing similar books", "pair"),
    "report": StepLabel("Writing the report"),
}
