"""GroupDRO with BFR on CelebA (Blond_Hair against Male), ending with the stress test.

    python -m rdbench_jax.main --config=configs/celeba_bfr.py:scale=frozen

BFR raises a fresh biased head's worst group and lowers the attribute probe; docs/results.md has
the figures. The frozen recipe runs a pretrained ResNet-18 once, and the full one tunes all of it.
The small one trains a small CNN from scratch or, with `model=resnet18`, tunes its last stage.
"""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config, parse_options, use_pretrained
from rdbench_jax.recipes import frozen_recipe, full_photo_recipe, pretrained_bfr, small_photo_recipe


def get_config(options: str = "", flags: Mapping[str, Any] | None = None) -> ConfigDict:
    small = parse_options(options).get("scale") == "small"
    model = "cnn" if small else "resnet18"
    config = base_config(
        options, data="celeba", method="group_dro+bfr", bias="natural", model=model
    )
    config.train.batch_size = 128
    config.did.transform = "patch_shuffle"
    use_pretrained(config)
    if config.scale == "frozen":
        frozen_recipe(config)
        studied = " ".join(str((flags or {}).get(f"data.{key}")) for key in ("target", "attribute"))
        config.stress.cross_targets = ("Black_Hair" if "smiling" in studied.lower() else "Smiling",)
    elif small and config.backbone.weights:
        # A high rate, because these weights are large; see docs/models.md.
        small_photo_recipe(config, steps=200, learning_rate=5e-3)
        pretrained_bfr(config)
        config.train.eval_every = 200
    elif small:
        config.data.image_size = 64
        config.did.patch_size = 8
        # Without these the network memorises the few hundred blond men that it keeps being shown.
        config.augment.update(flip=True, shift=1)
        config.train.update(steps=800, log_every=50, eval_every=200, checkpoint_every=200)
        config.optimizer.update(
            name="adamw", learning_rate=3e-3, weight_decay=1e-4, schedule="cosine"
        )
    else:
        # Without strong decay, these methods' training losses go to zero in every group.
        base = config.method.split("+")[0]
        rate, decay = (1e-5, 0.1) if base in ("group_dro", "jtt", "cnc") else (1e-4, 1e-4)
        full_photo_recipe(
            config,
            epochs=50,
            learning_rate=rate,
            weight_decay=decay,
            torchvision=True,
        )
        pretrained_bfr(config)
        config.train.checkpoint_every = 300
        if base == "jtt":
            config.jtt.update(epochs=1, upweight=50)
        elif base == "xrm":
            config.xrm.steps = 10_000
        elif base == "cnc":
            config.cnc.temperature = 0.05
    return config
