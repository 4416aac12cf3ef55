"""Folders whose config.json predates some of today's fields stay the same runs."""

import json

import pytest

from rdbench_jax._core.fields import Field
from rdbench_jax.configuration import load_config, training
from rdbench_jax.errors import UserError
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.identity import default_folder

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
    Folder(tmp_path).check(load_config("cmnist_did:scale=small"))
    with pytest.raises(UserError, match=r"train.epochs: 0 there, 1 here"):
        Folder(tmp_path).check(load_config("cmnist_did:scale=small", {"train.epochs": 1}))


def test_a_field_that_the_run_never_reads_may_change(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(STORED))
    Folder(tmp_path).check(load_config("cmnist_did:scale=small", {"bfr.weight": 2.0}))


def test_a_new_field_renames_no_folder_and_gets_its_default_in_a_stored_one(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps(STORED))
    name = default_folder("cmnist_did", load_config("cmnist_did:scale=small"))
    monkeypatch.setitem(training.FIELDS, "train.warm_up", Field(5, "A field of a later version."))
    config = load_config("cmnist_did:scale=small")
    Folder(tmp_path).check(config)
    assert Folder(tmp_path).config().train.warm_up == 5
    assert default_folder("cmnist_did", config) == name
    config.train.warm_up = 6
    assert default_folder("cmnist_did", config) != name
    with pytest.raises(UserError, match=r"train.warm_up: 5 there, 6 here"):
        Folder(tmp_path).check(config)
