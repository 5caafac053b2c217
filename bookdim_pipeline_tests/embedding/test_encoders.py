import json
import os
import shutil
import subprocess
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent
from types import SimpleNamespace
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch

from bookdim_pipeline.core.config import DEFAULT_MODEL
from bookdim_pipeline.embedding import (
    backend_benchmark,
    backends,
    cpu_capabilities,
    encoder_selection,
    gpu_bert,
)
from bookdim_pipeline.embedding.backend_benchmark import FP32_TOLERANCE, BackendSelector
from bookdim_pipeline.embedding.cpu import CpuEncoder
from bookdim_pipeline.embedding.model_files import PINNED_REVISIONS, find_model
from bookdim_pipeline.embedding.protocol import Encoded
from bookdim_pipeline.embedding.reference import ReferenceEncoder
from bookdim_pipeline.embedding.tokenization import load_calibration_texts
from bookdim_pipeline.embedding.windows import WindowedEncoder
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline_tests.helpers import REVIEW

LONG_PREFIX = "The sea was calm and the crew was bored. " * 14  # over 130 tokens
TEXTS = [
    REVIEW,
    "Dull.",
    LONG_PREFIX + "I loved it.",
    LONG_PREFIX + "Taxes and banking. " * 40,
    "Extraordinarily incomprehensible " * 50,
    "Characterization notwithstanding " * 12,
]
MIN_CPU_COSINES = dict(fp32=0.99999, bf16=0.999, fp16=0.999, int8=0.98, dynamic8=0.98)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def apply_attention_per_text(q, k, v, offsets, max_length):
    """Emulate FlashAttention's variable-length kernel on a CPU."""
    lengths = offsets.diff().tolist()
    assert max(lengths) == max_length
    operands = zip(*(x.transpose(0, 1).split(lengths, 1) for x in (q, k, v)), strict=True)
    outputs = [torch.nn.functional.scaled_dot_product_attention(*qkv) for qkv in operands]
    return torch.cat(outputs, 1).transpose(0, 1)


def build_packed_cpu_encoder(files):
    encoder = gpu_bert.PackedEncoder(files, 128, "cpu", torch.float32)
    encoder.attention = apply_attention_per_text
    encoder.batch_size = 4
    return encoder


def build_padded_cpu_encoder(files):
    encoder = gpu_bert.PaddedEncoder(files, 128, "cpu", torch.float32)
    encoder.batch_size = 2
    encoder.batches_per_group = 2
    return encoder


@pytest.fixture(scope="module")
def files():
    return find_model(DEFAULT_MODEL)


@pytest.fixture(scope="module")
def reference(files):
    return ReferenceEncoder(files, 128, "cpu")


@pytest.fixture(scope="module")
def library_vectors(reference):
    return reference.model.encode(TEXTS)


@pytest.mark.parametrize(
    ("build", "min_cosine"),
    [
        pytest.param(lambda files: ReferenceEncoder(files, 128, "cpu"), 0.99999, id="reference"),
        pytest.param(build_packed_cpu_encoder, 0.99999, id="packed"),
        pytest.param(build_padded_cpu_encoder, 0.99999, id="padded"),
        *(
            pytest.param(lambda files, name=name: CpuEncoder(files, 128, name), cosine, id=name)
            for name, cosine in MIN_CPU_COSINES.items()
            if name in cpu_capabilities.list_supported_precisions()
        ),
        *(
            pytest.param(
                partial(backends.build_backend, token_limit=128, backend=name, device="cuda"),
                0.999,
                id=name,
                marks=needs_gpu,
            )
            for name in ("packed-fp16", "padded-fp16", "reference-fp16")
        ),
    ],
)
def test_backend_returns_unit_vectors_that_match_library(files, library_vectors, build, min_cosine):
    vectors, truncated = build(files).encode(TEXTS)
    assert vectors.dtype == np.float32
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert np.sum(vectors * library_vectors, axis=1).min() > min_cosine
    assert np.allclose(vectors[2], vectors[3], atol=1e-6)  # Identical up to the token limit.
    assert truncated.tolist() == [False, False, True, True, True, False]


def test_padded_fp32_matches_library_on_every_pinned_revision(files, reference):
    """BackendSelector relies on this when it skips the library on a GPU."""
    assert list(PINNED_REVISIONS.values()) == [files.revision]
    texts = load_calibration_texts()
    vectors = build_padded_cpu_encoder(files).encode(texts).vectors
    assert np.allclose(vectors, reference.model.encode(texts), atol=FP32_TOLERANCE)


def test_fp16_encoder_uses_the_wordpiece_kernel(tiny_model):
    files = find_model(tiny_model)
    encoder = gpu_bert.PaddedEncoder(files, 128, "cpu", torch.float16)
    vectors, truncated = encoder.encode(TEXTS)
    expected = build_padded_cpu_encoder(files).encode(TEXTS)
    assert encoder.packer.uses_kernel
    assert np.allclose(vectors, expected.vectors, atol=1e-3)
    assert np.array_equal(truncated, expected.truncated)


