"""Every method on four tasks, each with the same random search and three seeds.

    python -m rdbench_jax.main --config=configs/leaderboard.py:scale=frozen --workdir=runs/board
    python -m rdbench_jax.report runs/board --baseline=erm --latex=leaderboard.tex

A method that needs no attribute labels is tuned without any, on a validation split that is as
biased as the training split. --config.sweep.rule=val_worst_group shows what labels would choose.
"""

from ml_collections import ConfigDict

from rdbench_jax.configuration import load_config, parse_options

_TASKS = ("dogs_cats_bfr", "celeba_bfr", "celeba_smiling_bfr", "waterbirds_bfr")
_WITHOUT_LABELS = (
    *("erm", "mixup", "cvar_dro", "afr", "self", "cnc", "xrm", "poe+did"),
    *(f"{base}{did}" for base in ("jtt", "lff", "disent", "bel", "bed") for did in ("", "+did")),
    *(f"{base}+guess" for base in ("group_dro", "dfr", "group_dro+bfr", "erm+erase")),
)
_WITH_VALIDATION_LABELS = ("dfr",)
_WITH_TRAINING_LABELS = (
    *("rwg", "subg", "group_dro", "lisa", "logit_adjust", "coral", "irm"),
    *("group_dro+bfr", "erm+erase"),
)


def get_config(options: str = "") -> ConfigDict:
    structure = {"scale": "frozen", "model": "resnet18"} | parse_options(options)
    config = load_config(f"{_TASKS[0]}:" + ",".join(f"{k}={v}" for k, v in structure.items()))
    # The table reads none of these parts of the stress test, which take most of its time.
    config.stress.update(probes=False, strengths=(), other_inverse_l2=())
    config.sweep.update(
        benchmark=tuple(f"{task}:scale={config.scale},model={config.model}" for task in _TASKS),
        settings=(f"train.biased_validation=True data.image_size={config.data.image_size}",),
        method=(*_WITHOUT_LABELS, *_WITH_VALIDATION_LABELS, *_WITH_TRAINING_LABELS),
        trials=6,
        seed=(0, 1, 2),
    )
    return config
