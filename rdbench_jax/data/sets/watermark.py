"""Photographs whose spurious attribute is a translucent watermark. Reconstructed from BiasFlow."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from rdbench_jax import metrics
from rdbench_jax._core import ranges
from rdbench_jax._core.fields import Field
from rdbench_jax.data.dataset import Dataset, Rows, Source, Split
from rdbench_jax.data.images.decoding import Normalization
from rdbench_jax.data.images.encoder import PhotoEncoder
from rdbench_jax.data.images.imagenet import IMAGENET_FOLDER, read_photos
from rdbench_jax.data.images.photos import photo_settings
from rdbench_jax.data.quotas import assign_attributes
from rdbench_jax.errors import UserError, unknown

# RDBench's biases for an attribute of two values. lmlp keeps its magnitude, and under hmlp and
# hmhp 98% of the watermarks lie on the marked classes.
_BIASES = {
    "lmlp": {"marked_classes": 0.5, "marked_rate": 0.86, "other_rate": 0.14},
    "hmlp": {"marked_classes": 0.1, "marked_rate": 0.98, "other_rate": 0.002},
    "hmhp": {"marked_classes": 0.5, "marked_rate": 0.98, "other_rate": 0.02},
    "unbiased": {"marked_classes": 0.5, "marked_rate": 0.5, "other_rate": 0.5},
}
# Drawn here, since the pixels of a font change with the library that renders it.
_LETTERS = """\
.####..###..#...#.####..#.....#####
#.....#...#.##.##.#...#.#.....#....
#.....#...#.#.#.#.#...#.#.....#....
.###..#####.#.#.#.####..#.....####.
....#.#...#.#...#.#.....#.....#....
....#.#...#.#...#.#.....#.....#....
####..#...#.#...#.#.....#####.#####"""
_LEFT, _TOP, _WIDTH, _HEIGHT = 0.01, 0.4, 5 / 6, 1 / 6  # as shares of the image's side
_STAMPING_STREAM = 5


def settings(bias: str) -> dict[str, Any]:
    if bias not in _BIASES:
        raise unknown("bias", bias, _BIASES)
    design, share = _BIASES[bias], ranges.between(0, 1)
    none_or_two = ranges.Range("0, or 2 or more", lambda count: count == 0 or count >= 2)
    some = ranges.Range("above 0 and below 1", lambda value: 0 < value < 1)
    return photo_settings(bias) | {
        "folder": Field(IMAGENET_FOLDER, "The images' folder: in data.dir, or an absolute path."),
        "crop": Field(224 / 256, "The share of the short side that is kept.", ranges.UP_TO_ONE),
        "max_classes": Field(0, "Keeps this many, evenly spaced; 0 keeps all.", none_or_two),
        "max_per_class": Field(0, "Keeps each class's first images; 0 all.", ranges.NOT_NEGATIVE),
        "opacity": Field(0.5, "That of the watermark's letters.", ranges.UP_TO_ONE),
        "marked_classes": Field(
            design["marked_classes"], "The share of classes that are marked.", some
        ),
        "marked_rate": Field(
            design["marked_rate"], "The share of their images with a watermark.", share
        ),
        "other_rate": Field(design["other_rate"], "The same share in the other classes.", share),
    }


def _coverage(side: int) -> np.ndarray:
    """How much of each pixel the letters cover: [side, side, 1]."""
    letters = np.array([[cell == "#" for cell in row] for row in _LETTERS.split()], np.float32)
    size = (round(_WIDTH * side), round(_HEIGHT * side))
    text = Image.fromarray(np.kron(letters, np.ones((32, 32), np.float32)))
    canvas = Image.new("F", (side, side))
    canvas.paste(text.resize(size, Image.Resampling.BOX), (round(_LEFT * side), round(_TOP * side)))
    return np.asarray(canvas)[..., None]


