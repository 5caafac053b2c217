"""Detects the precisions that this CPU can run."""

import platform
from functools import cache

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from bookdim_pipeline.embedding.cpu_matmul import IntMatMul
from bookdim_pipeline.embedding.quantization import QuantizedLinear


def is_arm() -> bool:
    return platform.machine().lower() in ("arm64", "aarch64")


@cache
def list_half_precision_types() -> list[str]:
    """Return the 16-bit float types for which the CPU has instructions."""
    capabilities = ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return [name for name in ("bf16", "fp16") if name.upper() in capabilities]


@cache
def has_int8_saturation() -> bool:
    """Return whether an int8 matmul saturates on the largest inputs and weights.

    Without VNNI, pairs of 8-bit products are summed in 16 bits, which large weights overflow.
    """
    ones = np.ones(64, np.float32)
    weights = np.full((64, 64), 127, np.int8)
    input_range = (np.float32(0), np.float32(255))
    linear = QuantizedLinear(ones, *input_range, ones, weights, ones[:, None], 0 * ones)
    x = ops.parameter([1, 64, 64], np.float32)
    graph = ov.Model(IntMatMul().apply_linear(x, linear), [x])
    model = ov.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    sums = model(np.full((1, 64, 64), 255, np.float32))[0]
    return not np.allclose(sums, 64 * 127 * 255, rtol=0.01)


def has_avx2() -> bool:
    """Return whether Numba compiles for this CPU, and with its AVX2 instructions."""
    from llvmlite.binding import get_host_cpu_features
    from numba import config

    targets_host = config.CPU_NAME is None and config.CPU_FEATURES is None and config.ENABLE_AVX
    return bool(targets_host and get_host_cpu_features().get("avx2"))


def list_supported_precisions() -> list[str]:
    """Return the precisions to benchmark: this CPU's integer scheme, if any, then its float types."""
    float_precisions = [*list_half_precision_types(), "fp32"]
    if is_arm():
        return ["dynamic8", *float_precisions]
    if not has_int8_saturation():
        return ["int8", *float_precisions]
    return ["int7", *float_precisions] if has_avx2() else float_precisions


def get_cpu_kind() -> str:
    """Return a description that is equal for CPUs whose vectors differ only by rounding error."""
    return f"{platform.machine().lower()} with {', '.join(list_supported_precisions())}"
