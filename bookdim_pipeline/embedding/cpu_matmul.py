"""OpenVINO subgraphs for a linear layer. Which one is fastest depends on the CPU."""

from typing import Any

import numpy as np
import openvino.opset13 as ops

from bookdim_pipeline.embedding.quantization import QuantizedLinear


class FloatMatMul:
    """A floating-point linear layer, and the base class of the integer ones."""

    def apply_linear(self, x: Any, linear: Any, part_count: int = 1) -> list[Any]:
        """Return `x @ weight.T + bias`, split by channel into `part_count` equal parts."""
        x = self._prepare_input(x, linear)
        part_size = len(linear.bias) // part_count
        return [
            ops.add(self._multiply_weights(x, linear, rows), linear.bias[rows][None, None])
            for rows in (
                slice(part * part_size, (part + 1) * part_size) for part in range(part_count)
            )
        ]

    def _prepare_input(self, x: Any, linear: Any) -> Any:
        return x

    def _multiply_weights(self, x: Any, linear: Any, rows: slice) -> Any:
        return ops.matmul(x, make_shared_constant(linear.weight[rows]), False, True)


class WeightOnlyIntMatMul(FloatMatMul):
    """Integer weights. The kernel quantizes the input dynamically, per token, as Arm's do."""

    def _prepare_input(self, x: Any, linear: QuantizedLinear) -> Any:
        return ops.multiply(x, 1 / linear.smoothing_factors[None, None])

    def _multiply_weights(self, x: Any, linear: QuantizedLinear, rows: slice) -> Any:
        weights = _dequantize_weights(linear.int8_weights[rows], linear.scales[rows])
        return ops.matmul(x, weights, False, True)


class IntMatMul(WeightOnlyIntMatMul):
    """Integer weights and a statically quantized input, in the pattern that OpenVINO fuses."""

    def _prepare_input(self, x: Any, linear: QuantizedLinear) -> Any:
        input_range = (linear.input_min, linear.input_max)
        return ops.fake_quantize(super()._prepare_input(x, linear), *input_range, *input_range, 256)


def make_shared_constant(weights: np.ndarray) -> Any:
    """Wrap `weights` without a copy. The caller must keep it alive while the graph is in use."""
    return ops.constant(weights, shared_memory=True)


def _dequantize_weights(int8_weights: np.ndarray, scales: np.ndarray) -> Any:
    return ops.multiply(ops.convert(ops.constant(int8_weights), np.float32), scales)
