"""The files of a pretrained model, in a local folder or on the Hugging Face hub."""

import contextlib
import functools
import hashlib
import json
import logging
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rdbench_jax.errors import MissingData, UserError

TENSORS, CONFIG, TOKENIZER = "model.safetensors", "config.json", "tokenizer.json"
SHARDS, PREPROCESSOR = f"{TENSORS}.index.json", "preprocessor_config.json"
VOCABULARY, TOKENIZER_CONFIG = "vocab.txt", "tokenizer_config.json"
POOLING = "1_Pooling/config.json"  # of a sentence-transformers model

_PICKLES = (".bin", ".ckpt", ".pickle", ".pkl", ".pt", ".pth")
_READ = f"--include '*.safetensors' --include '*.json' --include {VOCABULARY}"
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.safetensors)", re.IGNORECASE)

_log = logging.getLogger(__name__)


class _NoSuchFile(UserError):
    """The checkpoint is there, and is known to lack the file."""


def locate(weights: str, name: str) -> Path:
    """The file `name` of `weights`: a folder, a safetensors file, or else an id on the hub."""
    path = Path(weights).expanduser()
    if path.is_dir():
        return _in_folder(path, name)
    if path.suffix.lower() in _PICKLES:
        raise _pickle(path)
    if path.is_file():
        return path if name == TENSORS else _in_folder(path.parent, name)
    if not _HUB_ID.fullmatch(weights):
        raise MissingData(
            f"backbone.weights={weights!r} doesn't exist. Name a local folder, a .safetensors "
            "file, or a model on the Hugging Face hub such as timm/resnet18.a1_in1k."
        )
    return _from_hub(weights, name)


def is_on_hub(weights: str) -> bool:
    """Whether `locate` takes `weights` for an id on the hub."""
    return bool(_HUB_ID.fullmatch(weights)) and not Path(weights).exists()


def locate_optional(weights: str, name: str) -> Path | None:
    """None if the checkpoint has no such file. A hub that can't be asked is still an error."""
    try:
        return locate(weights, name)
    except _NoSuchFile:
        return None


def locate_either(weights: str, name: str, other: str) -> Path:
    """The file `name`, or `other` in its place. If both fail, the error is about `name`."""
    try:
        return locate(weights, name)
    except UserError:
        with contextlib.suppress(UserError):
            return locate(weights, other)
        raise


def tensor_files(weights: str) -> list[Path]:
    """One safetensors file, or the shards that an index lists."""
    path = locate_either(weights, TENSORS, SHARDS)
    if path.name != SHARDS:
        return [path]
    if not (shards := read_json(path).get("weight_map")) or not isinstance(shards, dict):
        raise UserError(f"{path} lists no shards. Download it again.")
    return [locate(weights, name) for name in sorted(set(map(str, shards.values())))]


def tokenizer_files(weights: str) -> dict[str, Path]:
    """By name: tokenizer.json, or else a WordPiece vocabulary with any settings of its own."""
    path = locate_either(weights, TOKENIZER, VOCABULARY)
    settings = path.name == VOCABULARY and locate_optional(weights, TOKENIZER_CONFIG)
    return {path.name: path} | ({TOKENIZER_CONFIG: settings} if settings else {})


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise UserError(f"{path} isn't a JSON object ({error}). Download it again.") from error


def check_assumed(path: Path, config: Mapping[str, Any], assumed: Mapping[str, Any]) -> None:
    """Refuses a config, read from `path`, that sets a key of `assumed` to another value."""
    for key, value in assumed.items():
        if config.get(key, value) != value:
            raise UserError(
                f"{path} has {key}={config[key]!r}, and only {value!r} is implemented. "
                "Choose other weights."
            )


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def positive(path: Path, config: Mapping[str, Any], key: str) -> float:
    if not (is_number(config[key]) and config[key] > 0):
        raise UserError(f"{path} needs a positive number as {key}. Download it again.")
    return float(config[key])


