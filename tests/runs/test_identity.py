"""Folders whose config.json predates the optional fields stay the same runs."""

import json

import pytest

from rdbench_jax.configuration import load_config
from rdbench_jax.errors import UserError
from rdbench_jax.runs.folder import Workdir

# As format 1 first wrote it, for cmnist_did:scale=small.
STORED = {
    "format_version": 1, "data_fingerprint": "0", "method": "lff+did", "bias": "hmlp",
    "model": "mlp", "scale": "small", "seed": 0,
    "recipe": "cmnist:method=lff+did,bias=hmlp,model=mlp,scale=small",
    "data": {"name": "cmnist", "dir": "", "num_biased": 1, "correlation": 0.98},
    "train": {
        "steps": 3000, "batch_size": 256, "sampler": "uniform", "selection": "last",
        "log_every": 100, "eval_every": 500, "eval_batch_size": 512, "checkpoint_every": 500,
        "dtype": "float32", "steps_per_dispatch": 50, "parallel_seeds": 1,
    },
    "augment": {"flip": False, "shift": 0},
    "optimizer": {
        "name": "adam", "learning_rate": 0.001, "schedule": "cosine", "weight_decay": 0.0,
        "momentum": 0.9,
    },
    "group_dro": {"step_size": 0.01, "adjustment": 0.0},
    "lff": {"q": 0.7, "decay": 0.7},
    "did": {"transform": "pixel_shuffle", "patch_size": 7, "occlusion": 0.5},
    "bfr": {
        "weight": 1.0, "normalize": False, "alignment_weight": 0.0, "separation_weight": 0.0,
        "running_decay": 0.0,
    },
    "monitor": {"layers": ["backbone/hidden1", "backbone/hidden2", "backbone"]},
    "stress": {"enabled": True, "inverse_l2": 1.0},
    "sweep": {"method": [], "bias": [], "model": [], "seed": []},
}  # fmt: skip


def test_the_same_command_still_owns_its_folder_and_another_does_not(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(STORED))
    Workdir(tmp_path).check(load_config("cmnist_did:scale=small"))
    with pytest.raises(UserError, match=r"bfr.kernel_weight: 0.0 there, 1.0 here"):
        Workdir(tmp_path).check(load_config("cmnist_did:scale=small", {"bfr.kernel_weight": 1.0}))
