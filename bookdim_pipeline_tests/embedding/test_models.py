"""Locating, downloading and running models other than the default."""

import json
import shutil
import sys
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pyarrow as pa
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from bookdim_pipeline import api
from bookdim_pipeline.core import progress
from bookdim_pipeline.core.config import DEFAULT_MODEL
from bookdim_pipeline.core.errors import BookdimError, ResumableError
from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.embedding import backends, encoder_selection
from bookdim_pipeline.embedding.cpu import CpuEncoder
from bookdim_pipeline.embedding.encoder_table import build_encoder_table, load_encoder_spec
from bookdim_pipeline.embedding.model_files import PINNED_REVISIONS, find_model
from bookdim_pipeline.embedding.reference import ReferenceEncoder
from bookdim_pipeline.embedding.texts import embed_texts
from bookdim_pipeline.reviews import language, selection
from bookdim_pipeline.settings.file import load_settings, save_options
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline.storage.data_directory import DataDirectory
from bookdim_pipeline_tests.helpers import (
    REVIEW,
    count_newly_embedded_reviews,
    read_frame,
    rerun_and_get_rebuilt_tables,
    write_file,
    write_small_csv,
)

HUB_NAME = "someone/tiny"
FIRST_COMMIT = "a" * 40
SECOND_COMMIT = "b" * 40


class FakeHub:
    """Serves the files in `source` for every repository and commit, into the cache at `root`."""

    def __init__(self, source, root):
        self.source = source
        self.root = root
        self.main = FIRST_COMMIT
        self.is_online = True

    def get_snapshot_path(self, name, commit):
        return self.root / f"models--{name.replace('/', '--')}" / "snapshots" / commit

    def list_files(self, name, revision):
        if not self.is_online:
            raise OSError("offline")
        return list_relative_paths(self.source)

    def download_snapshot(self, name, revision, cache_dir, allow_patterns):
        snapshot = self.get_snapshot_path(name, self.main if revision == "main" else revision)
        if revision == "main":
            write_file(snapshot.parents[1] / "refs" / "main", self.main)
        for path in allow_patterns:
            write_file(snapshot / path, (self.source / path).read_bytes())
        return snapshot

    def cache_main_revision(self, name, paths):
        """Cache `paths` of `main` as another program would, without bookdim's manifest."""
        return self.download_snapshot(name, "main", self.root, paths)


def list_relative_paths(directory):
    return [p.relative_to(directory).as_posix() for p in directory.rglob("*") if p.is_file()]


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def convert_to_static_model(model, subdirectory="0_StaticEmbedding"):
    """Replace the BERT in the directory `model` with random 32-dimensional token embeddings."""
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    weights = np.random.default_rng(0).normal(size=(tokenizer.get_vocab_size(), 32))
    shutil.rmtree(model)
    module = {"name": "0", "type": "sentence_transformers.models.StaticEmbedding"}
    write_file(model / "modules.json", json.dumps([module | {"path": subdirectory}]))
    write_file(model / subdirectory / "tokenizer.json", tokenizer.to_str())
    save_file(
        {"embedding.weight": weights.astype(np.float32)}, model / subdirectory / "model.safetensors"
    )


def set_truncate_dim(model):
    update_json(model / "config_sentence_transformers.json", truncate_dim=32)


def run_entropy_branch(tmp_path, model, **options):
    data_directory = DataDirectory.from_path(tmp_path / "out")
    inputs = [str(write_small_csv(tmp_path / "reviews.csv", "A"))]
    defaults = {"only": "entropy", "device": "cpu", "shards": 1, "topic_books": 1}
    save_options(data_directory, {"inputs": inputs, "model": str(model), **defaults, **options})
    run_locally(data_directory)
    return data_directory


@pytest.fixture
def model(tiny_model, tmp_path):
    return Path(shutil.copytree(tiny_model, tmp_path / "model"))


@pytest.fixture
def hub(model, tmp_path, monkeypatch):
    fake_hub = FakeHub(model, tmp_path / "hub")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(fake_hub.root))
    monkeypatch.setattr(huggingface_hub, "list_repo_files", fake_hub.list_files)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", fake_hub.download_snapshot)
    return fake_hub


@pytest.fixture
def warnings_without_openvino(monkeypatch):
    """The warnings that are emitted while OpenVINO and the modules that use it fail to import."""
    monkeypatch.setitem(sys.modules, "openvino", None)
    for name in ("cpu", "cpu_capabilities"):
        monkeypatch.setitem(sys.modules, f"bookdim_pipeline.embedding.{name}", None)
    warnings = []
    monkeypatch.setattr(progress, "emit_warning", warnings.append)
    return warnings