@needs_gpu
def test_packed_encoder_returns_the_same_vectors_without_triton(files, monkeypatch):
    fused_layer_norm = pytest.importorskip("bookdim_pipeline.embedding.fused_layer_norm")
    fused_encoder = gpu_bert.PackedEncoder(files, 128, "cuda")
    assert fused_encoder.add_and_normalize is fused_layer_norm.add_and_normalize
    fused_encoder.batch_size = 1  # more groups than MAX_QUEUED_GROUPS
    monkeypatch.setattr(fused_layer_norm, "add_and_normalize", Mock(side_effect=RuntimeError))
    unfused_encoder = gpu_bert.PackedEncoder(files, 128, "cuda")
    assert np.allclose(
        fused_encoder.encode(TEXTS).vectors, unfused_encoder.encode(TEXTS).vectors, atol=1e-3
    )


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_fused_layer_norm_matches_torch_in_tritons_interpreter():
    code = """
        import torch
        from bookdim_pipeline.embedding.fused_layer_norm import add_and_normalize

        torch.manual_seed(0)
        states, residual = torch.randn(2, 7, 384).half() + 1
        weight, bias = torch.randn(2, 384).half()
        expected = torch.layer_norm(states + residual, [384], weight, bias, 1e-12)
        actual = add_and_normalize(states, residual, weight, bias, 1e-12)
        torch.testing.assert_close(actual, expected)
    """
    environment = os.environ | {"TRITON_INTERPRET": "1"}  # Triton reads it on import.
    assert subprocess.run([sys.executable, "-c", dedent(code)], env=environment).returncode == 0


def test_cuda_downloads_keep_their_order_and_wait_for_each_copy(tiny_model, monkeypatch):
    encoder = build_padded_cpu_encoder(find_model(tiny_model))
    encoder.device = torch.device("cuda")
    events = [Mock() for _ in range(7)]
    stream = Mock(record_event=Mock(side_effect=events))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    launched_counts = []
    for index, downloaded_tensor in enumerate(encoder._download_tensors(iter(torch.arange(7)))):
        assert downloaded_tensor == index
        events[index].synchronize.assert_called_once()
        launched_counts.append(stream.record_event.call_count)
    assert launched_counts == [4, 5, 6, 7, 7, 7, 7]


def test_windowed_encoder_embeds_text_after_the_limit(files, reference):
    vectors, truncated = WindowedEncoder(reference, files, 128).encode(TEXTS[:4])
    assert vectors[2] @ vectors[3] < 0.9
    assert not truncated.any()
    assert np.allclose(vectors[:2], reference.encode(TEXTS[:2]).vectors, atol=1e-5)


def test_out_of_memory_error_halves_the_batch_size(tiny_model):
    encoder = build_packed_cpu_encoder(find_model(tiny_model))
    expected = encoder.encode(TEXTS).vectors

    def fail_on_several_texts(q, k, v, offsets, max_length):
        if len(offsets) > 2:
            raise torch.OutOfMemoryError
        return apply_attention_per_text(q, k, v, offsets, max_length)

    encoder.attention = fail_on_several_texts
    assert np.allclose(encoder.encode(TEXTS).vectors, expected, atol=1e-5)
    assert encoder.batch_size == 1


def test_integer_backend_of_arm_processors_matches_fp32(tiny_model):
    files = find_model(tiny_model)
    fp32_output, quantized_output = (
        CpuEncoder(files, 128, name).encode(TEXTS) for name in ("fp32", "dynamic8")
    )
    assert np.abs(quantized_output.vectors - fp32_output.vectors).max() < 0.01
    assert not np.array_equal(quantized_output.vectors, fp32_output.vectors)


def test_padding_can_exceed_the_position_table(tiny_model):
    files = find_model(tiny_model)
    expected = ReferenceEncoder(files, 125, "cpu").encode(TEXTS).vectors
    padded_encoder = gpu_bert.PaddedEncoder(files, 125, "cpu", torch.float32)
    padded_encoder.positions = padded_encoder.positions[:125]
    for encoder in (padded_encoder, CpuEncoder(files, 125, "fp32")):
        assert np.allclose(encoder.encode(TEXTS).vectors, expected, atol=1e-5)


class InaccurateEncoder:
    """A stub, because the error of the real int8 backend depends on the processor."""

    def encode(self, texts):
        return Encoded(np.eye(len(texts), 64, dtype=np.float32), np.zeros(len(texts), bool))


