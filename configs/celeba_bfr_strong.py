"""`celeba_bfr` with the features narrowed to one saturating unit, which lifts the fresh head.

    python -m rdbench_jax.main --config=configs/celeba_bfr_strong.py:scale=small

The gain comes from discarding all but the class, so the features serve no other task. The run's
`cross_Smiling` head shows it, and docs/results.md has the figures. The settings were chosen at
`scale=small` only, and didn't help on two other pairs of columns.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config


def get_config(options: str = "") -> ConfigDict:
    config = load_config(f"celeba_bfr:{options}")
    config.backbone.update(bottleneck=1, bottleneck_gain=30.0)
    # At 1 the pull on a single unit drowns a hard class's gradient, and nothing is learnt.
    config.bfr.update(weight=0.1, normalize=False, corrected=False, running_decay=0.0)
    config.stress.cross_targets = ("Smiling",)
    return config
