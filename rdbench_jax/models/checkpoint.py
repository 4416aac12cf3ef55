"""The files of a pretrained model, in a local folder or on the Hugging Face hub."""

import functools
import hashlib
import json
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rdbench_jax.errors import MissingData, UserError

TENSORS, CONFIG, TOKENIZER = "model.safetensors", "config.json", "tokenizer.json"
PREPROCESSOR = "preprocessor_config.json"

_PICKLES = (".bin", ".ckpt", ".pickle", ".pkl", ".pt", ".pth")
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


def locate_optional(weights: str, name: str) -> Path | None:
    """None if the checkpoint has no such file. A hub that can't be asked is still an error."""
    try:
        return locate(weights, name)
    except _NoSuchFile:
        return None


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


@functools.lru_cache(maxsize=8)
def _digest(path: Path, changed_at: int) -> bytes:
    """`changed_at` only keeps the cache from answering for a file that has changed."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def local_digest(weights: str) -> str:
    """Of the files that local weights are read from, wherever they lie; "" if there are none."""
    path = Path(weights).expanduser()
    if not (weights and path.exists()):
        return ""
    tensors = locate(weights, TENSORS)
    files = [tensors]
    # Only a transformer takes anything from the files beside its tensors.
    if _embeds_patches(tensors):
        files += filter(Path.is_file, map(tensors.with_name, (CONFIG, PREPROCESSOR)))
    elif tensors.with_name(TOKENIZER).is_file():
        files += filter(Path.is_file, map(tensors.with_name, (CONFIG, TOKENIZER)))
    digests = (_digest(file.resolve(), file.stat().st_ctime_ns) for file in files)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def weights_digest(weights: str) -> str:
    """Of the tensors, on the hub or local."""
    path = locate(weights, TENSORS).resolve()
    return _digest(path, path.stat().st_ctime_ns).hex()


def _embeds_patches(tensors: Path) -> bool:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(tensors, "numpy") as file:
            names = file.keys()
    except (SafetensorError, OSError):
        return False  # `read_tensors` says what is wrong with it
    return any("embeddings.patch_embedding" in name for name in names)


def read_tensors(weights: str) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = locate(weights, TENSORS)
    try:
        return load_file(path)
    except (SafetensorError, OSError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} can't be read as safetensors ({error}). It may be truncated, a Git LFS "
            "pointer or another format. Download it again."
        ) from error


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


def _from_hub(model_id: str, name: str) -> Path:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        # Without asking the hub, so that a resumed run can't meet a newer revision.
        if isinstance(cached := try_to_load_from_cache(model_id, name), str):
            return Path(cached)
        _log.info(f"Fetching {name} of {model_id} from the Hugging Face hub.")
        return Path(hf_hub_download(model_id, name))
    except errors.RemoteEntryNotFoundError as error:
        raise _NoSuchFile(
            f"{model_id} on the Hugging Face hub has no {name}. Choose a model that has one; "
            "pickled weights (.bin, .pt) are never read."
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise MissingData(
            f"backbone.weights={model_id!r} is neither a local path nor a model that you can "
            "read on the Hugging Face hub. Check its spelling, or sign in with `hf auth login`."
        ) from error
    # The hub's client also passes on the errors of its transports, which share no base class.
    except Exception as error:
        raise MissingData(
            f"{name} of {model_id} isn't cached and couldn't be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the id. If this machine has no network, run\n"
            f"  hf download {model_id} --include {TENSORS} --include '*.json' --local-dir DIR\n"
            "on one that has, copy DIR here and pass --config.backbone.weights=DIR."
        ) from error