@pytest.fixture
def mock_processor(monkeypatch):
    """A function that mocks a processor's kind, its backends' rates, and an inaccurate backend."""
    build_backend = backends.build_backend

    def install_mocks(kind, rates, inaccurate=None):
        def build_stub(files, token_limit, name, device):
            if name == inaccurate:
                return InaccurateEncoder()
            exact_name = name if name == backends.REFERENCE else "openvino-fp32"
            return build_backend(files, token_limit, exact_name, device)

        monkeypatch.setattr(backends, "get_processor_kind", lambda device: kind)
        monkeypatch.setattr(backends, "list_fast_backends", lambda files, device: list(rates))
        monkeypatch.setattr(backends, "build_backend", build_stub)
        monkeypatch.setattr(BackendSelector, "_measure_rates", lambda self, names: rates)

    return install_mocks


@pytest.mark.parametrize(
    ("kind", "int8_rate", "inaccurate", "expected"),
    [
        ("accurate int8", 300, None, "openvino-int8"),
        ("inaccurate int8", 300, "openvino-int8", "openvino-fp32"),
        ("slow int8", 80, None, "openvino-fp32"),
    ],
)
def test_fastest_accurate_backend_is_selected(
    tiny_model, mock_processor, kind, int8_rate, inaccurate, expected
):
    mock_processor(kind, {"openvino-int8": int8_rate, "openvino-fp32": 100}, inaccurate)
    settings = Settings(model=tiny_model, device="cpu")
    spec, summary = encoder_selection.select_encoder(settings, TEXTS[:3])
    assert (spec.backend, spec.processor) == (expected, kind)
    assert f"{inaccurate or expected}: mean cosine" in summary


@pytest.mark.parametrize("slowdown", [0.5, 2])
@pytest.mark.parametrize("from_call", range(1, 13))
def test_rate_ratio_is_robust_to_a_change_in_cpu_speed(monkeypatch, slowdown, from_call):
    seconds_per_call = {"fast": 1, "slow": 1.1}
    durations = []

    def build_stub(files, token_limit, name, device):
        seconds = seconds_per_call[name]  # KeyError is one of BACKEND_ERRORS.

        def encode(texts):
            durations.append(seconds * (slowdown if len(durations) >= from_call else 1))

        return SimpleNamespace(encode=encode)

    clock = SimpleNamespace(process_time=lambda: sum(durations))
    monkeypatch.setattr(backends, "build_backend", build_stub)
    monkeypatch.setattr(backend_benchmark, "time", clock)
    rates = BackendSelector(None, 128, "cpu")._measure_rates(["fast", "slow", "broken"])
    assert rates["fast"] / rates["slow"] == pytest.approx(1.1)
    assert rates["broken"] == 0


def test_backend_is_revalidated_on_another_kind_of_processor(tiny_model, mock_processor):
    rates = {"openvino-int8": 300, "openvino-fp32": 100}
    mock_processor("accurate int8", rates)
    spec, _ = encoder_selection.select_encoder(Settings(model=tiny_model, device="cpu"), TEXTS[:3])
    expected = encoder_selection.load_encoder(spec, "cpu").encode(TEXTS).vectors
    mock_processor("inaccurate int8", rates, inaccurate=spec.backend)
    assert np.allclose(encoder_selection.load_encoder(spec, "cpu").encode(TEXTS).vectors, expected)


@pytest.mark.parametrize(("lowercase", "library_calls"), [(True, 1), (False, 2)])
@pytest.mark.parametrize("device", ["cpu", "cpu:0"], ids=["openvino", "torch"])
def test_fp32_backend_replaces_library_only_after_their_outputs_matched(
    tiny_model, tmp_path, monkeypatch, device, lowercase, library_calls
):
    model = Path(shutil.copytree(tiny_model, tmp_path / "model"))
    # transformers reads do_lower_case from this file; the fast backends read tokenizer.json.
    path = model / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"do_lower_case": lowercase}))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    # Any device other than "cpu" uses the GPU code path.
    monkeypatch.setattr(backends, "get_processor_kind", lambda device: "stub")
    monkeypatch.setattr(backends, "list_fast_backends", lambda files, device: ["padded-fp32"])
    selector = BackendSelector(find_model(str(model)), 128, device)
    with patch.object(
        ReferenceEncoder, "encode", autospec=True, side_effect=ReferenceEncoder.encode
    ) as encode:
        selected_backends = [
            selector.select_backend([REVIEW.lower(), "dull."], 0.002)[0] for _ in range(2)
        ]
    assert selected_backends == ["padded-fp32", "padded-fp32"]
    assert encode.call_count == library_calls


def test_model_without_fast_backend_uses_reference(tiny_model, tmp_path):
    model = Path(shutil.copytree(tiny_model, tmp_path / "cls"))
    path = model / "1_Pooling" / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"pooling_mode": "cls"}))
    spec, _ = encoder_selection.select_encoder(Settings(model=str(model), device="cpu"), TEXTS)
    assert spec.backend == backends.REFERENCE


def test_encoders_import_neither_dagster_nor_duckdb():
    modules = "backend_benchmark, cpu, encoder_selection, gpu_bert, vector_cache, windows"
    code = (
        "import sys; sys.modules['dagster'] = sys.modules['duckdb'] = None\n"
        f"from bookdim_pipeline.embedding import {modules}"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
