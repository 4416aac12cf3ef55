"""Brings new images to the form in which a data set stores its own."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from rdbench_jax.data.dataset import Rows
from rdbench_jax.data.images.decoding import ImageFiles, Normalization
from rdbench_jax.data.images.depth import find_white
from rdbench_jax.data.images.pixels import Framing, central_square, level_range
from rdbench_jax.errors import UserError


def _is_path(image: Any) -> bool:
    return isinstance(image, str | os.PathLike)


def _from_pixels(image: Any) -> Image.Image:
    pixels = np.asarray(image)
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    is_image = pixels.ndim >= 2 and pixels.shape[2:] in ((), (3,), (4,)) and pixels.size
    if not is_image or pixels.dtype.kind not in "uif":
        raise UserError(
            "This model reads images: paths, PIL images, or arrays [height, width, channels] with "
            f"the channels last. One input is {pixels.dtype} of the shape {list(pixels.shape)}."
        )
    white = 1 if pixels.dtype.kind == "f" else 255
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise UserError(
            "Pixels must be integers from 0 to 255 or floats from 0 to 1, but an image of "
            f"{pixels.dtype} runs from {pixels.min():g} to {pixels.max():g}. Don't normalise them."
        )
    return Image.fromarray(np.rint(pixels * (255 / white)).astype(np.uint8))


@dataclasses.dataclass(frozen=True)
class PhotoEncoder:
    """`Dataset.encode` for images. Each may be a path, a PIL image or an array of pixels."""

    framing: Framing  # Its `white` is that of the training images, if they had over 8 bits.
    prepare: Normalization

    @classmethod
    def of(cls, config: ConfigDict, size: int, crop: float = 1.0, white: int = 0) -> "PhotoEncoder":
        """The fields of `config.data`, where the data set has them, decide the framing."""
        own = {name: config.data[name] for name in Framing._fields if name in config.data}
        return cls(
            Framing(size, crop)._replace(**own)._replace(white=white), Normalization.of(config)
        )

    def for_images(self, images: Iterable[Any]) -> "PhotoEncoder":
        """With one level of white for all of `images`, which may then be encoded in pieces."""
        files = [os.fspath(image) if _is_path(image) else image for image in images]
        files = [file for file in files if isinstance(file, str | Image.Image)]
        ranges = np.array([*map(level_range, files)]).reshape(-1, 3)
        white = find_white(ranges, files, self.framing.white)
        return dataclasses.replace(self, framing=self.framing._replace(white=white))

    def __call__(self, images: Sequence[Any]) -> dict[str, Rows]:
        framing = self.for_images(images).framing
        if all(map(_is_path, images)):
            return {"image": ImageFiles([*map(os.fspath, images)], framing)}

        def square(image: Any) -> np.ndarray:
            if _is_path(image):
                return ImageFiles([os.fspath(image)], framing)[np.array(0)]
            picture = image if isinstance(image, Image.Image) else _from_pixels(image)
            return central_square(picture, framing)

        return {"image": np.stack([*map(square, images)])}
