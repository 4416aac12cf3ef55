"""Has TFDS's real builders write small ArrayRecord sets, from examples that a test supplies.

Only the step that downloads and parses the publisher's files is replaced. The features, version,
folder, shuffling and shards are the builder's own. Neither TensorFlow nor the network is needed.
"""

import importlib
import io
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

_BUILDERS = {
    "mnist": ("image_classification.mnist", "MNIST"),
    "cifar10": ("image_classification.cifar", "Cifar10"),
    "celeb_a": ("datasets.celeb_a.celeb_a_dataset_builder", "Builder"),
    "imagenet2012": ("datasets.imagenet2012.imagenet2012_dataset_builder", "Builder"),
    "multi_nli": ("text.multi_nli", "MultiNLI"),
    "civil_comments": ("text.civil_comments", "CivilComments"),
}


def _complete(feature, value):
    """Fills in what an example leaves out, and encodes pixels, for which TFDS needs TensorFlow."""
    if hasattr(feature, "keys"):
        given = value or {}
        assert set(given) <= set(feature.keys())
        return {key: _complete(inner, given.get(key)) for key, inner in feature.items()}
    if value is None:
        return "" if np.dtype(feature.np_dtype).kind in "OSU" else feature.np_dtype(0)
    if isinstance(value, np.ndarray) and value.ndim > 1:
        Image.fromarray(value.squeeze()).save(file := io.BytesIO(), "png")
        return file.getvalue()
    return value


def write_tfds(root, name, splits):
    """Prepares `name` (or `name/config`) in root/tensorflow_datasets, and returns its folder.

    `splits` maps a split's name to (key, example) pairs, as a builder's `_generate_examples` yields
    them; the keys decide the shuffle. An image is an array, a file's content or its path.
    """
    import tensorflow_datasets as tfds

    name, _, config = name.partition("/")
    module, builder_class = _BUILDERS[name]
    module = importlib.import_module(f"tensorflow_datasets.{module}")
    # A builder that finds no prepared folder would otherwise ask TFDS's bucket about the set.
    with mock.patch("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True):
        builder = getattr(module, builder_class)(
            data_dir=Path(root, "tensorflow_datasets"),
            config=config or None,
            file_format="array_record",
        )
        builder._split_generators = lambda dl_manager: {
            split: [(key, _complete(builder.info.features, example)) for key, example in examples]
            for split, examples in splits.items()
        }
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
        )
    return Path(builder.data_dir)
