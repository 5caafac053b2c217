"""Locates a model's files in a local directory or the hub cache, and downloads missing ones.

huggingface_hub is imported inside functions, because a run with nothing to rebuild never needs it.
"""

from functools import cache
from pathlib import Path, PurePosixPath

import xxhash

from bookdim_pipeline.core import progress
from bookdim_pipeline.core.cache_directories import (
    get_cache_directory,
    get_temp_directory,
    is_writable,
)
from bookdim_pipeline.core.config import DEFAULT_MODEL
from bookdim_pipeline.core.errors import BookdimError, ResumableError
from bookdim_pipeline.core.hashing import hash_file, hash_value
from bookdim_pipeline.embedding.model import ModelFiles
from bookdim_pipeline.storage.json_cache import read_json_cache, write_json_cache

PINNED_REVISIONS = {DEFAULT_MODEL: "a50ef00143b4d5391434df20ae11632588ac25be"}
_NON_TORCH_PATTERNS = ["onnx/*", "openvino/*", "*.h5", "*.ot", "*.msgpack", "*.onnx", "*.tflite"]
# The hub's HTTP client passes its timeout to epoll, which overflows at 2**31 milliseconds.
MAX_HUB_TIMEOUT_SECONDS = 86_400


def hash_model_directory(model: str) -> str | None:
    """Return a content hash of the directory `model`, or None if `model` is a hub name."""
    listing_hash = hash_model_listing(model)
    return listing_hash and _hash_visible_files(Path(model).expanduser(), listing_hash)


@cache
def _hash_visible_files(directory: Path, listing_hash: str) -> str:
    """Hash the files that are not hidden. The result is cached on disk for `listing_hash`."""
    cache_path = get_cache_directory() / "models" / f"{hash_value([directory, listing_hash])}.json"
    if cache_entry := read_json_cache(cache_path):
        return str(cache_entry["hash"])
    names = sorted(path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    visible_names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    content_hash = hash_value(
        [(name.as_posix(), hash_file(directory / name)) for name in visible_names]
    )
    write_json_cache(cache_path, {"hash": content_hash})
    return content_hash


def hash_model_listing(model: str) -> str | None:
    """Hash the file names, sizes and mtimes in the directory `model`. Return None for a hub name."""
    directory = Path(model).expanduser()
    if not directory.is_dir():
        return None
    listing = [
        (str(path.relative_to(directory)), path.stat().st_size, path.stat().st_mtime_ns)
        for path in sorted(filter(Path.is_file, directory.rglob("*")))
    ]
    return xxhash.xxh3_64_hexdigest(repr(listing).encode())


def get_repository_id(model: str) -> str:
    """Return the hub id of `model`. The default owner is sentence-transformers."""
    return model if "/" in model else f"sentence-transformers/{model}"


def find_model(model: str, revision: str | None = None) -> ModelFiles:
    """Locate `model`, a directory or a hub name, and download it only if it is not cached.

    `revision` is the commit of a hub model, and is ignored for a directory. It defaults to the
    entry in `PINNED_REVISIONS`, and otherwise to `main` as the hub cache last resolved it.
    """
    if content_hash := hash_model_directory(model):
        files = ModelFiles(model, Path(model).expanduser(), content_hash)
        if not files.config and not files.modules:
            raise BookdimError(
                f"model {model} has neither config.json nor modules.json. "
                "Pass the directory of a sentence-transformers model."
            )
        return files
    if Path(model).expanduser().is_absolute():
        raise BookdimError(
            f"model {model} is not a directory. If the model has moved, give its new path with "
            "`bookdim run --model PATH`."
        )
    name = get_repository_id(model)
    revision = revision or PINNED_REVISIONS.get(name, "main")
    try:
        directory = _find_cached_snapshot(name, revision) or _download_snapshot(name, revision)
    except Exception as error:
        raise ResumableError(
            f"model {model} is not a directory, and its revision {revision} could not be "
            f"downloaded: {str(error).strip().splitlines()[0]}"
        ) from None
    return ModelFiles(name, directory, directory.name)


def _find_cached_snapshot(name: str, revision: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for filename in ("config.json", "modules.json"):  # a static model may have only the second
        if isinstance(path := try_to_load_from_cache(name, filename, revision=revision), str):
            directory = Path(path).parent
            return directory if _is_complete(ModelFiles(name, directory, directory.name)) else None
    return None


def _is_complete(files: ModelFiles) -> bool:
    """Return whether a snapshot has every required file. transformers caches only a subset."""
    if manifest := read_json_cache(_get_manifest_path(files.directory)):
        return all((files.directory / name).exists() for name in manifest["files"])
    # Each requirement is met by a file that matches any of its patterns.
    weight_patterns = ("*.safetensors", "*.bin")
    input_requirements: list[tuple[str, ...]] = [
        weight_patterns,
        ("tokenizer.json", "vocab.*", "*.model"),
    ]
    if not files.is_static:
        input_requirements += [("sentence_*config.json",), ("tokenizer_config.json",)]
    requirements = [(files.input_module.directory, patterns) for patterns in input_requirements]
    for class_name, subdirectory in files.modules:
        if class_name not in ("Transformer", "StaticEmbedding", "Normalize"):
            requirements.append((files.directory / subdirectory, ("config.json",)))
        if class_name in ("Dense", "LayerNorm"):
            requirements.append((files.directory / subdirectory, weight_patterns))
    return bool(files.modules) and all(
        any(any(directory.glob(pattern)) for pattern in patterns)
        for directory, patterns in requirements
    )


def _get_manifest_path(snapshot: Path) -> Path:
    return get_cache_directory() / "models" / f"downloaded-{hash_value([snapshot])}.json"


def _download_snapshot(name: str, revision: str) -> Path:
    """Download the required files of a revision, record them in a manifest, and return its path."""
    from huggingface_hub import constants, list_repo_files, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)
    hub_cache = Path(constants.HF_HUB_CACHE)
    cache_directory = hub_cache if is_writable(hub_cache) else get_temp_directory()
    # Offline, list_repo_files raises, whereas snapshot_download returns an incomplete snapshot.
    required_files = _filter_required_files(list_repo_files(name, revision=revision))
    progress.report_progress(f"Downloading {name}", 0, 1)
    with disable_progress_bars():
        snapshot = Path(
            snapshot_download(
                name, revision=revision, cache_dir=cache_directory, allow_patterns=required_files
            )
        )
    progress.report_progress(f"Downloading {name}", 1, 1)
    write_json_cache(_get_manifest_path(snapshot), {"files": required_files})
    return snapshot


def _filter_required_files(names: list[str]) -> list[str]:
    """Drop other runtimes' files, and each .bin whose directory also has a .safetensors file."""
    paths = [
        path for path in map(PurePosixPath, names) if not any(map(path.match, _NON_TORCH_PATTERNS))
    ]
    safetensors_directories = {path.parent for path in paths if path.suffix == ".safetensors"}
    return [str(p) for p in paths if p.suffix != ".bin" or p.parent not in safetensors_directories]