def test_model_with_missing_weights_is_rejected(model):
    weights = load_file(model / "model.safetensors")
    renamed_weights = {
        name.replace("intermediate.dense", "mlp.gate"): w for name, w in weights.items()
    }
    save_file(renamed_weights, model / "model.safetensors", {"format": "pt"})
    update_json(model / "config.json", auto_map={"AutoModel": "modeling.CustomBert"})
    with pytest.raises(BookdimError, match="no weights for encoder.layer.0.*custom code"):
        encoder_selection.select_encoder(Settings(model=str(model), device="cpu"), [REVIEW])


def test_missing_pooler_weights_do_not_change_vectors(model, tiny_model):
    weights = load_file(model / "model.safetensors")
    weights_without_pooler = {
        name: w for name, w in weights.items() if not name.startswith("pooler")
    }
    save_file(weights_without_pooler, model / "model.safetensors", {"format": "pt"})
    expected = ReferenceEncoder(find_model(tiny_model), 128, "cpu").encode([REVIEW])
    actual = ReferenceEncoder(find_model(str(model)), 128, "cpu").encode([REVIEW])
    assert np.array_equal(actual.vectors, expected.vectors)


def test_appledouble_files_do_not_change_local_revision(model, tiny_model):
    write_file(model / "1_Pooling" / "._config.json", b"\0\5\x16\7")
    assert find_model(str(model)).revision == find_model(tiny_model).revision


def test_missing_model_directory_is_not_requested_from_the_hub(hub, tmp_path):
    hub.is_online = False
    with pytest.raises(BookdimError, match="is not a directory. If the model has moved"):
        find_model(str(tmp_path / "moved"))


def test_incomplete_snapshot_is_downloaded_again(hub):
    paths = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    hub.cache_main_revision(HUB_NAME, paths)
    hub.is_online = False
    with pytest.raises(ResumableError, match="offline"):
        find_model(HUB_NAME)
    hub.is_online = True
    assert find_model(HUB_NAME).is_mean_pooled_bert


def test_model_without_modules_json_is_downloaded_once(model, hub):
    (model / "modules.json").unlink()
    expected = find_model(HUB_NAME)
    hub.is_online = False
    assert find_model(HUB_NAME) == expected


def test_download_fetches_one_weights_file_per_module(model, hub):
    modules = json.loads((model / "modules.json").read_text())
    dense_module = {"type": "sentence_transformers.models.Dense", "path": "2_Dense"}
    write_file(model / "modules.json", json.dumps([*modules, dense_module]))
    write_file(model / "2_Dense" / "config.json", "{}")
    snapshot = hub.cache_main_revision(HUB_NAME, list_relative_paths(model))
    for name in ("2_Dense/pytorch_model.bin", "pytorch_model.bin", "onnx/model.onnx"):
        write_file(model / name, "weights")
    find_model(HUB_NAME)
    downloaded_paths = [
        path for path in list_relative_paths(snapshot) if path.endswith(("bin", "onnx"))
    ]
    assert downloaded_paths == ["2_Dense/pytorch_model.bin"]


@pytest.mark.parametrize("name", [DEFAULT_MODEL, DEFAULT_MODEL.split("/")[1]])
def test_default_model_resolves_to_pinned_revision(model, hub, name):
    hub.cache_main_revision(DEFAULT_MODEL, list_relative_paths(model))
    assert find_model(name).revision == PINNED_REVISIONS[DEFAULT_MODEL]


