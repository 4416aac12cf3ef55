"""UrbanCars: urban and country cars with two shortcuts, the background and a nearby object."""

import itertools
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from rdbench_jax.data.dataset import Dataset, Source, incomplete_data, note_unofficial_counts
from rdbench_jax.data.images.decoding import list_images
from rdbench_jax.data.images.photos import Photos, locate, photo_dataset, photo_settings

_SPLITS = (
    "bg-0.95_co_occur_obj-0.95/train",
    "bg-0.5_co_occur_obj-0.5/val",
    "bg-0.5_co_occur_obj-0.5/test",
)
_LAYOUT = (
    "".join(f"  DIR/urbancars/{split}/obj-X_bg-Y_co_occur_obj-Z/*.jpg\n" for split in _SPLITS)
    + "X, Y and Z are urban or country. See https://github.com/facebookresearch/Whac-A-Mole."
)
_KINDS = ("urban", "country")
_OFFICIAL_TRAIN_COUNTS = [[3610, 190, 190, 10], [10, 190, 190, 3610]]


def _list(folder: Path, split: str) -> Photos:
    rows = []
    for car, background, companion in itertools.product(range(2), repeat=3):
        group = (
            f"{split}/obj-{_KINDS[car]}_bg-{_KINDS[background]}_co_occur_obj-{_KINDS[companion]}"
        )
        if not (folder / group).is_dir():
            raise incomplete_data(
                f"UrbanCars is incomplete: there is no {folder / group}.", _LAYOUT
            )
        rows += [
            (f"{group}/{name}", car, 2 * background + companion)
            for name in list_images(folder / group)
            if name.lower().endswith((".jpg", ".jpeg"))  # The PNGs are masks.
        ]
    if not rows:
        raise incomplete_data(f"UrbanCars is incomplete: {folder / split} has no JPEGs.", _LAYOUT)
    return Photos.of(rows)


def _mixture(background_agrees: float, object_agrees: float) -> np.ndarray:
    """Group weights [2, 4] where each shortcut agrees with the car with the given probability."""
    background, companion = (
        np.where(np.eye(2), agrees, 1 - agrees) for agrees in (background_agrees, object_agrees)
    )
    return (background[:, :, None] * companion[:, None]).reshape(2, 4) / 2


def load(config: ConfigDict) -> Dataset:
    folder = locate(config, "UrbanCars", ["urbancars", "UrbanCars"], _LAYOUT)
    conflicts = {"background": _mixture(0, 1), "object": _mixture(1, 0), "both": _mixture(0, 0)}
    dataset = photo_dataset(
        config,
        folder,
        [_list(folder, split) for split in _SPLITS],
        task="car against background and object",
        class_names=tuple(f"{kind} car" for kind in _KINDS),
        attribute_names=tuple(f"{b} background, {o} object" for b in _KINDS for o in _KINDS),
        factors={"background": _KINDS, "object": _KINDS},
        mixtures={"in_distribution": _mixture(0.95, 0.95)}
        | {f"{name}_conflict": weights for name, weights in conflicts.items()},
        gaps={name: (f"{name}_conflict", "in_distribution") for name in conflicts},
        debiased_validation=True,
    )
    note_unofficial_counts(dataset, "UrbanCars", [_OFFICIAL_TRAIN_COUNTS, None, None])
    return dataset


SOURCE = Source(load, photo_settings)
