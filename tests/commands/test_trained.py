"""A finished run on a user's table loads back, predicts for new rows and exports its weights."""

import json

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from scipy.special import softmax

from rdbench_jax.errors import UserError
from rdbench_jax.main import main
from rdbench_jax.trained import load_model
from tests.tiny_runs import read_results


@pytest.mark.slow
def test_the_loaded_model_is_the_one_that_was_scored(tmp_path):
    size = np.random.default_rng(0).normal(500, 100, 240)
    table = pd.DataFrame({"size": size, "y": np.where(size > 500, "big", "small")})
    table["split"] = np.arange(240) % 4 % 3
    table.to_csv(tmp_path / "things.csv", index=False)
    flags = [f"--config.data.path={tmp_path / 'things.csv'}", "--config.train.steps=60"]
    flags += ["--config.train.eval_every=60", "--config.optimizer.learning_rate=0.01"]
    assert main(["--config=custom", *flags, f"--workdir={tmp_path / 'run'}"]) == 0

    model, test = load_model(tmp_path / "run"), table[table.split == 2]
    accuracy = np.mean(model.predict(test[["size"]]) == test.y)
    assert accuracy == pytest.approx(read_results(tmp_path / "run")["test"]["accuracy"])
    new = pd.DataFrame({"size": [800, 200]})
    assert model.predict(new).tolist() == ["big", "small"]
    np.testing.assert_allclose(model.features(test), model.features("test"), atol=1e-5)
    with pytest.raises(UserError, match="Give a list"):
        model.predict("one.jpg")

    model.export(tmp_path / "new/weights.safetensors")
    with safe_open(tmp_path / "new/weights.safetensors", "np") as file:
        kernel, bias = (file.get_tensor(f"params/head/{name}") for name in ("kernel", "bias"))
        assert json.loads(file.metadata()["classes"]) == ["big", "small"]
    expected = softmax(model.features(test) @ kernel + bias, axis=1)
    np.testing.assert_allclose(model.probabilities(test), expected, atol=1e-4)
