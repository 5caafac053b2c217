import csv
import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import bookdim_pipeline
from bookdim_pipeline import __version__, quality_checks
from bookdim_pipeline.core.config import DEFAULT_MODEL
from bookdim_pipeline.embedding.model_files import find_model
from bookdim_pipeline.schemas.metadata import EmbeddingAttributes
from bookdim_pipeline.settings.file import load_settings
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.synthetic.dump import Size, get_planted_books
from bookdim_pipeline_tests.cli.runner import invoke_cli
from bookdim_pipeline_tests.helpers import (
    COMMAND,
    assert_same_results,
    count_newly_embedded_reviews,
    get_table_file_ids,
    hash_output_files,
    read_frame,
    write_file,
    write_small_csv,
)

# Runs the CLI with an audit hook that reports and blocks every non-loopback lookup or connection.
AUDITED_CLI_SCRIPT = """
import sys
def block_external_addresses(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        address = arguments[0 if "addrinfo" in event else 1]
        if not any(name in str(address) for name in ("127.0.0.1", "localhost", "::1")):
            print("EXTERNAL", address, file=sys.stderr)
            raise OSError("blocked by the test")
sys.addaudithook(block_external_addresses)
from bookdim_pipeline.cli.main import main
main()
"""


def run_subprocess(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def test_demo_recovers_planted_books_without_network_access(tmp_path):
    find_model(DEFAULT_MODEL)
    # Some libraries disable their telemetry in CI, which would make the test vacuous.
    env = {
        key: value for key, value in os.environ.items() if key != "CI" and "TELEMETRY" not in key
    }
    process = run_subprocess(
        sys.executable, "-c", AUDITED_CLI_SCRIPT, "demo", "--out", tmp_path, env=env
    )
    data_directory = DataDirectory.from_path(tmp_path)
    planted_books = get_planted_books(Size())
    assert process.stdout == f"{data_directory.report}\n", process.stderr
    assert "EXTERNAL" not in process.stderr and "invented" in process.stderr
    ranked_ids = (
        read_frame(data_directory, "book_entropy").dropna(subset="entropy")["book_id"].tolist()
    )
    assert {*ranked_ids[:4]} == {*planted_books["many_sided"]} and {*ranked_ids[-4:]} == {
        *planted_books["narrow"]
    }
    books = read_frame(data_directory, "book_appeal")
    assert {*planted_books["gems"]} <= {*books.nlargest(len(books) // 20, "appeal")["book_id"]}
    # The other two planted gems are excluded because their authors are famous.
    assert {*read_frame(data_directory, "hidden_gems")["book_id"][:4]} <= {*planted_books["gems"]}
    interval_widths = books["audience_appeal_high"] - books["audience_appeal_low"]
    assert (
        interval_widths[books["n_ratings"] < 30].mean()
        > 2 * interval_widths[books["n_ratings"] > 300].mean()
    )


def test_demo_rejects_a_directory_with_other_inputs(data_directory):
    process = invoke_cli("demo", "--out", data_directory.root)
    assert process.returncode == 1 and "your own data" in process.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no-such-file.csv"], "no-such-file.csv"),
        (["--genres", "cookery"], "No book has the top genre cookery. Genres found"),
        (["--set", "min_reviews=5000"], "no book has 5000 reviews"),
        (["--set", "min_ratings=5000"], "5000 ratings or more"),
        (["--set", "languages=fi"], "in a language that is not embedded"),
        (["--set", "shards=many"], "shards"),
        (["--set", "shards"], "'shards' has no '='"),
        (["--set", "schedule=99 3 * * *"], "Bad setting schedule"),
        (["--column", "review_text=Nope"], "no input has a column Nope"),
    ],
)
def test_invalid_argument_prints_one_error_and_changes_nothing(data_directory, arguments, message):
    file_hashes = hash_output_files(data_directory)
    settings = load_settings(data_directory)
    process = invoke_cli("run", "--out", data_directory.root, *arguments)
    assert process.returncode == 1 and not process.stdout and "Traceback" not in process.stderr
    assert process.stderr.count("Error:") == 1 and message in process.stderr
    assert hash_output_files(data_directory) == file_hashes
    assert load_settings(data_directory) == settings


def test_truncated_input_rewrites_no_table(data_directory, dump):
    file_ids = get_table_file_ids(data_directory)
    path = dump / "goodreads_interactions.csv.gz"
    path.write_bytes(path.read_bytes()[:-500])
    process = run_subprocess(*COMMAND, "run", dump, "--out", data_directory.root)
    assert process.returncode == 1 and "Traceback" not in process.stderr
    assert "goodreads_interactions.csv.gz: it is truncated" in process.stderr
    assert get_table_file_ids(data_directory) == file_ids


def test_article_preset_scores_editions_of_two_genres(data_directory):
    assert invoke_cli("run", "--out", data_directory.root, "--preset", "article").returncode == 0
    books = read_frame(data_directory, "book_entropy")
    assert {*books["genre"]} == {"non-fiction", "history, historical fiction, biography"}
    assert {*books["n_used"]} == {50}
    assert {*books["book_id"]} <= {*read_frame(data_directory, "editions")["edition_id"]}
    assert read_frame(data_directory, "rating_model")["factors"].map(len).eq(40).all()


def test_backfill_embeds_one_shard_again_and_rescores_it_if_its_vectors_differ(data_directory):
    old_metadata = data_directory.get_table("review_embeddings").shard_metadata[2]
    old_file_ids = get_table_file_ids(data_directory)
    assert invoke_cli("backfill", 2, "--out", data_directory.root).returncode == 0
    new_file_ids = get_table_file_ids(data_directory)
    shard_ids = zip(
        old_file_ids["review_embeddings"], new_file_ids["review_embeddings"], strict=True
    )
    assert [old != new for old, new in shard_ids] == [False, False, True, False]
    assert new_file_ids["selected_reviews"] == old_file_ids["selected_reviews"]
    assert new_file_ids["rating_model"] == old_file_ids["rating_model"]
    metadata = data_directory.get_table("review_embeddings").shard_metadata[2]
    is_rescored = new_file_ids["entropy_shards"] != old_file_ids["entropy_shards"]
    assert is_rescored == (metadata.content_hash != old_metadata.content_hash)
    assert metadata.get_attributes(EmbeddingAttributes).embedded_count == metadata.row_count > 0


def test_force_rebuilds_every_table_and_embeds_every_review(data_directory, completed_run):
    old_file_ids = get_table_file_ids(data_directory)
    assert invoke_cli("run", "--force", "--out", data_directory.root).returncode == 0
    new_file_ids = get_table_file_ids(data_directory)
    assert not any({*old_file_ids[name]} & {*new_file_ids[name]} for name in old_file_ids)
    review_count = len(read_frame(data_directory, "selected_reviews"))
    assert count_newly_embedded_reviews(data_directory) == review_count
    assert_same_results(data_directory, completed_run)
    assert "up to date" in invoke_cli("run", "--out", data_directory.root).stderr


def test_unchanged_run_does_not_import_dagster(completed_run):
    script = "import sys; sys.modules['dagster'] = None; from bookdim_pipeline.cli.main import main; main()"
    process = run_subprocess(sys.executable, "-c", script, "run", "--out", completed_run.root)
    assert "up to date" in process.stderr


def test_version_option_prints_the_version():
    assert invoke_cli("--version").stdout == f"bookdim {__version__}\n"


def test_data_directory_path_may_contain_url_and_glob_characters(completed_run, tmp_path):
    root = tmp_path / "what next?" / "my%20books [1]"
    input_path = write_small_csv(root / "inbox" / "a.csv", "A")
    process = invoke_cli("run", input_path, "--out", root, "--only", "gems")
    assert process.returncode == 0, process.stderr
    assert (root / ".bookdim/dagster/history/runs.db").exists()
    assert "A 1" in invoke_cli("book", 1, "--out", root).stdout
    assert [*tmp_path.iterdir(), *root.parent.iterdir()] == [root.parent, root]


def test_run_succeeds_without_a_writable_cache_directory(tiny_model, tmp_path):
    """Regular files occupy the cache paths, because permissions do not restrict root."""
    home = write_file(tmp_path / "home", "")
    source = Path(bookdim_pipeline.__file__).parent
    package_copy = shutil.copytree(
        source, tmp_path / source.name, ignore=lambda *_: ["__pycache__"]
    )
    for package in package_copy.rglob("__init__.py"):
        write_file(package.with_name("__pycache__"), "")
    env = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    arguments = [
        write_small_csv(tmp_path / "a.csv", "A"),
        "--model",
        tiny_model,
        "--set",
        "shards=1",
    ]
    process = run_subprocess(
        *COMMAND, "run", *arguments, cwd=tmp_path, env=env | {"HOME": str(home)}
    )
    assert process.returncode == 0 and "Traceback" not in process.stderr, process.stderr
    assert "by entropy: 3 books" in process.stderr and "appeal: 8 books" in process.stderr


def test_plan_reports_counts_and_writes_nothing(completed_run, small_dump, tiny_model, tmp_path):
    options = ["--model", tiny_model, "--budget", "1s"]
    process = invoke_cli("plan", small_dump, "--out", tmp_path / "out", *options)
    review_count = len(read_frame(completed_run, "selected_reviews"))
    assert f"with {review_count:,} reviews" in process.stdout, process.stderr
    for expected in (
        "UCSD reviews",
        "ratings on 1-5",
        "INVENTED.md",
        "Expect about",
        "several runs",
    ):
        assert expected in process.stdout
    assert not list(tmp_path.iterdir())


def test_top_entropy_lists_books_in_table_order(completed_run):
    process = invoke_cli("top", "entropy", "-n", 5, "--format", "json", "--out", completed_run.root)
    expected = read_frame(completed_run, "book_entropy")["book_id"][:5].tolist()
    assert [row["book_id"] for row in json.loads(process.stdout)] == expected


def test_top_gems_applies_all_filters(completed_run):
    filters = ["--genre", "Crime", "--min-year", 1960, "--max-ratings", 900, "--author", "invented"]
    process = invoke_cli("top", "gems", *filters, "--format", "csv", "--out", completed_run.root)
    books = read_frame(completed_run, "books")
    has_genre = books["genres"].map(lambda genres: "mystery, thriller, crime" in genres)
    has_tag = books["tags"].map(lambda tags: tags is not None and "crime" in tags)
    expected = read_frame(completed_run, "hidden_gems").query("year >= 1960 and times_rated <= 900")
    expected = expected[expected["book_id"].isin(books.loc[has_genre | has_tag, "book_id"])][:20]
    rows = csv.DictReader(io.StringIO(process.stdout))
    assert [row["book_id"] for row in rows] == expected["book_id"].tolist() != []


@pytest.mark.parametrize(
    "query",
    ["1001", "winter orchard", "ORCHARD winter", "wínter-orchard (Saga, #1)", "The Wintr Orchard"],
)
def test_book_command_matches_inexact_queries(completed_run, query):
    process = invoke_cli("book", query, "--format", "json", "--out", completed_run.root)
    book = json.loads(process.stdout)
    assert book["book_id"] == "1001" and book["entropy"] and book["appeal"] and book["similar"]


def test_book_command_prints_topics_and_quotes(completed_run):
    topic = read_frame(completed_run, "book_topics").dropna(subset="quote").iloc[0]
    output = invoke_cli("book", topic["book_id"], "--out", completed_run.root).stdout
    assert f"{', '.join(topic['keywords'])}: {topic['share']:.0%}" in output
    assert topic["quote"] in output


def test_failed_picks_check_is_printed_by_recommend_and_not_by_search(completed_run, monkeypatch):
    failed_check = SimpleNamespace(passed=False, question="Are picks accurate?", answer="")
    monkeypatch.setattr(quality_checks, "check_picks", lambda evaluation: failed_check)
    book = read_frame(completed_run, "book_appeal").nlargest(1, "n_ratings").iloc[0]
    recommend = invoke_cli("recommend", "--like", book["book_id"], "--out", completed_run.root)
    search = invoke_cli("search", book["genre"], "--out", completed_run.root)
    assert (recommend.returncode, search.returncode) == (0, 0)
    assert failed_check.question in recommend.stderr
    assert failed_check.question not in search.stderr
