"""Post-training quantization of a BERT layer, calibrated on a sample of its activations."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bookdim_pipeline.embedding.bert import Affine, Layer

Matrix = NDArray[np.float32]
HESSIAN_DAMPING = (
    0.05  # the sample has only slightly more tokens than the widest layer has channels
)
# The lower bound of a channel's peak, as a multiple of the median peak. A channel that is small
# in the sample may be large on other text.
PEAK_FLOOR = 1.5
CONTEXT_PEAK_FLOOR = 2.5  # the attention context varies more with a text's subject
EXTRA_NEURONS = 64  # one block of the matmul kernel
GPTQ_BLOCK_SIZE = 64


class Scheme(NamedTuple):
    """How a kernel needs its weights to be quantized."""

    weight_bits: int
    smoothing_alpha: float  # a kernel that scales each token's inputs needs less smoothing


INT8_SCHEME = Scheme(weight_bits=8, smoothing_alpha=0.85)


class QuantizedLinear(NamedTuple):
    """An approximation of `x @ weight.T` as `q @ (int8_weights * scales).T`.

    `q` is `x / smoothing_factors`, quantized to 256 levels from `input_min` to `input_max`.
    """

    smoothing_factors: Matrix
    input_min: np.float32
    input_max: np.float32
    input_mean: Matrix  # of `x / smoothing_factors`
    int8_weights: NDArray[np.int8]
    scales: Matrix
    bias: Matrix


class QuantizedLayer(NamedTuple):
    query_key_value: QuantizedLinear
    attention_out: QuantizedLinear
    expand: QuantizedLinear
    contract: QuantizedLinear


def quantize_layer(layer: Layer, inputs: list[Matrix], scheme: Scheme) -> QuantizedLayer:
    """Quantize a layer's weights. `inputs` has sample activations for each linear layer."""
    states, context, attended, hidden = inputs
    # Outlier channel splitting (Zhao et al., 2019): duplicate the neurons with the largest
    # magnitudes and divide their weights, so that they do not dominate the quantization scale.
    magnitudes = _compute_channel_peaks(hidden) * np.abs(layer.contract.weight).max(axis=0)
    copy_counts = np.ones(len(magnitudes), int)
    for _ in range(EXTRA_NEURONS):
        copy_counts[np.argmax(magnitudes / copy_counts)] += 1
    neurons = np.repeat(np.arange(len(magnitudes)), copy_counts)
    expand = Affine(layer.expand.weight[neurons], layer.expand.bias[neurons])
    split_weight = (layer.contract.weight / copy_counts).astype(np.float32)[:, neurons]
    return QuantizedLayer(
        _quantize_linear(layer.query_key_value, states, scheme),
        _quantize_linear(layer.attention_out, context, scheme, CONTEXT_PEAK_FLOOR),
        _quantize_linear(expand, attended, scheme),
        _quantize_linear(Affine(split_weight, layer.contract.bias), hidden[:, neurons], scheme),
    )


def _compute_channel_peaks(inputs: Matrix, floor: float = PEAK_FLOOR) -> Matrix:
    """Return each channel's largest absolute value, and at least `floor` times their median."""
    peaks = np.abs(inputs).max(axis=0)
    return np.asarray(np.maximum(peaks, floor * np.median(peaks)), np.float32)


def _quantize_linear(
    linear: Affine, inputs: Matrix, scheme: Scheme, peak_floor: float = PEAK_FLOOR
) -> QuantizedLinear:
    """Move activation outliers into the weights (SmoothQuant; Xiao et al., 2023), and quantize."""
    peaks = _compute_channel_peaks(inputs, peak_floor)
    weight_peaks = np.maximum(np.abs(linear.weight).max(axis=0), 1e-5)
    alpha = scheme.smoothing_alpha
    factors = (peaks**alpha / weight_peaks ** (1 - alpha)).astype(np.float32)
    inputs = inputs / factors
    weight = linear.weight * factors
    input_scale = ((peaks / factors).max() - inputs.min()) / 255
    input_min = np.float32(np.rint(inputs.min() / input_scale) * input_scale)
    input_max = np.float32(input_min + 255 * input_scale)
    max_integer = 2 ** (scheme.weight_bits - 1) - 1
    scales = np.maximum(np.abs(weight).max(axis=1, keepdims=True), 1e-8) / max_integer
    mean = inputs.mean(axis=0)
    int8_weights = _round_weights(weight / scales, inputs - mean, max_integer)
    bias = linear.bias + (weight - int8_weights * scales) @ mean  # preserves the mean output
    return QuantizedLinear(factors, input_min, input_max, mean, int8_weights, scales, bias)


def _round_weights(weight: Matrix, inputs: Matrix, max_integer: int) -> NDArray[np.int8]:
    """Round one input channel at a time, and compensate for its error in the later channels.

    This is GPTQ (Frantar et al., 2023), in the form without a matrix inverse (Chee et al., 2023).
    """
    hessian = (inputs.T @ inputs).astype(float) / len(inputs)
    hessian += np.diag(HESSIAN_DAMPING * np.diag(hessian) + 1e-6)
    upper_cholesky = np.linalg.cholesky(hessian[::-1, ::-1])[::-1, ::-1]
    feedback = np.ascontiguousarray((upper_cholesky / np.diag(upper_cholesky)).T, np.float32)
    channels = np.ascontiguousarray(weight.T)
    rounded_weights = np.empty_like(channels)
    errors = np.empty_like(channels)
    for start in range(0, len(channels), GPTQ_BLOCK_SIZE):
        block = slice(start, start + GPTQ_BLOCK_SIZE)
        targets = channels[block] + feedback[block, :start] @ errors[:start]
        for index, target in enumerate(targets, start):
            rounded_weights[index] = np.rint(
                target + feedback[index, start:index] @ errors[start:index]
            )
            rounded_weights[index] = rounded_weights[index].clip(-max_integer, max_integer)
            errors[index] = channels[index] - rounded_weights[index]
    return np.ascontiguousarray(rounded_weights.T, np.int8)
