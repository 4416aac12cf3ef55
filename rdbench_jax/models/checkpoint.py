"""The files of a pretrained model, in a local folder or on the Hugging Face hub."""

import functools
import hashlib
import logging
import re
from pathlib import Path

import numpy as np

from rdbench_jax.errors import MissingData, UserError

TENSORS, CONFIG, TOKENIZER = "model.safetensors", "config.json", "tokenizer.json"

_PICKLES = (".bin", ".ckpt", ".pickle", ".pkl", ".pt", ".pth")
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.safetensors)", re.IGNORECASE)

_log = logging.getLogger(__name__)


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
    # Only a text model reads the files beside its tensors.
    if tensors.with_name(TOKENIZER).is_file():
        files += filter(Path.is_file, map(tensors.with_name, (CONFIG, TOKENIZER)))
    digests = (_digest(file.resolve(), file.stat().st_ctime_ns) for file in files)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


def weights_digest(weights: str) -> str:
    """Of the tensors, on the hub or local."""
    path = locate(weights, TENSORS).resolve()
    return _digest(path, path.stat().st_ctime_ns).hex()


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
        raise UserError(
            f"{folder} has no {name}, which a text model needs beside its weights. Copy it from "
            "the model's page, or write it with save_pretrained of the model and its tokeniser."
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
        raise UserError(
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
