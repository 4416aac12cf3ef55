"""docs/extending.md runs as printed, and a plug-in's mistakes are named."""

import dataclasses
import json
import re
import shlex

import numpy as np
import pytest
from etils import epath

from rdbench_jax import extend, main, stress
from rdbench_jax.data import DATASETS
from rdbench_jax.errors import UserError
from rdbench_jax.methods import METHODS, erm
from rdbench_jax.models import BACKBONES
from rdbench_jax.models.mlp import MLP
from rdbench_jax.runs.journal import Run
from rdbench_jax.training.loop import train
from rdbench_jax.training.trainer import Trainer
from tests.methods.toy import TOY, toy_config
from tests.tiny_runs import ROOT, read_log, read_results


def forget_plugins():
    METHODS.pop("doubt", None)
    DATASETS.pop("shortcut", None)


@pytest.fixture(autouse=True)
def _leave_no_plugins():
    yield
    forget_plugins()


@pytest.mark.slow
def test_the_pages_method_and_data_set_run_as_a_sweep_and_open_again(tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/extending.md").read_text()
    files = re.findall(r"as `(\w+\.py)`.*?```python\n(.*?)```", page, re.DOTALL)
    for name, code in files:
        (tmp_path / name).write_text(code)
    monkeypatch.setitem(BACKBONES, "mlp", MLP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    to_train, to_test = (shlex.split(line) for line in re.findall(r"python -m \S+ (.*)", page))

    assert main.main([*to_train, "--noconfig.stress.enabled"]) == 0
    folder = tmp_path / to_test[-1].removeprefix("--workdir=")
    results, logged = read_results(folder), read_log(folder)[-1]
    assert logged["train/weight_conflicting"] > 2 * logged["train/weight_aligned"]
    assert results["test"]["conflicting_accuracy"] > 0.6
    # The column that DiD keeps is the attribute.
    assert results["group_labels_used"] == ["training"]

    forget_plugins()
    assert stress.main(to_test[1:]) == 1
    assert "the method 'doubt', which isn't built in. Add --config=FILE" in capsys.readouterr().err
    assert stress.main(to_test) == 0
    assert json.loads((folder / "stress.json").read_text())["test"] == results["test"]


@pytest.mark.parametrize("name", ["Doubt", "a+b", "", "did", "erm", "items"])
def test_a_name_that_cannot_work_is_refused(name):
    with pytest.raises(UserError, match="name"):
        extend.register_method(name, erm.METHOD)


def test_no_part_of_a_config_can_be_a_methods_name():
    for name in toy_config(""):
        with pytest.raises(UserError, match="built in"):
            extend.register_method(name, erm.METHOD)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (lambda stage: {"views": {}}, "trains a MAIN network"),
        (lambda stage: {"steps": 3}, "follows train.steps"),
        (lambda stage: {"previous": stage}, "needs steps, and a one-word name"),
        (lambda s: {"previous": dataclasses.replace(s, name="a", steps=1)}, "but no guide"),
        (lambda stage: {"guide": lambda *_: extend.Guide(np.ones(3))}, r"marks of shape \[128\]"),
        (lambda s: {"guide": lambda *_: extend.Guide(*np.ones((2, 128)))}, "128 whole repeats"),
    ],
)
def test_a_stage_that_cannot_work_is_refused(fields, expected, tmp_path):
    def build(config, task):
        stage = erm.build(config, task)
        return dataclasses.replace(stage, **fields(stage))

    extend.register_method("doubt", extend.Method(build))
    config = toy_config("method=doubt")
    with pytest.raises(UserError, match=expected):
        train(Trainer(config, TOY), [Run(config, TOY, None, epath.Path(tmp_path))])
