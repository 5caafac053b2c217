from dataclasses import replace

import numpy as np
import pytest

from bookdim_pipeline.core.config import DEFAULT_MODEL
from bookdim_pipeline.core.simd import LANE_COUNT
from bookdim_pipeline.embedding import backends, cpu_capabilities, encoder_selection
from bookdim_pipeline.embedding.avx2_encoder import Avx2Encoder
from bookdim_pipeline.embedding.avx2_linear import apply_linear, pack_linear
from bookdim_pipeline.embedding.model_files import find_model
from bookdim_pipeline.embedding.numpy_bert import NumpyEncoder
from bookdim_pipeline.embedding.quantization import QuantizedLinear
from bookdim_pipeline.settings.model import Settings
from bookdim_pipeline_tests.helpers import REVIEW

TEXTS = [
    REVIEW,
    "",
    "Dull.",
    "The sea was calm and the crew was bored. " * 14,
    *(f"{'A slow, sad saga. ' * count}The end." for count in range(12)),
]
needs_avx2 = pytest.mark.skipif(not cpu_capabilities.has_avx2(), reason="needs AVX2")


def apply_to_tile(weights, inputs):
    ones = np.ones(weights.shape[1], np.float32)
    scales = np.ones((len(weights), 1), np.float32)
    linear = pack_linear(QuantizedLinear(ones, 0, 0, 0 * ones, weights, scales, 0 * scales[:, 0]))
    tile = np.zeros((len(linear.input_factors), LANE_COUNT), np.float32)
    tile[: len(inputs)] = inputs
    outputs = np.empty((len(linear.bias), LANE_COUNT), np.float32)
    apply_linear(tile, linear, outputs, np.empty(tile.shape, np.int32))
    return outputs[: len(weights)]


@needs_avx2
@pytest.mark.parametrize("shape", [(1, 1), (7, 70), (48, 384)])
def test_linear_layer_matches_float_product(shape):
    rng = np.random.default_rng(0)
    weights = rng.integers(-63, 64, shape, np.int8)
    inputs = rng.normal(size=(shape[1], LANE_COUNT)) * 10.0 ** np.arange(-8, 8)
    errors = apply_to_tile(weights, inputs) - weights @ inputs
    assert np.all(np.abs(errors) < 3 * np.linalg.norm(inputs, axis=0))  # 3 of the weights' 63


@needs_avx2
def test_sums_do_not_overflow_when_inputs_are_parallel_to_extreme_weights():
    weights = np.random.default_rng(0).choice(np.array([-63, 63], np.int8), (LANE_COUNT, 256))
    weights[:2] = [[63], [-63]]
    outputs = apply_to_tile(weights, weights.T)
    assert np.allclose(np.diag(outputs), 256 * 63**2, rtol=0.05)


@needs_avx2
@pytest.mark.parametrize("is_default_model", [True, False])
def test_vectors_match_fp32_and_do_not_depend_on_the_batch(tiny_model, is_default_model):
    files = find_model(DEFAULT_MODEL if is_default_model else tiny_model)
    encoder = Avx2Encoder(files, 125)
    vectors, truncated = encoder.encode(TEXTS)
    expected = NumpyEncoder(files, 125).encode(TEXTS)
    assert np.sum(vectors * expected.vectors, axis=1).min() > 0.99
    assert np.array_equal(truncated, expected.truncated) and truncated.any()
    assert np.array_equal(vectors, [encoder.encode([text]).vectors[0] for text in TEXTS])


def test_saturating_processor_without_avx2_has_no_integer_backend(monkeypatch):
    monkeypatch.setattr(cpu_capabilities, "is_arm", lambda: False)
    monkeypatch.setattr(cpu_capabilities, "has_int8_saturation", lambda: True)
    monkeypatch.setattr(cpu_capabilities, "has_avx2", lambda: False)
    assert not any("int" in name for name in cpu_capabilities.list_supported_precisions())


def test_stored_backend_that_no_longer_exists_is_replaced(tiny_model):
    spec, _ = encoder_selection.select_encoder(Settings(model=tiny_model, precision="exact"), TEXTS)
    spec = replace(spec, backend="openvino-int7", processor=backends.get_processor_kind("cpu"))
    vectors = encoder_selection.load_encoder(spec, "cpu").encode(TEXTS).vectors
    expected = NumpyEncoder(find_model(tiny_model), spec.token_limit).encode(TEXTS).vectors
    assert np.sum(vectors * expected, axis=1).min() > 0.99
