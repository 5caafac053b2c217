"""Calibrates a model's quantized layers once, and keeps them in the user's cache directory."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import numpy as np
import openvino as ov
import xxhash
from filelock import FileLock
from safetensors.numpy import load_file, save_file
from threadpoolctl import threadpool_limits

from bookdim_pipeline.core.cache_directories import get_cache_directory
from bookdim_pipeline.core.hashing import hash_value
from bookdim_pipeline.embedding import cpu_graph
from bookdim_pipeline.embedding.bert import Bert, load_bert
from bookdim_pipeline.embedding.model import ModelFiles
from bookdim_pipeline.embedding.quantization import (
    QuantizedLayer,
    QuantizedLinear,
    Scheme,
    quantize_layer,
)
from bookdim_pipeline.embedding.tokenization import Packer, batch_by_length, load_calibration_texts

CALIBRATION_BATCH_TOKENS = 1024
# The files in this package whose contents are part of the model cache's key.
CACHE_KEY_SOURCES = "bert.py calibration.txt cpu*.py model.py quantiz*.py tokenization.py"


def get_model_cache_path(files: ModelFiles) -> Path:
    """Create and return the cache directory for this model, source code and library versions."""
    package_directory = Path(__file__).parent
    source_paths = sorted(
        path for name in CACHE_KEY_SOURCES.split() for path in package_directory.glob(name)
    )
    versions = f"{files.revision} {files.prompt} {ov.__version__} {version('tokenizers')}"
    key = xxhash.xxh3_64_hexdigest(b"".join(map(Path.read_bytes, source_paths)) + versions.encode())
    (get_cache_directory() / key).mkdir(exist_ok=True)
    return get_cache_directory() / key


def ensure_cached_model(files: ModelFiles, name: str, write_model: Callable[[Path], None]) -> Path:
    """Return the cache directory `name`. If it is missing, `write_model` fills a new one first."""
    directory = get_model_cache_path(files) / name
    # One BLAS thread, so that the quantized weights do not depend on the number of cores.
    with FileLock(directory.with_suffix(".lock")), threadpool_limits(1, "blas"):
        if not directory.exists():
            temp_directory = directory.with_suffix(".tmp")
            temp_directory.mkdir(exist_ok=True)
            write_model(temp_directory)
            temp_directory.replace(directory)
    return directory


def quantize_layers(bert: Bert, files: ModelFiles, scheme: Scheme) -> list[QuantizedLayer]:
    """Quantize each layer's weights, using its activations on the calibration texts."""
    probe = cpu_graph.compile_graph(cpu_graph.build_probe(bert), "f32")
    packed = Packer(files, min(128, len(bert.positions))).pack(load_calibration_texts())
    activations_by_batch = []
    for rows in batch_by_length(packed.lengths, CALIBRATION_BATCH_TOKENS):
        ids, mask = packed.pad_rows(rows)
        activations_by_batch.append([states[mask > 0] for states in probe((ids, mask)).to_tuple()])
    activations = map(np.concatenate, zip(*activations_by_batch, strict=True))
    return [
        quantize_layer(layer, [next(activations) for _ in QuantizedLayer._fields], scheme)
        for layer in bert.layers
    ]


def load_quantized_layers(files: ModelFiles, scheme: Scheme) -> list[QuantizedLayer]:
    """Return `quantize_layers` of the model with scaled queries, from the cache if it is there."""

    def write_layers(directory: Path) -> None:
        layers = quantize_layers(load_bert(files).scale_queries(), files, scheme)
        tensors = {
            f"{index}.{linear_name}.{field}": np.array(array, order="C")
            for index, layer in enumerate(layers)
            for linear_name, linear in layer._asdict().items()
            for field, array in linear._asdict().items()
        }
        save_file(tensors, directory / "layers.safetensors")

    directory = ensure_cached_model(files, f"layers-{hash_value(scheme)}", write_layers)
    tensors = load_file(directory / "layers.safetensors")

    def read_linear(prefix: str) -> QuantizedLinear:
        return QuantizedLinear._make(
            tensors[f"{prefix}.{field}"] for field in QuantizedLinear._fields
        )

    return [
        QuantizedLayer._make(read_linear(f"{index}.{name}") for name in QuantizedLayer._fields)
        for index in range(files.config["num_hidden_layers"])
    ]
