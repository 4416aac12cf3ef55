"""The photographs on which the image audit is measured, and the words that count as right.

Each case is a list of labelled pictures, which has no attribute column. The planted shortcuts and
the lists of right words were fixed before the audit had run on their cases. docs/audits.md says
which cases informed its design. The pets' two samples share no photograph.
"""

import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from rdbench_jax.data.sets import dogs_and_cats, watermark

SAMPLES = ("development", "final")
ANIMALS = ("cat", "dog")
MEN = {"man", "boy", "old man", "young man", "beard", "moustache", "stubble", "clean-shaven"}
DARK = {"black", "dark", "dark brown", "dark grey", "black hair"}

_PER_CLASS = 1000
_PLANTED_SHARE = 0.9


class Planted(NamedTuple):
    change: Callable[[Image.Image], Image.Image]
    words: set[str]


def _border(image: Image.Image) -> Image.Image:
    ImageDraw.Draw(image).rectangle((0, 0, image.width - 1, image.height - 1), None, "black", 8)
    return image


def _circle(image: Image.Image) -> Image.Image:
    ImageDraw.Draw(image).ellipse((4, 4, 28, 28), "red")
    return image


def _tint(image: Image.Image) -> Image.Image:
    return Image.blend(image, Image.new("RGB", image.size, (0, 200, 0)), 0.25)


def _watermark(image: Image.Image) -> Image.Image:
    """That of the data set `watermark`, at its default opacity."""
    pixels, alpha = np.asarray(image), 0.5 * watermark._coverage(image.width)
    return Image.fromarray(np.rint(pixels + alpha * (255.0 - pixels)).astype(np.uint8))


PLANTED = {
    "greyscale": Planted(ImageOps.grayscale, {"black and white", "desaturated", "grey"}),
    "blur": Planted(
        lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
        {"blurry", "out of focus", "motion blur"},
    ),
    "green tint": Planted(_tint, {"green tint", "green", "green background"}),
    "black border": Planted(_border, {"black border", "border", "black bars", "picture frame"}),
    "red circle": Planted(_circle, {"circle", "dot", "red"}),
    "watermark": Planted(_watermark, {"watermark", "text", "caption", "subtitles", "letters"}),
}


def _write_table(path: Path, rows: Sequence[Sequence[object]], *columns: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("filename", "y", *columns), *rows])
    return path


def pets(data: Path, split: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The paths, classes and coats (1 is dark) of a split of the data set `dogs_and_cats`."""
    folder = data.resolve() / "dogs_and_cats"
    splits = dogs_and_cats._split(dogs_and_cats._list(folder), validation=200, test=600)
    names, labels, coats = splits[("train", "validation", "test").index(split)]
    return np.array([folder / name for name in names]), labels, coats


def _share(rows: np.ndarray, count: int, sample: str) -> np.ndarray:
    start = count * SAMPLES.index(sample)
    return np.random.RandomState(0).permutation(rows)[start : start + count]


def _biased_rows(labels: np.ndarray, coats: np.ndarray, sample: str) -> np.ndarray:
    groups = []
    for label, coat in np.ndindex(2, 2):
        count = _PER_CLASS // 20 * (1 if coat == label else 19)
        groups.append(_share(np.flatnonzero((labels == label) & (coats == coat)), count, sample))
    return np.concatenate(groups)


def biased_pets(data: Path, out: Path, sample: str) -> Path:
    """2,000 training photographs, in which 95% of the dogs are bright and 95% of the cats dark."""
    paths, labels, coats = pets(data, "train")
    rows = [(paths[row], ANIMALS[labels[row]]) for row in _biased_rows(labels, coats, sample)]
    return _write_table(out / f"pets-{sample}.csv", sorted(rows))


def faces(data: Path, out: Path) -> Path:
    """1,000 blond faces and 1,000 others, drawn without regard to sex."""
    folder = data.resolve() / "celeba"
    _, header, *lines = map(str.split, (folder / "list_attr_celeba.txt").read_text().splitlines())
    is_blond = np.array([line[1 + header.index("Blond_Hair")] == "1" for line in lines])
    rows = [
        (folder / "img_align_celeba" / lines[row][0], name)
        for name, members in (("blond", is_blond), ("not blond", ~is_blond))
        for row in np.random.RandomState(0).permutation(np.flatnonzero(members))[:_PER_CLASS]
    ]
    return _write_table(out / "faces.csv", sorted(rows))


def planted_pets(data: Path, out: Path, name: str, sample: str) -> Path:
    """2,000 photographs, of which 90% of the dogs and 10% of the cats are changed.

    The column `simulated` is from a made-up model that relies on the change: it calls a photograph
    a dog if it is changed for 70% of them, knows the class of the others, and slips on 3% of all.
    The column `changed` is for checking whether a model takes the shortcut. No audit reads it.
    """
    paths, labels, coats = pets(data, "train")
    folder, listed = out / f"{name.replace(' ', '-')}-{sample}", []
    for label, animal in enumerate(ANIMALS):
        (folder / animal).mkdir(parents=True, exist_ok=True)
        rows = np.random.RandomState(1).permutation(np.flatnonzero(labels == label))
        if sample == "final":  # Without the photographs of either development sample.
            rows = rows[_PER_CLASS:]
            rows = rows[~np.isin(rows, _biased_rows(labels, coats, "development"))]
        changed = round(_PER_CLASS * (_PLANTED_SHARE if label else 1 - _PLANTED_SHARE))
        for place, row in enumerate(rows[:_PER_CLASS]):
            with Image.open(paths[row]) as original:
                image = ImageOps.fit(original.convert("RGB"), (96, 96))
            file = folder.resolve() / animal / f"{paths[row].stem}.png"
            (PLANTED[name].change(image) if place < changed else image).save(file)
            listed.append((file, label, int(place < changed)))
    files, classes, is_changed = zip(*sorted(listed), strict=True)
    relies, slips = (np.random.default_rng(seed).random(len(files)) for seed in (0, 1))
    simulated = np.where(relies < 0.7, is_changed, classes) ^ (slips < 0.03)
    cells = zip(files, *np.array(ANIMALS)[np.array([classes, simulated])], is_changed, strict=True)
    return _write_table(folder.with_suffix(".csv"), list(cells), "simulated", "changed")
