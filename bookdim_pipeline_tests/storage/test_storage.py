"""Table writes, checksums, earlier format versions and the settings file."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tomlkit

from bookdim_pipeline import api
from bookdim_pipeline.core.errors import BookdimError
from bookdim_pipeline.embedding.encoder_table import load_encoder_spec, open_vector_cache
from bookdim_pipeline.incremental.cache_maintenance import prune_vectors
from bookdim_pipeline.migrations import ARTICLE_OPTIONS_SINCE_FORMAT_3
from bookdim_pipeline.schemas import SCHEMAS, render_data_dictionary
from bookdim_pipeline.schemas.metadata import TableMetadata
from bookdim_pipeline.settings.file import load_last_options, load_settings, save_options
from bookdim_pipeline.settings.model import PRESETS
from bookdim_pipeline.storage.checksums import has_valid_checksum
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline.storage.table_writer import write_table
from bookdim_pipeline.storage.tables import read_metadata
from bookdim_pipeline_tests.helpers import (
    count_newly_embedded_reviews,
    extract_fixture,
    read_frame,
    rerun_and_get_rebuilt_tables,
    run_cli,
    write_file,
)


def test_data_dictionary_matches_schemas():
    page_path = Path(__file__).parents[2] / "docs" / "tables.md"
    assert page_path.read_text("utf-8").strip() == render_data_dictionary(), "run `make docs`"


def test_run_writes_every_table_with_its_schema_columns(completed_run):
    for name, schema in SCHEMAS.items():
        assert list(read_frame(completed_run, name).columns) == schema.column_names


def test_failed_write_keeps_previous_file(tmp_path):
    path = tmp_path / "counts.parquet"
    schema = SCHEMAS["row_counts"]
    write_table(
        path, schema, [{"step": "a", "reason": "in", "rows": 1}], TableMetadata(cache_key="old")
    )
    with pytest.raises(pa.ArrowInvalid):
        write_table(
            path,
            schema,
            [{"step": "a", "reason": "in", "rows": "many"}],
            TableMetadata(cache_key="new"),
        )
    assert read_metadata(path).cache_key == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["ratings", "rating_model"])  # written by DuckDB, and by Arrow
def test_checksum_detects_any_changed_byte(completed_run, tmp_path, name):
    content = completed_run.get_table(name).path.read_bytes()
    path = tmp_path / "copy.parquet"
    assert has_valid_checksum(write_file(path, content))
    size = len(content)
    for offset in [*range(4, size, size // 40), *range(size - 900, size)]:
        corrupt_content = bytearray(content)
        corrupt_content[offset] ^= 0xFF
        assert not has_valid_checksum(write_file(path, bytes(corrupt_content))), offset


@pytest.mark.parametrize(("version", "table_count"), [(3, 29), (4, 33)])
def test_recent_format_opens_and_rebuilds_without_embedding(tmp_path, version, table_count):
    data_directory = extract_fixture(tmp_path, version)
    old_tables = dict(api.open_folder(data_directory.root))
    assert len(old_tables) == table_count
    assert "Invented Book 1" in run_cli("book", 1, "--out", data_directory.root).stdout
    assert api.recommend(folder=data_directory.root, like="1").picks
    assert len(api.contrast("1", "2", folder=data_directory.root)) == 1
    rebuilt_tables = rerun_and_get_rebuilt_tables(
        data_directory, model=str(tmp_path / "model"), min_characters=99
    )
    assert (
        "review_embeddings" in rebuilt_tables and count_newly_embedded_reviews(data_directory) == 0
    )
    for name in ("selected_reviews", "review_embeddings", "books", "book_entropy"):
        pd.testing.assert_frame_equal(
            read_frame(data_directory, name)[old_tables[name].columns], old_tables[name]
        )


@pytest.mark.parametrize(("version", "table_count"), [(1, 25), (2, 28)])
def test_earlier_format_opens_and_run_upgrades_it(tmp_path, version, table_count):
    data_directory = extract_fixture(tmp_path, version)
    old_tables = dict(api.open_folder(data_directory.root))
    assert len(old_tables) == table_count and len(old_tables["book_themes"]) > 0
    assert "Entropy is" in run_cli("book", 1, "--out", data_directory.root).stdout
    assert [*api.top_entropy(data_directory.root)["title"]] == [
        *old_tables["book_entropy"]["title"]
    ]
    assert version == 1 or api.recommend(folder=data_directory.root, like="1").picks
    prune_vectors(data_directory)
    spec = load_encoder_spec(data_directory.get_table("encoder"))
    assert len(open_vector_cache(data_directory, spec).read_keys()) == 60
    with pytest.raises(BookdimError, match="earlier release"):
        api.contrast("1", "2", folder=data_directory.root)
    rerun_and_get_rebuilt_tables(
        data_directory, model=str(tmp_path / "model"), remove_names=False, headline="entropy"
    )
    assert "format_version = 5" in data_directory.settings_file.read_text()
    assert load_settings(data_directory).draw_size == 10
    assert [*api.open_folder(data_directory.root)] == [*SCHEMAS]
    assert not data_directory.get_table("book_themes").path.exists()
    for name in ("selected_reviews", "books"):
        pd.testing.assert_frame_equal(
            read_frame(data_directory, name)[old_tables[name].columns], old_tables[name]
        )
    entropies = (
        t["entropy"]
        for t in (read_frame(data_directory, "book_entropy"), old_tables["book_entropy"])
    )
    assert np.allclose(*entropies, atol=1e-3)


def test_format_2_article_options_upgrade_to_current_preset(tmp_path):
    format_2_options = {
        k: v for k, v in PRESETS["article"].items() if k not in ARTICLE_OPTIONS_SINCE_FORMAT_3
    }
    write_file(
        tmp_path / "bookdim.toml",
        tomlkit.dumps({"format_version": 2, "last_command": format_2_options}),
    )
    data_directory = DataDirectory.from_path(tmp_path)
    save_options(data_directory, load_last_options(data_directory))
    assert load_last_options(data_directory) == PRESETS["article"]


def test_saving_options_preserves_user_values_and_comments(tmp_path):
    data_directory = DataDirectory(tmp_path)
    save_options(data_directory, {"inputs": ["a"], "engine": "surprise"})
    data_directory.settings_file.write_text(
        data_directory.settings_file.read_text().replace(
            "like_stars = 4.0", "like_stars = 5 # mine\n#"
        )
    )
    settings = load_settings(data_directory)
    assert (settings.engine, settings.like_stars) == ("surprise", 5)
    save_options(data_directory, {"inputs": ["b"]})
    settings = load_settings(data_directory)
    assert (settings.engine, settings.like_stars) == ("bayes", 5)
    assert "# mine" in data_directory.settings_file.read_text()


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("format_version = 6", "Upgrade bookdim"),
        ("shard = 2", "no setting named shard"),
        ("shards = 0", "shards = 0"),
        ("shards", "not valid TOML"),
        ('schedule = "daily"', "schedule"),
        ('timezone = "Mars"', "timezone"),
    ],
)
def test_invalid_settings_file_is_rejected(tmp_path, text, expected_message):
    (tmp_path / "bookdim.toml").write_text(text)
    with pytest.raises(BookdimError, match=expected_message):
        load_settings(DataDirectory.from_path(tmp_path))
