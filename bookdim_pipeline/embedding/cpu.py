"""The OpenVINO encoder for CPUs: one inference stream per core, on batches of equal length."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from bookdim_pipeline.core.linalg import normalize_rows
from bookdim_pipeline.embedding import cpu_graph, cpu_matmul
from bookdim_pipeline.embedding.bert import load_bert
from bookdim_pipeline.embedding.cpu_capabilities import list_half_precision_types
from bookdim_pipeline.embedding.model import ModelFiles
from bookdim_pipeline.embedding.protocol import Encoded
from bookdim_pipeline.embedding.quantization import INT8_SCHEME
from bookdim_pipeline.embedding.quantized_models import ensure_cached_model, quantize_layers
from bookdim_pipeline.embedding.tokenization import Packer, batch_by_length

BATCH_TOKENS = 1024
OPENVINO_FLOAT_TYPES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}
INTEGER_MATMULS = {"int8": cpu_matmul.IntMatMul(), "dynamic8": cpu_matmul.WeightOnlyIntMatMul()}


class CpuEncoder:
    """`arithmetic` is a key of `OPENVINO_FLOAT_TYPES` or of `INTEGER_MATMULS`."""

    def __init__(self, files: ModelFiles, token_limit: int, arithmetic: str) -> None:
        self.packer = Packer(files, token_limit)
        if arithmetic in OPENVINO_FLOAT_TYPES:
            self.bert = load_bert(files).scale_queries()  # the graph shares its memory
            graph = cpu_graph.build_graph(self.bert, cpu_matmul.FloatMatMul())
            model = cpu_graph.compile_graph(graph, OPENVINO_FLOAT_TYPES[arithmetic])
        else:
            use_bf16 = arithmetic == "int8" and "bf16" in list_half_precision_types()
            model = cpu_graph.compile_graph(
                _convert_model(files, arithmetic), "bf16" if use_bf16 else "f32"
            )
        self.requests = ov.AsyncInferQueue(model)
        self.dimension = files.config["hidden_size"]

    def encode(self, texts: Sequence[str]) -> Encoded:
        packed = self.packer.pack(texts)
        vectors = np.empty((len(texts), self.dimension), np.float32)

        def store_output(request: ov.InferRequest, rows: NDArray[np.intp]) -> None:
            vectors[rows] = request.get_output_tensor().data[:, 0]

        self.requests.set_callback(store_output)
        for rows in batch_by_length(packed.lengths, BATCH_TOKENS):
            self.requests.start_async(packed.pad_rows(rows), rows)
        self.requests.wait_all()
        return Encoded(normalize_rows(vectors), packed.truncated)


def _convert_model(files: ModelFiles, arithmetic: str) -> Path:
    """Return the path of the quantized OpenVINO model, and write it first if it is not cached."""

    def write_graph(directory: Path) -> None:
        bert = load_bert(files).scale_queries()
        layers = quantize_layers(bert, files, INT8_SCHEME)
        graph = cpu_graph.build_graph(bert, INTEGER_MATMULS[arithmetic], layers)
        ov.save_model(graph, directory / "model.xml", compress_to_fp16=False)

    return ensure_cached_model(files, arithmetic, write_graph) / "model.xml"
