import re

import numpy as np
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.missing_scores import INPUT_TABLES, MissingScoreExplainer
from bookdim_pipeline.queries.missing_scores import open_explainer
from bookdim_pipeline.settings.file import save_options
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.duckdb_utils import connect_duckdb
from bookdim_pipeline.synthetic.words import TOPICS
from bookdim_pipeline_tests.cli.runner import invoke_cli
from bookdim_pipeline_tests.helpers import REVIEW, ingest_files, read_frame, write_csv

HEADER = ("book_id", "book_title", "genre", "user_id", "rating", "review_text")
WORDS = re.findall("[a-z]{4,}", str(TOPICS).lower())
FRENCH_REVIEW = (
    "Ce roman est une très belle histoire de famille, que j'ai lue en une seule nuit et que je "
    "recommande à tous mes amis, chapitre {}."
)


def make_reviews(count, seed):
    rng = np.random.default_rng(seed)
    return [f"{REVIEW[:80]} and the {' and the '.join(rng.choice(WORDS, 8))}" for _ in range(count)]


def make_rows(book_id, texts, genre="crime", has_readers=True):
    return [
        (book_id, book_id.title(), genre, f"r{index}" if has_readers else "", 1 + index % 5, text)
        for index, text in enumerate(texts)
    ]


@pytest.fixture(scope="module")
def mixed_run(build_shared_directory, tiny_model):
    """A run that needs 5 reviews to keep a book and 8 to score it, with a book for each cause."""

    def run_pipeline(directory):
        rows = [
            *make_rows("scored", make_reviews(12, 0)),
            *make_rows("six", make_reviews(6, 1)),
            *make_rows("three", make_reviews(3, 2)),
            *make_rows("short", [*make_reviews(2, 3), *(f"Good {n}" for n in range(9))]),
            *make_rows("french", [*make_reviews(2, 4), *map(FRENCH_REVIEW.format, range(9))]),
            *make_rows("poem", make_reviews(12, 5), genre="poetry"),
            *make_rows("silent", [""] * 12),
            *make_rows("anonymous", make_reviews(12, 6), has_readers=False),
        ]
        input_path = write_csv(directory / "reviews.csv", [HEADER, *rows])
        data_directory = DataDirectory.from_path(directory / "out")
        options = {"model": tiny_model, "shards": 1, "topic_books": 0, "languages": ["en"]}
        options |= {"min_reviews": 5, "draw_size": 8, "genres": ["crime"]}
        save_options(data_directory, options | {"inputs": [str(input_path)]})
        run_locally(data_directory)

    return DataDirectory.from_path(build_shared_directory("missing", run_pipeline) / "out")


def test_each_missing_entropy_has_its_own_reason(mixed_run):
    book_ids = [*read_frame(mixed_run, "books")["book_id"]]
    assert open_explainer(mixed_run).map_sentences("entropy", book_ids) == {
        "six": "The input has 6 reviews of it. A score needs 8.",
        "three": "The input has 3 reviews of it. A score needs 8.",
        "short": "The input has 11 reviews of it, 2 with 100 characters or more. "
        "A score needs 8 of that length.",
        "french": "The input has 11 reviews of it, 2 of them usable. A score needs 8. "
        "The model does not read the language of 9.",
        "poem": "This run scored only books whose top genre is crime.",
        "silent": "The input has no written review of it.",
    }


def test_each_missing_appeal_has_its_own_reason(mixed_run):
    rows, reasons = open_explainer(mixed_run).explain_books("appeal")
    reason_by_id = {row["book_id"]: reasons[row["reason_index"]] for row in rows.to_pylist()}
    assert reason_by_id.keys() == {"three", "anonymous"}
    assert reason_by_id["three"].sentence == "3 readers in this data rated it. An estimate needs 5."
    assert reason_by_id["anonymous"].code == "ratings_without_readers"


def test_commands_give_the_reason(mixed_run):
    page = invoke_cli("book", "three", "poem", "--out", mixed_run.root).stdout
    assert "Appeal is not estimated. 3 readers" in page and "top genre is crime" in page
    with pytest.raises(api.BookdimError, match="2 with 100 characters or more"):
        api.reviews("short", mixed_run.root)


@pytest.mark.parametrize(
    ("review_count", "skip_reason", "expected"),
    [
        (0, None, "The input has no review text."),
        (9, None, "needs 50 of one book, each of 100 characters or more. No book has more than 9."),
        (50, "only gems was asked for", "This run was limited to ratings."),
    ],
)
def test_run_without_entropy_gives_the_reason(tmp_path, review_count, skip_reason, expected):
    rows = [*make_rows("a", make_reviews(review_count, 0)), *make_rows("b", [""] * 30)]
    data_directory = ingest_files(tmp_path, write_csv(tmp_path / "club.csv", [HEADER, *rows]))
    tables = {name: data_directory.get_table(name) for name in INPUT_TABLES[:4]}
    explainer = MissingScoreExplainer(connect_duckdb(), tables, {"entropy": skip_reason})
    assert explainer.explain_run("entropy").sentence.endswith(expected)
