"""The properties of a sentence-transformers model, read from its files without importing torch."""

import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

# In these architectures, position ids start at pad_token_id + 1.
_OFFSET_POSITION_MODEL_TYPES = {
    "camembert",
    "data2vec-text",
    "longformer",
    "mpnet",
    "roberta",
    "roberta-prelayernorm",
    "xlm-roberta",
    "xlm-roberta-xl",
    "xmod",
}
_E5_NAME = re.compile(r"\be5-(small|base|large)(-v2|-unsupervised)?$")


@dataclass(frozen=True)
class ModelFiles:
    """A model on disk. `revision` is its hub commit, or the content hash of a local directory."""

    name: str
    directory: Path
    revision: str

    def read_json(self, name: str) -> Any:
        """Parse the model's file `name`. Return an empty dictionary if it is missing."""
        path = self.directory / name
        return json.loads(path.read_text("utf-8")) if path.exists() else {}

    @cached_property
    def config(self) -> dict[str, Any]:
        return dict(self.read_json("config.json"))

    @property
    def modules(self) -> list[tuple[str, str]]:
        """The class name and the subdirectory of each module, in order of execution."""
        modules = self.read_json("modules.json")
        return [(module["type"].rsplit(".", 1)[-1], module["path"]) for module in modules]

    @property
    def input_module(self) -> Self:
        """The files of the first module, which include the tokenizer."""
        subdirectory = self.modules[0][1] if self.modules else ""
        return replace(self, directory=self.directory / subdirectory)

    @property
    def is_static(self) -> bool:
        """Whether the model averages fixed token embeddings instead of running a transformer."""
        return any(class_name == "StaticEmbedding" for class_name, _ in self.modules)

    @property
    def max_tokens(self) -> int | None:
        """The longest supported input, or None if the model has no position embeddings."""
        position_count = self.config.get("max_position_embeddings")
        if position_count and self.config.get("model_type") in _OFFSET_POSITION_MODEL_TYPES:
            return int(position_count - self.config.get("pad_token_id", 1) - 1)
        return position_count

    @property
    def default_token_limit(self) -> int:
        configured_limit = self.read_json("sentence_bert_config.json").get("max_seq_length")
        limit = configured_limit or self.read_json("tokenizer_config.json").get(
            "model_max_length", 512
        )
        return int(min(limit, self.max_tokens or configured_limit or 512))

    @cached_property
    def prompt(self) -> str:
        """The prefix that the model expects before each text."""
        config = self.read_json("config_sentence_transformers.json")
        if name := config.get("default_prompt_name"):
            return str(config["prompts"][name])
        # The E5 models specify their prefix only in the model card.
        model_card_path = self.directory / "README.md"
        needs_prefix = (
            model_card_path.exists() and b'Use "query: " prefix' in model_card_path.read_bytes()
        )
        return "query: " if needs_prefix or _E5_NAME.search(self.name) else ""

    @property
    def languages(self) -> list[str]:
        """The model card's language codes. Without any, ["all"] if multilingual, else ["en"]."""
        from huggingface_hub.repocard import metadata_load  # deferred for start-up time

        model_card_path = self.directory / "README.md"
        metadata = (model_card_path.exists() and metadata_load(model_card_path)) or {}
        tags = []
        for value in (metadata.get("language"), metadata.get("language_bcp47")):
            tags += value if isinstance(value, list) else [] if value is None else [value]
        # YAML parses Norwegian's code, "no", as False.
        codes = list(dict.fromkeys(str(tag or "no").lower().split("-")[0] for tag in tags))
        if "multilingual" in (*codes, *self.name.lower().split("-")):
            return [code for code in codes if code != "multilingual"] or ["all"]
        return codes or ["en"]

    @property
    def is_mean_pooled_bert(self) -> bool:
        """Whether the fast backends compute the same function as this model."""
        module_class_names = [class_name for class_name, _ in self.modules]
        pooling_config = self.read_json("1_Pooling/config.json")
        pooling_modes = [
            value if key == "pooling_mode" else key
            for key, value in pooling_config.items()
            if key.startswith("pooling_mode") and value
        ]
        truncate_dim = self.read_json("config_sentence_transformers.json").get("truncate_dim")
        return (
            self.config.get("model_type") == "bert"
            and self.config.get("hidden_act") == "gelu"
            and self.config.get("position_embedding_type", "absolute") == "absolute"
            and module_class_names
            in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
            and pooling_modes in (["pooling_mode_mean_tokens"], ["mean"])
            and (truncate_dim is None or truncate_dim >= self.config["hidden_size"])
            and not self.read_json("sentence_bert_config.json").get("do_lower_case")
            and (pooling_config.get("include_prompt", True) or not self.prompt)
            and all((self.directory / f).exists() for f in ("model.safetensors", "tokenizer.json"))
        )
