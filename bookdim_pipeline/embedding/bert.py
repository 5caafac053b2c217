"""Loads a BERT checkpoint into the layout that the CPU and GPU backends share."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from bookdim_pipeline.embedding.model import ModelFiles


class Affine(NamedTuple):
    weight: NDArray[np.float32]
    bias: NDArray[np.float32]


class Layer(NamedTuple):
    query_key_value: Affine
    attention_out: Affine
    attention_norm: Affine
    expand: Affine
    contract: Affine
    output_norm: Affine


@dataclass(frozen=True)
class Bert:
    words: NDArray[np.float32]
    positions: NDArray[np.float32]  # includes the embedding of token type 0
    embedding_norm: Affine
    layers: list[Layer]
    heads: int
    epsilon: float

    @property
    def width(self) -> int:
        return int(self.words.shape[1])

    def scale_queries(self) -> "Bert":
        """Return a copy with attention's 1 / sqrt(head width) folded into the query weights."""
        scales = np.ones(3 * self.width, np.float32)
        scales[: self.width] = (self.width // self.heads) ** -0.5

        def scale_layer(layer: Layer) -> Layer:
            weight, bias = layer.query_key_value
            return layer._replace(query_key_value=Affine(weight * scales[:, None], bias * scales))

        return replace(self, layers=list(map(scale_layer, self.layers)))


def load_bert(files: ModelFiles) -> Bert:
    tensors = {
        name.removeprefix("bert."): value.astype(np.float32, copy=False)
        for name, value in load_file(files.directory / "model.safetensors").items()
    }

    def read_affine(*names: str) -> Affine:
        weights = [tensors[f"{name}.weight"] for name in names]
        biases = [tensors[f"{name}.bias"] for name in names]
        return Affine(np.concatenate(weights), np.concatenate(biases))

    def read_layer(prefix: str) -> Layer:
        return Layer(
            read_affine(*(f"{prefix}.attention.self.{part}" for part in ("query", "key", "value"))),
            read_affine(f"{prefix}.attention.output.dense"),
            read_affine(f"{prefix}.attention.output.LayerNorm"),
            read_affine(f"{prefix}.intermediate.dense"),
            read_affine(f"{prefix}.output.dense"),
            read_affine(f"{prefix}.output.LayerNorm"),
        )

    return Bert(
        tensors["embeddings.word_embeddings.weight"],
        tensors["embeddings.position_embeddings.weight"]
        + tensors["embeddings.token_type_embeddings.weight"][0],
        read_affine("embeddings.LayerNorm"),
        [
            read_layer(f"encoder.layer.{index}")
            for index in range(files.config["num_hidden_layers"])
        ],
        files.config["num_attention_heads"],
        files.config.get("layer_norm_eps", 1e-12),
    )
