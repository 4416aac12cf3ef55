"""A text model keeps the pooling that it was trained with, in its folder and in its export."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from rdbench_jax.configuration import load_config
from rdbench_jax.errors import UserError
from rdbench_jax.experiment import run_experiment
from rdbench_jax.runs import model_file
from rdbench_jax.trained import load_model
from tests.fake_models import keep_only_vocabulary, shard, state_pooling, write_tiny_bert

WORDS = np.random.default_rng(0).choice(["red", "blue", "one", "two"], (48, 4))
TEXTS = [f"{('bad', 'good')[row % 2]} {' '.join(words)}" for row, words in enumerate(WORDS)]


def train(folder, weights, **fields):
    split = np.repeat(["train", "test"], 24)
    table = pd.DataFrame(
        {"said": TEXTS, "y": np.arange(48) % 2, "a": WORDS[:, 0] == "red", "split": split}
    )
    table.to_csv(folder / "texts.csv", index=False)
    fields |= {
        "data.path": str(folder / "texts.csv"), "data.text": "said", "data.target": "y",
        "data.attribute": "a", "data.split": "split", "data.max_tokens": 8,
        "backbone.weights": weights, "train.steps": 2, "train.compare_with_erm": False,
        "stress.enabled": False,
    }  # fmt: skip
    run_experiment(load_config("custom:scale=frozen,method=erm", fields), folder / "run")
    return load_model(folder / "run").probabilities("test")


@pytest.mark.slow
def test_a_run_and_its_export_hold_the_checkpoints_pooling_and_vocabulary(tmp_path):
    weights = write_tiny_bert(tmp_path / "bert", ["good", "bad", *WORDS.flat], depth=1)
    keep_only_vocabulary(weights)
    shard(weights)
    (tmp_path / "cls").mkdir()
    with_cls = train(tmp_path / "cls", weights)
    state_pooling(weights, pooling_mode="mean")
    scored = train(tmp_path, weights)
    assert np.abs(scored - with_cls).max() > 0.01  # so no cached feature was shared
    load_model(tmp_path / "run").export(tmp_path / "whole.safetensors")

    shutil.rmtree(tmp_path / "bert/1_Pooling")
    with pytest.raises(UserError, match="other weights"):
        load_model(tmp_path / "run")
    shutil.rmtree(weights)
    found = load_model(tmp_path / "whole.safetensors").probabilities(TEXTS[24:])
    np.testing.assert_allclose(found, scored, atol=1e-5)


def test_a_run_whose_config_has_no_pooling_reads_cls_whatever_the_checkpoint_states(tmp_path):
    weights = write_tiny_bert(tmp_path / "bert", ["good", "bad", *WORDS.flat], depth=1)
    scored = train(tmp_path, weights)
    config_file, stored = tmp_path / "run/config.json", tmp_path / "run/selected.safetensors"
    tensors, metadata = model_file._read(stored)
    record, config = json.loads(config_file.read_text()), json.loads(metadata["config"])
    del record["backbone"]["pooling"], config["backbone"]["pooling"]
    config_file.write_text(json.dumps(record))
    metadata["config"] = json.dumps(config)
    save_file(tensors, stored, metadata | {"checksum": model_file._checksum(tensors, metadata)})

    state_pooling(weights, pooling_mode="mean")
    model = load_model(tmp_path / "run")
    for inputs in ("test", TEXTS[24:]):
        np.testing.assert_allclose(model.probabilities(inputs), scored, atol=1e-5)
