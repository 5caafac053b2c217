"""Builds BERT as an OpenVINO graph directly from its weights.

This takes seconds, whereas tracing and quantizing with OpenVINO's converter takes a minute.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops

from bookdim_pipeline.embedding.bert import Affine, Bert, Layer
from bookdim_pipeline.embedding.cpu_matmul import FloatMatMul, make_shared_constant
from bookdim_pipeline.embedding.quantization import QuantizedLayer
from bookdim_pipeline.embedding.tokenization import LENGTH_STEP

PER_TOKEN_GROUP_SIZE = 2**64 - 1  # OpenVINO uses Arm's integer kernels only at this group size
_SWAP_TOKENS_AND_HEADS = np.array([0, 2, 1, 3])


def build_graph(
    bert: Bert, matmul: FloatMatMul, quantized_layers: Sequence[QuantizedLayer] = ()
) -> ov.Model:
    """Build a graph that maps (ids, mask) to the sum of each text's final token states.

    `bert` must have scaled queries. `quantized_layers`, if given, replace its linear layers.
    """
    ids = ops.parameter([-1, -1], np.int32)
    mask = ops.parameter([-1, -1], np.float32)

    def apply_layer_norm(x: Any, norm: Affine) -> Any:
        normalized = ops.mvn(x, np.array([2]), True, bert.epsilon, "inside_sqrt")
        return ops.add(ops.multiply(normalized, norm.weight[None, None]), norm.bias[None, None])

    def split_heads(x: Any) -> Any:
        reshaped_states = ops.reshape(
            x, np.array([0, 0, bert.heads, bert.width // bert.heads]), True
        )
        return ops.transpose(reshaped_states, _SWAP_TOKENS_AND_HEADS)

    length = ops.gather(ops.shape_of(ids), np.array([1]), 0)
    # A padded batch may be longer than the position embeddings.
    position_embeddings = np.pad(bert.positions, [(0, LENGTH_STEP), (0, 0)])
    positions = ops.slice(
        position_embeddings[None], np.array([0]), length, np.array([1]), np.array([1])
    )
    embeddings = ops.add(ops.gather(make_shared_constant(bert.words), ids, 0), positions)
    x = apply_layer_norm(embeddings, bert.embedding_norm)
    mask_bias = ops.multiply(ops.subtract(mask, np.float32(1)), np.float32(1e4))
    mask_bias = ops.unsqueeze(mask_bias, np.array([1, 2]))
    linears_by_layer: Sequence[Layer | QuantizedLayer] = quantized_layers or bert.layers
    for layer, linears in zip(bert.layers, linears_by_layer, strict=True):
        projections = matmul.apply_linear(x, linears.query_key_value, 3)
        q, k, v = map(split_heads, projections)
        attention = ops.softmax(ops.add(ops.matmul(q, k, False, True), mask_bias), 3)
        context = ops.transpose(ops.matmul(attention, v, False, False), _SWAP_TOKENS_AND_HEADS)
        context = ops.reshape(context, np.array([0, 0, bert.width]), True)
        (attended,) = matmul.apply_linear(context, linears.attention_out)
        x = apply_layer_norm(ops.add(attended, x), layer.attention_norm)
        (hidden,) = matmul.apply_linear(x, linears.expand)
        (output,) = matmul.apply_linear(ops.gelu(hidden, "erf"), linears.contract)
        x = apply_layer_norm(ops.add(output, x), layer.output_norm)
    pooled = ops.matmul(ops.unsqueeze(mask, np.array([1])), x, False, False)
    return ov.Model([pooled], [ids, mask])


def build_probe(bert: Bert) -> ov.Model:
    """Build a graph that maps (ids, mask) to the input of every linear layer, in order."""
    linear_inputs = []

    class RecordingMatMul(FloatMatMul):
        def _prepare_input(self, x: Any, linear: Affine) -> Any:
            linear_inputs.append(x)
            return x

    parameters = build_graph(bert, RecordingMatMul()).get_parameters()
    return ov.Model(linear_inputs, parameters)


def compile_graph(graph: ov.Model | Path, float_type: str) -> ov.CompiledModel:
    core = ov.Core()
    options = {
        "NUM_STREAMS": str(core.get_property("CPU", "RANGE_FOR_STREAMS")[1]),
        "INFERENCE_PRECISION_HINT": float_type,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": str(PER_TOKEN_GROUP_SIZE),
    }
    return core.compile_model(graph, "CPU", options)