@functools.lru_cache(maxsize=64)
def _digest(path: Path, changed_at: int) -> bytes:
    """`changed_at` only keeps the cache from answering for a file that has changed."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _digests(files: list[Path]) -> bytes:
    return b"".join(_digest(file.resolve(), file.stat().st_ctime_ns) for file in files)


def local_digest(weights: str, pooling: str = "") -> str:
    """Of the files that local weights are read from, wherever they lie; "" if there are none.

    A text model's `pooling`, if it is set, takes the place of the checkpoint's.
    """
    if not (weights and Path(weights).expanduser().exists()):
        return ""
    # Only a transformer takes anything from the files beside its tensors.
    beside = []
    if any("embeddings.patch_embedding" in name for name in tensor_shapes(weights)):
        beside = [CONFIG, PREPROCESSOR]
    else:
        with contextlib.suppress(_NoSuchFile):
            beside = [CONFIG, *tokenizer_files(weights), *([] if pooling else [POOLING])]
    found = filter(None, (locate_optional(weights, name) for name in beside))
    return hashlib.sha256(_digests([*tensor_files(weights), *found])).hexdigest()[:16]


def weights_digest(weights: str) -> str:
    """Of the tensors, on the hub or local."""
    return _digests(tensor_files(weights)).hex()


def _each_tensor(weights: str, read: Callable[[Any, str], Any]) -> dict[str, Any]:
    from safetensors import SafetensorError, safe_open

    found: dict[str, Any] = {}
    for path in tensor_files(weights):
        try:
            with safe_open(path, "numpy") as file:
                names = file.keys()
                found |= {name: read(file, name) for name in names}
        except (SafetensorError, OSError, TypeError, AttributeError) as error:
            raise UserError(
                f"{path} can't be read as safetensors ({error}). It may be truncated, a Git LFS "
                "pointer or another format. Download it again."
            ) from error
    return found


def tensor_shapes(weights: str) -> dict[str, list[int]]:
    return _each_tensor(weights, lambda file, name: file.get_slice(name).get_shape())


def read_tensors(weights: str) -> dict[str, np.ndarray]:
    return _each_tensor(weights, lambda file, name: file.get_tensor(name))


def _pickle(path: Path) -> UserError:
    return UserError(
        f"{path} is a pickle by its name. Loading one can run any code, so only safetensors are "
        f"read. If you trust it, convert it to {TENSORS} with safetensors.torch.save_file."
    )


def _in_folder(folder: Path, name: str) -> Path:
    if (folder / name).is_file():
        return folder / name
    if name != TENSORS:
        raise _NoSuchFile(
            f"{folder} has no {name}, which a transformer needs beside its weights. Copy it from "
            "the model's page, or write it with save_pretrained of the model and any tokeniser."
        )
    suffixes = {path.suffix.lower(): path for path in sorted(folder.iterdir())}
    pickles = [path for suffix, path in suffixes.items() if suffix in _PICKLES]
    if pickles and ".safetensors" not in suffixes:
        raise _pickle(pickles[0])
    raise UserError(
        f"{folder} has no {TENSORS}. If one file of another name holds all the weights, set "
        "backbone.weights to that file."
    )


def _is_known_absent(model_id: str, name: str) -> bool:
    """Whether the list of files that `hf download` leaves in the cache lacks this one."""
    import huggingface_hub

    # Older clients keep no such list.
    with contextlib.suppress(Exception):
        return all(file.path != name for file in huggingface_hub.get_cached_repo_tree(model_id))
    return False


def _is_404(error: BaseException | None) -> bool:
    """The client takes a mirror's plain 404 for a failed connection, and keeps it as the cause."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    return error is not None and (status == 404 or _is_404(error.__cause__))


def _from_hub(model_id: str, name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    absent = _NoSuchFile(
        f"{model_id} on the Hugging Face hub has no {name}. Check the id, or choose a model that "
        "has one; pickled weights (.bin, .pt) are never read."
    )
    try:
        # Without asking the hub, so that a resumed run can't meet a newer revision.
        if isinstance(cached := try_to_load_from_cache(model_id, name), str):
            return Path(cached)
        if cached is None and not _is_known_absent(model_id, name):
            if name.endswith(".safetensors"):
                _log.info(f"Fetching {name} of {model_id} from the Hugging Face hub.")
            return Path(hf_hub_download(model_id, name))
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise MissingData(
            f"backbone.weights={model_id!r} is neither a local path nor a model that you can "
            "read on the Hugging Face hub. Check its spelling, or sign in with `hf auth login`."
        ) from error
    # The hub's client also passes on the errors of its transports, which share no base class.
    except Exception as error:
        if _is_404(error):
            raise absent from error
        raise MissingData(
            f"{name} of {model_id} isn't cached and couldn't be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the id. If this machine has no network, run\n"
            f"  hf download {model_id} {_READ} --local-dir DIR\n"
            "on one that has, copy DIR here and pass --config.backbone.weights=DIR."
        ) from error
    raise absent