def test_download_caps_a_timeout_that_would_overflow_epoll(model, hub, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    find_model(HUB_NAME)
    assert 0 < huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT * 1000 < 2**31


def test_recorded_revision_is_used_after_main_moves(model, hub, tmp_path):
    data_directory = run_entropy_branch(tmp_path, HUB_NAME, precision="exact", topic_books=0)
    spec = load_encoder_spec(data_directory.get_table("encoder"))
    assert spec.revision == FIRST_COMMIT
    hub.main = SECOND_COMMIT
    hub.cache_main_revision(HUB_NAME, list_relative_paths(model))
    assert find_model(HUB_NAME).revision == SECOND_COMMIT

    rebuilt_tables = rerun_and_get_rebuilt_tables(data_directory, min_reviews=16, shards=3)
    assert {"encoder", "review_embeddings"} <= rebuilt_tables
    assert load_encoder_spec(data_directory.get_table("encoder")) == spec
    assert count_newly_embedded_reviews(data_directory) == 0

    # A forced rebuild passes no previous table, and a new machine has no cached snapshot.
    shutil.rmtree(hub.root)
    output = build_encoder_table(data_directory, load_settings(data_directory), [REVIEW], [])
    assert output.content_hash == spec.encoder_key
    assert embed_texts([REVIEW], spec).vectors.shape == (1, 64)
    assert not hub.get_snapshot_path(HUB_NAME, SECOND_COMMIT).exists()


def test_auto_languages_are_read_from_model_card_at_requested_revision(model, hub):
    write_file(model / "README.md", "---\nlanguage: nl\n---\n")
    find_model(HUB_NAME)
    hub.main = SECOND_COMMIT
    hub.cache_main_revision(HUB_NAME, ["config.json"])
    hub.is_online = False
    assert selection.resolve_languages(Settings(model=HUB_NAME), FIRST_COMMIT) == ["nl"]


def test_missing_openvino_selects_reference_with_warning(tiny_model, warnings_without_openvino):
    spec, _ = encoder_selection.select_encoder(Settings(model=tiny_model, device="cpu"), [REVIEW])
    assert spec.backend == backends.REFERENCE
    assert "pip install openvino" in warnings_without_openvino[0]


def test_missing_openvino_replaces_stored_backend(tiny_model, warnings_without_openvino):
    files = find_model(tiny_model)
    spec = encoder_selection.EncoderSpec(
        tiny_model, files.revision, 128, False, "openvino-int8", "cpu", processor="x86_64 with int8"
    )
    expected = ReferenceEncoder(files, 128, "cpu").encode([REVIEW])
    assert np.array_equal(embed_texts([REVIEW], spec).vectors, expected.vectors)
    assert "without OpenVINO), reference-fp32 is used" in warnings_without_openvino[0]


@pytest.mark.parametrize("modify_model", [convert_to_static_model, set_truncate_dim])
def test_static_and_truncated_models_work_in_pipeline_and_api(model, tmp_path, modify_model):
    modify_model(model)
    data_directory = run_entropy_branch(tmp_path, model)
    vectors = np.stack(read_frame(data_directory, "review_embeddings")["vector"])
    assert vectors.shape == (165, 32)
    expected = read_frame(data_directory, "book_entropy").set_index("book_id")["entropy"]
    reviews = read_frame(data_directory, "raw_reviews").merge(
        read_frame(data_directory, "books")[["book_id", "title", "author"]]
    )
    scores = api.score_texts(reviews, model=str(model), device="cpu").set_index("book_id")
    assert len(expected) == 3
    assert scores["entropy"].to_dict() == pytest.approx(expected.to_dict(), abs=1e-3)


@pytest.mark.parametrize("subdirectory", ["", "0_StaticEmbedding"])
@pytest.mark.parametrize("whole_reviews", [False, True])
def test_static_model_applies_token_limit(model, hub, subdirectory, whole_reviews):
    convert_to_static_model(model, subdirectory)
    hub.cache_main_revision(HUB_NAME, list_relative_paths(model))
    hub.is_online = False
    settings = Settings(model=HUB_NAME, device="cpu", token_limit=16, whole_reviews=whole_reviews)
    texts = ["the " * 16, "the " * 16 + "and " * 16]
    vectors, truncated = embed_texts(texts, encoder_selection.select_encoder(settings, texts)[0])
    assert truncated.tolist() == [False, not whole_reviews]
    assert np.allclose(vectors[0], vectors[1], atol=1e-6) == (not whole_reviews)


def test_mpnet_token_limit_excludes_two_reserved_positions(model):
    update_json(
        model / "config.json", model_type="mpnet", max_position_embeddings=514, pad_token_id=1
    )
    with pytest.raises(BookdimError, match="between 8 and 512"):
        encoder_selection.select_encoder(Settings(model=str(model), token_limit=514), [REVIEW])


def test_e5_prefix_from_model_card_is_prepended(model, tiny_model):
    write_file(
        model / "README.md", '- Use "query: " prefix if you want to use embeddings as features'
    )
    unprompted_encoder = ReferenceEncoder(find_model(tiny_model), 128, "cpu")
    files = find_model(str(model))
    for encoder in (ReferenceEncoder(files, 128, "cpu"), CpuEncoder(files, 128, "fp32")):
        vectors = encoder.encode([REVIEW]).vectors
        assert np.allclose(
            vectors, unprompted_encoder.encode([f"query: {REVIEW}"]).vectors, atol=1e-5
        )
        assert not np.allclose(vectors, unprompted_encoder.encode([REVIEW]).vectors, atol=1e-3)


def test_model_card_languages_match_detected_chinese_and_norwegian(model):
    model_card = "---\nlanguage: [multilingual, en, nb]\nlanguage_bcp47: [zh-cn, zh-tw]\n---\n"
    write_file(model / "README.md", model_card)
    texts = [
        "这本书非常好看，我很喜欢里面的人物和故事，推荐给大家。",
        "這本書非常好看，我很喜歡裡面的人物和故事，推薦給大家。",
        "Dette er en veldig god bok, og jeg likte den godt. Slutten var ikke noe særlig, "
        "men jeg gleder meg til å lese neste bok i serien.",
        "Dieses Buch hat mir sehr gut gefallen, obwohl das Ende etwas enttäuschend war.",
        "12345 ...",
    ]
    supported_languages = selection.resolve_languages(Settings(model=str(model)))
    detected_languages = language.detect_languages(pa.array(texts)).to_pylist()
    assert [code in supported_languages for code in detected_languages] == [
        True,
        True,
        True,
        False,
        False,
    ]
