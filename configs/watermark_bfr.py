"""ERM with BFR on ImageNet-style photographs, half of whose classes mostly carry a watermark.

    python -m rdbench_jax.main --config=configs/watermark_bfr.py:scale=small
    python -m rdbench_jax.main --config=configs/watermark_bfr.py:scale=small,method=erm

Compare `matched_accuracy` with `shifted_accuracy`; docs/results.md has the figures. Training is the
same with and without BFR. The paper gives no recipe: the full one is ours, and has not been run.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import base_config
from rdbench_jax.recipes import full_photo_recipe, photo_model, small_photo_recipe


def get_config(options: str = "") -> ConfigDict:
    config = base_config(
        options, data="watermark", method="erm+bfr", bias="hmhp", model=photo_model(options)
    )
    if config.scale == "small":
        small_photo_recipe(config, steps=100)
        config.data.crop = 1.0
    else:
        full_photo_recipe(
            config,
            train_size=1_231_167,
            epochs=10,
            learning_rate=1e-3,
            weight_decay=1e-4,
            batch_size=256,
            selection="last",
        )
    config.stress.enabled = False
    return config