@dataclasses.dataclass(frozen=True)
class _Stamp:
    """A `Prepare` that equals any other of its opacity, so that seeds share compiled programs."""

    opacity: float
    normalize: Normalization

    def __call__(self, inputs: Mapping[str, jax.Array]) -> jax.Array:
        image = inputs["image"]
        if "marked" in inputs:  # New images, from `Dataset.encode`, get no watermark.
            alpha = inputs["marked"][:, None, None, None] * _coverage(image.shape[1]) * self.opacity
            image = image + alpha * (255.0 - image)
        return self.normalize({"image": image})


def _marked_classes(share: float, num_classes: int) -> np.ndarray:
    """Spread evenly, since neighbours in ImageNet's order are alike: bool [K]."""
    count = np.clip(round(share * num_classes), 1, num_classes - 1)
    return np.isin(np.arange(num_classes), np.arange(count) * num_classes // count)


def _joint(rates: np.ndarray) -> np.ndarray:
    """P(y, s) for equally common classes, each watermarked at its rate."""
    return np.stack([1 - rates, rates], axis=1) / len(rates)


def _kinds(is_marked: np.ndarray, is_biased: bool) -> np.ndarray:
    kinds = np.where(is_marked[:, None] == [False, True], metrics.ALIGNED, metrics.CONFLICTING)
    # As in RDBench's hmlp: if under half of the classes are marked, a plain image is neutral.
    points = [is_biased and is_marked.sum() >= len(is_marked) // 2, is_biased]
    return np.where(points, kinds, metrics.NEUTRAL)


def _split(images: Rows, labels: np.ndarray, marked: np.ndarray) -> Split:
    return Split({"image": images, "marked": marked.astype(np.float32)}, labels, marked)


def _with_and_without(images: Rows, labels: np.ndarray, sources: np.ndarray | None) -> Split:
    rows, marked = np.indices((len(labels), 2), np.int32).reshape(2, -1)
    twice = _split(images, labels, np.zeros_like(labels)).take(rows)
    stamped = _split(twice.inputs["image"], twice.labels, marked)
    return dataclasses.replace(
        stamped, copies=2, sources=rows if sources is None else sources[rows]
    )


def load(config: ConfigDict) -> Dataset:
    often, seldom = config.data.marked_rate, config.data.other_rate
    if often < seldom or often == 0 or seldom == 1:
        raise UserError(
            f"data.marked_rate={often} and data.other_rate={seldom} are impossible. The first must "
            "be at least the second, and they must leave images with and without the watermark."
        )
    photos = read_photos(config)
    num_classes, labels = len(photos.class_names), photos.labels[0]
    is_marked = _marked_classes(config.data.marked_classes, num_classes)
    matched = _joint(np.where(is_marked, often, seldom))
    rng = np.random.default_rng([config.seed, _STAMPING_STREAM])
    return Dataset(
        train=_split(photos.images[0], labels, assign_attributes(labels, matched, rng)),
        validation=_with_and_without(photos.images[1], photos.labels[1], photos.sources[1]),
        test=_with_and_without(photos.images[2], photos.labels[2], photos.sources[2]),
        class_names=tuple(photos.class_names),
        attribute_names=("plain", "watermarked"),
        prepare=_Stamp(config.data.opacity, Normalization.of(config)),
        fingerprint=photos.fingerprint,
        task=f"watermark on {100 * often:g}% of {is_marked.sum()} classes and {100 * seldom:g}% of "
        f"the other {(~is_marked).sum()}, {len(labels):,} training images, "
        f"{config.data.image_size} px",
        designed_kinds=_kinds(is_marked, often > seldom),
        mixtures={
            "clean": _joint(np.zeros(num_classes)),
            "matched": matched,
            "shifted": _joint(np.where(is_marked, seldom, often)),
        },
        gaps={"shift": ("shifted", "matched")},
        encode=PhotoEncoder.of(config, config.data.image_size, config.data.crop),
        contents=photos.contents,
        notes=photos.notes,
        debiased_validation=True,
    )


SOURCE = Source(load, settings, depends_on_seed=True, generates_bias=True)
