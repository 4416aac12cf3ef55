"""DiD on Corrupted CIFAR-10, with LfF's recipe.

    python -m rdbench_jax.main --config=configs/cifar10c_did.py:scale=small

The small recipe trains a four-layer CNN for a few epochs. docs/results.md has its figures.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config, parse_options
from rdbench_jax.recipes import did_method, frozen_recipe


def get_config(options: str = "") -> ConfigDict:
    scale = parse_options(options).get("scale", "full")
    model = {"small": "cnn", "frozen": "resnet18"}.get(scale, "resnet20")
    config = base_config(
        options, data="cifar10c", method=did_method(options), bias="hmlp", model=model
    )
    config.did.update(transform="patch_shuffle", patch_size=8)
    config.lff.q = 0.7
    if scale == "frozen":
        frozen_recipe(config, steps=1500)
    elif scale == "small":
        config.train.update(steps=1500, batch_size=128, eval_every=750, checkpoint_every=750)
        config.optimizer.update(learning_rate=3e-3, schedule="cosine")
    else:
        config.augment.update(flip=True, shift=4, black_border=True)
        config.train.steps = 39_200
    config.train.compare_with_erm = config.scale != "full"
    return config
