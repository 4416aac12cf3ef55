"""How a checkpoint of transformers or timm wants its photographs: their framing and their scale."""

import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rdbench_jax.errors import UserError
from rdbench_jax.models.checkpoint import (
    CONFIG,
    PREPROCESSOR,
    is_number,
    locate_optional,
    positive,
    read_json,
)
from rdbench_jax.models.classifier import Colour

FILTERS = {2: "bilinear", 3: "bicubic"}  # by Pillow's numbers

_SQUASHED_FROM = 384  # ConvNeXt's processor, which ResNets use, crops only smaller sizes.

_log = logging.getLogger(__name__)


def _read_processor(weights: str) -> tuple[Path, dict[str, Any]] | None:
    """The image processor's settings. timm's are given transformers' names."""
    if path := locate_optional(weights, PREPROCESSOR):
        return path, read_json(path)
    path = locate_optional(weights, CONFIG)
    if not (path and (own := read_json(path).get("pretrained_cfg"))):
        return None
    side = own.get("input_size", [224])[-1]
    outer = int(side / own.get("crop_pct", 0.875))
    is_squashed = own.get("crop_mode") == "squash"
    return path, {f"image_{key}": own[key] for key in ("mean", "std") if key in own} | {
        "size": {"height": outer, "width": outer} if is_squashed else {"shortest_edge": outer},
        "crop_size": side,
        "resample": 2 if own.get("interpolation") == "bilinear" else 3,
    }


def read_pixel_statistics(weights: str, usual: tuple[Colour, Colour]) -> tuple[Colour, Colour]:
    """The mean and standard deviation of RGB, from 0 to 1, that the checkpoint expects."""
    mean, std = usual
    if not (found := _read_processor(weights)):
        _note_once(
            f"Note: {weights} has no {PREPROCESSOR}, so images get the usual normalisation of its "
            f"kind: mean {mean} and standard deviation {std}."
        )
        return usual
    path, config = found[0], {"image_mean": mean, "image_std": std, "rescale_factor": 1 / 255}
    config |= found[1]
    if not config.get("do_normalize", True):
        config |= {"image_mean": 0, "image_std": 1}
    # The file's statistics are of bytes times this factor.
    factor = positive(path, config, "rescale_factor") if config.get("do_rescale", True) else 1
    mean, std = (_colour(path, config, key, 255 * factor) for key in ("image_mean", "image_std"))
    if min(std) <= 0:
        raise UserError(f"{path} needs a positive image_std. Download it again.")
    return mean, std


def read_framing(weights: str) -> dict[str, Any]:
    """The `size`, `crop`, `squash` and `resample` with which a classifier was trained."""
    if not (found := _read_processor(weights)):
        raise UserError(
            f"{weights} doesn't say how its photographs are prepared. Put its {PREPROCESSOR} "
            "beside it, as the image processor's save_pretrained does."
        )
    path, config = found
    kind = config.get("image_processor_type") or config.get("feature_extractor_type") or ""
    outer = inner = _side(path, config.get("size", 224))
    squash = "shortest_edge" not in str(config.get("size"))
    if kind.startswith("ConvNext"):
        squash = inner >= _SQUASHED_FROM
        outer = inner if squash else int(inner / (config.get("crop_pct") or 0.875))
    elif config.get("crop_size") and config.get("do_center_crop") is not False:
        inner = _side(path, config["crop_size"])
    elif not squash:
        inner = 0  # It keeps the whole picture, in its own shape.
    resample = FILTERS.get(config.get("resample", 2))
    if not (resample and 0 < inner <= outer) or config.get("do_resize") is False:
        raise UserError(
            f"{path} asks for something other than a bilinear or bicubic resize to a central "
            "square. Give this model's predictions in a column, or its features in a file."
        )
    return {"size": inner, "crop": inner / outer, "squash": squash, "resample": resample}


def _side(path: Path, size: Any) -> int:
    sides = {*filter(None, size.values())} if isinstance(size, dict) else {size}
    if len(sides) != 1 or type(side := sides.pop()) is not int:
        raise UserError(f"{path} has the size {size}, and only squares are implemented.")
    return side


@functools.cache
def _note_once(note: str) -> None:
    _log.warning(note)


def _colour(path: Path, config: Mapping[str, Any], key: str, white: float) -> Colour:
    values = config[key] if isinstance(config[key], list | tuple) else [config[key]] * 3
    if len(values) != 3 or not all(map(is_number, values)):
        raise UserError(f"{path} needs three numbers as {key}. Download it again.")
    red, green, blue = (value / white for value in values)
    return red, green, blue
