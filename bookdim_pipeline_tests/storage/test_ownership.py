"""bookdim replaces or deletes only the files that it wrote."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from bookdim_pipeline import api
from bookdim_pipeline.cli import run
from bookdim_pipeline.cli.plan import print_plan
from bookdim_pipeline.core.errors import BookdimError, ResumableError
from bookdim_pipeline.defs import launch
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.incremental.integrity import require_writable_outputs
from bookdim_pipeline.schemas import SCHEMAS
from bookdim_pipeline.settings.file import load_settings, save_options
from bookdim_pipeline.storage import atomic, ownership, snapshots
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline_tests.helpers import (
    extract_fixture,
    hash_output_files,
    hash_tree,
    write_file,
    write_small_csv,
)

NEW_REPORT = {"report.html": b"new report", "figures/gems.png": b"new figure"}


def publish_tables(source, target, report_files=NEW_REPORT):
    """Publish the tables of the data directory `source` in `target`, without building any."""
    tables = [table for table in map(source.get_table, SCHEMAS) if table.path.exists()]
    snapshots.publish_snapshot(target, tables, report_files, target.unpublished / "user")


def write_user_file(path):
    """Write a table of ratings if `path` is a parquet file, and text otherwise."""
    write_file(path, "the user's")
    if path.suffix == ".parquet":
        pd.DataFrame({"user_id": ["a"], "book_id": ["1"], "rating": [5]}).to_parquet(path)
    return path


@pytest.fixture
def source(tmp_path):
    return extract_fixture(tmp_path / "source", 3)


@pytest.fixture
def target(tmp_path):
    (tmp_path / "target").mkdir()
    return DataDirectory(tmp_path / "target")


@pytest.mark.parametrize(
    "name",
    [
        "report.html",
        "figures/gems.png",
        "figures",
        "tables",
        "tables/ratings.parquet",
        "tables/ratings.parquet/part-0.parquet",
        "tables/selected_reviews.parquet",
        "tables/selected_reviews.parquet/00.parquet",
        "tables/selected_reviews.parquet/part-0.parquet",
    ],
)
def test_user_file_at_output_path_is_rejected_before_any_step_runs(source, target, tmp_path, name):
    write_user_file(target.root / name)
    options = {"inputs": [str(write_small_csv(tmp_path / "ratings.csv", "A"))]}
    old_hashes = hash_tree(target.root)
    with pytest.raises(BookdimError, match="Refusing to replace"):
        run.run_pipeline(target, options)
    with pytest.raises(BookdimError, match="Refusing to replace"):
        print_plan(target, options, False)
    with pytest.raises(BookdimError, match="Refusing to replace"):
        publish_tables(source, target)
    assert hash_tree(target.root) == old_hashes
    save_options(target, options)
    with pytest.raises(BookdimError, match="Refusing to replace"):
        run_locally(target)
    assert not hash_tree(target.unpublished)


def test_dagster_job_does_not_overwrite_its_input(target, restored_environment):
    ratings_path = write_user_file(target.tables / "ratings.parquet")
    content = ratings_path.read_bytes()
    save_options(target, {"inputs": [str(ratings_path)]})
    with pytest.raises(BookdimError, match="ratings.parquet"):
        launch.run_refresh_job(target)
    assert ratings_path.read_bytes() == content
    assert not hash_tree(target.unpublished)


@pytest.mark.parametrize("name", ["report.html", "figures/gems.png", "tables/ratings.parquet"])
def test_user_file_that_replaced_an_output_is_rejected(data_directory, name):
    write_user_file(data_directory.root / name)
    with pytest.raises(BookdimError, match=f"Refusing to replace .*{Path(name).name}"):
        run.run_pipeline(data_directory, {})


@pytest.mark.parametrize("name", ["", "ratings.parquet", "selected_reviews.parquet"])
def test_published_table_is_rejected_as_input_of_the_same_directory(source, name):
    with pytest.raises(BookdimError, match="is also an output"):
        run.run_pipeline(source, {"inputs": [str(source.tables / name)]})


def test_publish_preserves_other_user_files_and_permissions(source, target):
    publish_tables(source, target)
    names = ["tables/mine.parquet", "tables/book_themes.parquet", "figures/mine.png"]
    names += ["tables/private/notes.txt", "tables/selected_reviews.parquet/notes.txt"]
    contents = {name: write_user_file(target.root / name).read_bytes() for name in names}
    (target.tables / "private").chmod(0o700)
    (target.tables / "link").symlink_to("mine.parquet")
    publish_tables(source, target, {"report.html": b"newer report", "figures/gems.png": None})
    assert {name: (target.root / name).read_bytes() for name in names} == contents
    assert (target.tables / "private").stat().st_mode & 0o777 == 0o700
    assert (target.tables / "link").readlink() == Path("mine.parquet")
    assert not (target.figures / "gems.png").exists()
    assert not (target.root / ".bookdim-backups").exists()


@pytest.mark.parametrize("name", ["report.html", "tables/ratings.parquet"])
def test_modified_output_is_backed_up_before_it_is_replaced(source, data_directory, name):
    path = data_directory.root / name
    content = write_file(path, path.read_bytes() + b"an edit").read_bytes()
    publish_tables(source, data_directory)
    assert path.read_bytes() != content
    assert [p.read_bytes() for p in hash_tree(data_directory.root / ".bookdim-backups")] == [
        content
    ]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_outputs_of_earlier_formats_are_recognized(source, completed_run, tmp_path, version):
    legacy_directory = extract_fixture(tmp_path, version)
    write_file(
        legacy_directory.report, "<!doctype html>\n<title>bookdim report (invented data)</title>"
    )
    shutil.copytree(completed_run.figures, legacy_directory.figures)
    write_file(legacy_directory.get_table("books").path, b"corrupt")
    publish_tables(source, legacy_directory)
    assert legacy_directory.report.read_bytes() == NEW_REPORT["report.html"]
    assert [*api.open_folder(legacy_directory.root)] == [*api.open_folder(source.root)]
    assert [path.name for path in legacy_directory.figures.iterdir()] == ["gems.png"]


def test_outputs_are_recognized_without_internal_directory(source, data_directory):
    shutil.rmtree(data_directory.internal_directory)
    publish_tables(source, data_directory)
    assert data_directory.report.read_bytes() == NEW_REPORT["report.html"]


@pytest.mark.parametrize("is_other_file_system", [False, True])
def test_publish_writes_through_symbolic_links(
    source, data_directory, tmp_path, monkeypatch, is_other_file_system
):
    volume = tmp_path / "volume"
    volume.mkdir()
    links = [data_directory.tables, data_directory.report, data_directory.figures]
    for link in links:
        link.symlink_to(link.rename(volume / link.name))

    def restrict_to_one_file_system(operation):
        def wrapper(source_path, target_path):
            if (
                len(
                    {
                        Path(path).resolve().is_relative_to(volume)
                        for path in (source_path, target_path)
                    }
                )
                > 1
            ):
                raise OSError("Invalid cross-device link")
            return operation(source_path, target_path)

        return wrapper

    if is_other_file_system:
        monkeypatch.setattr(os, "link", restrict_to_one_file_system(os.link))
        monkeypatch.setattr(os, "replace", restrict_to_one_file_system(os.replace))
        monkeypatch.setattr(snapshots, "exchange_paths", lambda first, second: False)
    publish_tables(source, data_directory)
    assert all(link.is_symlink() for link in links)
    assert {path.name for path in volume.iterdir()} == {link.name for link in links}
    assert {name: (volume / name).read_bytes() for name in NEW_REPORT} == NEW_REPORT
    assert pd.read_parquet(volume / "tables" / "books.parquet").equals(
        source.get_table("books").read_frame()
    )


@pytest.mark.parametrize(
    ("name", "link_target", "expected_message"),
    [
        ("tables", "unmounted/tables", "missing or not writable"),
        ("report.html", "unmounted/report.html", "missing or not writable"),
        ("tables", "..", "link to a subdirectory"),
        ("tables/books.parquet", "elsewhere.parquet", "symbolic link"),
    ],
)
def test_unusable_link_is_rejected_before_any_step_runs(
    target, name, link_target, expected_message
):
    (target.root / name).parent.mkdir(exist_ok=True)
    (target.root / name).symlink_to(link_target)
    with pytest.raises(BookdimError, match=expected_message):
        require_writable_outputs(target, [])


def test_settings_file_is_written_through_symbolic_link(target, tmp_path):
    shared_file = write_file(tmp_path / "shared.toml", "like_stars = 5 # the user's\n")
    target.settings_file.symlink_to(shared_file)
    save_options(target, {"engine": "surprise"})
    assert target.settings_file.is_symlink()
    assert shared_file.read_text().startswith("like_stars = 5 # the user's\n")


def test_unrelated_settings_file_is_rejected_and_unchanged(target):
    write_file(target.settings_file, "[project]\nname = 'mine'\n")
    old_hashes = hash_tree(target.root)
    with pytest.raises(BookdimError, match="no setting named project.*bookdim.toml"):
        run.run_pipeline(target, {})
    assert hash_tree(target.root) == old_hashes


def test_failed_run_keeps_settings_edited_during_the_run(source, monkeypatch):
    def edit_settings_and_fail(*arguments):
        text = source.settings_file.read_text().replace("like_stars = 4.0", "like_stars = 5.0")
        source.settings_file.write_text(text)
        raise BookdimError("rejected")

    monkeypatch.setattr(launch, "run_refresh_job", edit_settings_and_fail)
    with pytest.raises(BookdimError, match="rejected"):
        run.run_pipeline(source, {})
    assert load_settings(source).like_stars == 5


@pytest.mark.parametrize("name", ["goodreads_books.json.gz", "my_reviews.csv"])
@pytest.mark.parametrize("has_earlier_demo", [False, True])
def test_demo_rejects_user_file_in_sample_directory(target, monkeypatch, name, has_earlier_demo):
    monkeypatch.setattr(run, "run_pipeline", lambda *arguments: None)
    if has_earlier_demo:
        run.run_demo(target, 0.05, 0)
    write_user_file(target.root / "sample" / name)
    old_hashes = hash_tree(target.root)
    with pytest.raises(BookdimError, match=f"{name} is your own data"):
        run.run_demo(target, 0.05, 1)
    assert hash_tree(target.root) == old_hashes


@pytest.mark.parametrize("has_manifest", [True, False])
def test_demo_replaces_previously_generated_sample(target, monkeypatch, has_manifest):
    monkeypatch.setattr(run, "run_pipeline", lambda *arguments: None)
    run.run_demo(target, 0.05, 0)
    reviews_path = target.root / "sample" / "goodreads_reviews_dedup.json.gz"
    content = reviews_path.read_bytes()
    if not has_manifest:
        reviews_path.with_name(run.SAMPLE_MANIFEST).unlink()
    run.run_demo(target, 0.05, 1)
    assert reviews_path.read_bytes() != content
    assert reviews_path.with_name(".bookdim-backups").exists() != has_manifest


def test_interrupted_publish_leaves_every_file_owned(source, target, monkeypatch):
    def interrupt_at_figure(source_path, target_path):
        if target_path.suffix == ".png":
            raise KeyboardInterrupt
        source_path.replace(target_path)

    publish_tables(
        source, target, {"report.html": b"old report", "figures/gems.png": b"old figure"}
    )
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ownership, "replace_path", interrupt_at_figure)
        publish_tables(source, target)
    assert target.report.read_bytes() == NEW_REPORT["report.html"]
    publish_tables(source, target)
    assert {name: (target.root / name).read_bytes() for name in NEW_REPORT} == NEW_REPORT
    assert not (target.root / ".bookdim-backups").exists()


def simulate_open_table_on_windows(monkeypatch, data_directory, failure_count):
    """Make the first `failure_count` renames of tables/ fail, as they do while a file is open."""
    failures = iter(range(failure_count))
    replace = os.replace

    def replace_unless_open(source, target):
        if Path(source) == data_directory.tables and next(failures, None) is not None:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(atomic, "_IS_WINDOWS", True)
    monkeypatch.setattr(os, "replace", replace_unless_open)


def test_publish_on_windows_waits_for_open_table(source, data_directory, monkeypatch):
    simulate_open_table_on_windows(monkeypatch, data_directory, 3)
    publish_tables(source, data_directory)
    assert data_directory.get_table("books").read().equals(source.get_table("books").read())


def test_publish_on_windows_times_out_and_resumes(source, data_directory, monkeypatch):
    old_hashes = hash_output_files(data_directory)
    simulate_open_table_on_windows(monkeypatch, data_directory, 1)
    monkeypatch.setattr(atomic, "OPEN_FILE_TIMEOUT_SECONDS", 0)
    with pytest.raises(ResumableError, match="another program has a file open"):
        publish_tables(source, data_directory)
    assert hash_output_files(data_directory) == old_hashes
    publish_tables(source, data_directory)
    assert data_directory.report.read_bytes() == NEW_REPORT["report.html"]
