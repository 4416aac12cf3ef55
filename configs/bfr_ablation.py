"""What each part of BFR does, under GroupDRO on CelebA.

    python -m rdbench_jax.main --config=configs/bfr_ablation.py:scale=small

Each setting changes one thing in `celeba_bfr`. A weight of 0 is GroupDRO alone. The last setting
is the other reading of the paper: alignment and separation without the pull.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config


def get_config(options: str = "") -> ConfigDict:
    config = load_config(f"celeba_bfr:{options}")
    weight = config.bfr.weight
    plain = "bfr.normalize=false bfr.corrected=false bfr.running_decay=0 bfr.weight=1"
    forms = ["bfr.corrected=false", plain] if config.bfr.corrected else ["bfr.normalize=true"]
    config.sweep.settings = (
        "default",
        f"bfr.weight=0,{weight / 10:g},{weight * 10:g}",
        *forms,
        f"bfr.running_decay={0 if config.bfr.running_decay else 0.9}",
        "bfr.alignment_weight=1",
        "bfr.separation_weight=1",
        "bfr.weight=0 bfr.alignment_weight=1 bfr.separation_weight=1",
    )
    config.sweep.seed = (0, 1, 2)
    return config
