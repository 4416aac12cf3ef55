"""docs/extending.md runs as printed, and a plug-in's mistakes are named."""

import dataclasses
import json
import re
import shlex
import shutil

import jax
import numpy as np
import pytest

from rdbench_jax import extend, main, stress
from rdbench_jax._core.registry import discover
from rdbench_jax._platform import devices
from rdbench_jax.configuration.loading import load_config
from rdbench_jax.data import DATASETS
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.label_use import group_label_uses
from rdbench_jax.experiment import run_experiment
from rdbench_jax.methods import METHODS, MODIFIERS
from rdbench_jax.models import BACKBONES
from rdbench_jax.models.mlp import MLP
from rdbench_jax.runs.checkpoints import Checkpoints, read_selected
from rdbench_jax.runs.folder import Folder
from rdbench_jax.trained import load_model
from tests.methods.toy import TOY, OneLayer, toy_config, toy_run, train_toy
from tests.tiny_runs import ROOT, read_log, read_results

TASK = extend.Task(2, 2, (), 0, devices.AXIS)


def forget_plugins():
    for table, names in (
        (METHODS, ["doubt", "my_lisa", "my_afr"]),
        (MODIFIERS, ["shrink"]),
        (BACKBONES, ["wide"]),
        (DATASETS, ["shortcut"]),
    ):
        for name in names:
            table.pop(name, None)


@pytest.fixture(autouse=True)
def _leave_no_plugins():
    yield
    forget_plugins()


@pytest.fixture
def page(tmp_path, monkeypatch):
    """Saves the page's files, and gives its commands."""
    text = (ROOT / "docs/extending.md").read_text()
    for name, code in re.findall(r"as `(\w+\.py)`.*?```python\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return [
        shlex.split(line) for line in re.findall(r"python -m \S+ (.*)", text.replace("\\\n", ""))
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("method", "uses"), [("rwg+shrink", ["training"]), ("erm+shrink", [])])
def test_the_pages_other_parts_work_and_beat_the_shortcut(page, tmp_path, method, uses):
    config = load_config(f"parts.py:method={method},model=wide", {"stress.enabled": False})
    results = run_experiment(config, tmp_path / "run")
    assert (results["group_labels_used"], results["validation_held_out"]) == (uses, True)
    assert (results["test"]["worst_group_accuracy"] > 0.6) == (method != "erm+shrink")
    assert ("train/shrink" in read_log(tmp_path / "run")[0]) == ("shrink" in method)
    assert load_model(tmp_path / "run").features("test").shape == (500, config.backbone.width)


@pytest.mark.slow
def test_the_pages_method_and_data_set_run_as_a_sweep_and_open_again(
    page, tmp_path, monkeypatch, capsys
):
    monkeypatch.setitem(BACKBONES, "mlp", MLP)
    *_, to_train, _, to_test = page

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


def test_the_pages_method_joins_a_shipped_recipe(page):
    config = load_config("compare.py:scale=frozen,method=doubt")
    assert (config.data.name, config.doubt.power, config.train.steps) == ("dogs_and_cats", 1, 400)


@pytest.mark.parametrize("name", ["Doubt", "a+b", "", "did", "erm", "items"])
def test_a_name_that_cannot_work_is_refused(name):
    with pytest.raises(UserError, match="name"):
        extend.register_method(name, METHODS["erm"])


def test_no_part_of_a_config_can_be_a_methods_name():
    for name in toy_config(""):
        with pytest.raises(UserError, match="built in"):
            extend.register_method(name, METHODS["erm"])


HELD_OUT = {"held_out": 0.2, "refit": extend.Refit(None, "held_out")}


def after(stage, **fields):
    first = dataclasses.replace(stage, name="first", steps=1, **fields)
    return {"previous": first, "starts_from": {"main": "main"}}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (lambda stage: {"views": {}}, "trains a MAIN network"),
        (lambda stage: {"steps": 3}, "follows train.steps"),
        (lambda stage: {"previous": stage}, "needs steps, and a one-word name"),
        (lambda s: {"previous": dataclasses.replace(s, name="a", steps=1)}, "but no guide"),
        (lambda stage: {"guide": lambda *_: extend.Guide(np.ones(3))}, r"marks of shape \[128\]"),
        (lambda s: {"guide": lambda *_: extend.Guide(*np.ones((2, 128)))}, "128 whole repeats"),
        (lambda stage: {"starts_from": {"main": "main"}}, "those of the previous stage"),
        (lambda stage: {"held_out": 20}, "held_out is a share"),
        (lambda s: after(s, refit=extend.Refit(None)), "Only the last stage can refit"),
        (lambda stage: after(stage, sampler="balanced"), "sampler is one of uniform"),
        (lambda stage: after(stage) | HELD_OUT, "examples that the stage first trained on"),
        (lambda stage: HELD_OUT | {"held_out": 1e-4}, "holds out none of the class 'top'"),
        (lambda stage: {"refit": lambda data, rng: data.head}, "must be a Refit"),
        (lambda stage: {"batch_view": lambda inputs, batch: inputs}, "the inputs and a draw"),
        (lambda s: {"refit": extend.Refit(None, "held_out")}, "if its stage holds examples out"),
        (lambda s: {"refit": extend.Refit(lambda d, _: (d.head.kernel.T, 0))}, r"shape \[16, 2\]"),
    ],
)
def test_a_stage_that_cannot_work_is_refused(fields, expected, tmp_path):
    def build(config, task):
        stage = extend.erm_stage(config, task)
        return dataclasses.replace(stage, **fields(stage))

    extend.register_method("doubt", extend.Method(build))
    config = toy_config("method=doubt")
    with pytest.raises(UserError, match=expected):
        train_toy(config, tmp_path)


def train_stage(change, folder, options="method=doubt", dataset=TOY):
    """Trains a method whose last stage is ERM's, with the fields that `change` gives."""

    def build(config, task):
        stage = extend.erm_stage(config, task)
        return dataclasses.replace(stage, **change(stage))

    extend.register_method("doubt", extend.Method(build))
    return train_toy(toy_config(options), folder, dataset)


def test_a_stage_starts_from_the_one_before_and_does_so_again_on_resuming(tmp_path):
    def standing_still(stage):
        def loss(outputs, state, batch):
            return extend.Evaluation(0 * outputs["main"].logits.sum(), state, {})

        first = dataclasses.replace(stage, name="first", steps=10)
        return {"previous": first, "starts_from": {"main": "main"}, "loss": loss}

    run, selected, _ = train_stage(standing_still, tmp_path)
    shapes = run.networks.shapes(run.networks.last)
    first = read_selected(Folder(tmp_path / "stages/first").path, shapes, 10, None)
    jax.tree.map(np.testing.assert_array_equal, selected.variables, first.variables)
    shutil.rmtree(tmp_path / "checkpoints")
    _, again, _ = train_stage(standing_still, tmp_path)
    jax.tree.map(np.testing.assert_array_equal, again.variables, first.variables)


@pytest.mark.parametrize("options", ["method=doubt", "method=doubt+bfr"])
def test_held_out_examples_reach_the_refit_and_never_the_loss(tmp_path, options):
    seen = {}

    def fit(data, rng):
        seen.update(data._asdict())
        return extend.Head(2 * data.head.kernel, data.head.bias)

    def counting(stage):
        def batch_view(inputs, batch):
            assert batch.attributes is None
            return inputs, extend.global_batch(batch.indices, TASK)

        def loss(outputs, visits, batch):
            return stage.loss(outputs, None, batch)._replace(state=visits.at[batch.draw].add(1))

        fields = {"init": lambda train: 0 * train.labels, "loss": loss, "batch_view": batch_view}
        return fields | {"held_out": 0.25, "refit": extend.Refit(fit, "held_out")}

    run, selected, _ = train_stage(counting, tmp_path, options)
    like = {"method": 0} if options == "method=doubt" else {"method": {"base": 0}}
    with Checkpoints(run.folder.path, {"train": like}) as checkpoints:
        (visits,) = jax.tree.leaves(checkpoints.read(30))
    assert np.bincount(TOY.train.labels[visits == 0]).tolist() == [16, 16]
    features = run.outputs(run.raw_predictor(selected.variables), TOY.prepare, TOY.train).features
    np.testing.assert_allclose(seen["features"], features[visits == 0], atol=1e-6)
    assert seen["attributes"] is None
    assert "retraining" not in group_label_uses(run.config, run.networks.last, TOY)
    kernel = selected.variables["main"]["params"]["head"]["kernel"]
    np.testing.assert_array_equal(kernel, 2 * seen["head"].kernel)


def test_a_refit_that_reads_attributes_gets_the_validation_splits_groups(tmp_path):
    def fit(data, rng):
        np.testing.assert_array_equal(data.attributes, TOY.validation.attributes)
        return extend.Head(np.ones((data.features.shape[1], 2)), np.zeros(2))

    refit = extend.Refit(fit, reads_attributes=True)
    run, selected, _ = train_stage(lambda stage: {"refit": refit}, tmp_path)
    assert selected.variables["main"]["params"]["head"]["kernel"].all()
    assert group_label_uses(run.config, run.networks.last, TOY) == ["retraining"]


@pytest.mark.parametrize(
    ("register", "name", "part", "expected"),
    [
        (extend.register_modifier, "bfr", extend.Modifier(None), "built in"),
        (extend.register_modifier, "shrink", lambda stage: stage, "takes a Modifier"),
        (extend.register_backbone, "resnet18", MLP, "built in"),
        (extend.register_backbone, "wide", MLP(), "the class itself"),
    ],
)
def test_a_modifier_or_backbone_that_cannot_work_is_refused(register, name, part, expected):
    with pytest.raises(UserError, match=expected):
        register(name, part)


def test_did_is_refused_where_it_would_change_nothing(tmp_path):
    extend.register_method("doubt", extend.Method(extend.erm_stage, has_auxiliary=True))
    with pytest.raises(UserError, match="would change nothing"):
        toy_run(toy_config("method=doubt+did"), tmp_path)


def test_a_layer_that_cannot_be_frozen_is_refused_and_does_not_train_on(tmp_path):
    class Careless(OneLayer):
        LAYERS = ("hidden1",)

    extend.register_backbone("wide", Careless)
    toy_run(toy_config("model=wide"), tmp_path)
    with pytest.raises(UserError, match="can't freeze 'hidden1'"):
        toy_run(toy_config("model=wide", backbone__frozen=1), tmp_path)


def test_a_copied_file_cannot_replace_a_method_unnoticed(tmp_path, monkeypatch):
    (tmp_path / "forked_methods").mkdir()
    for name in ("erm", "my_copy"):
        (tmp_path / f"forked_methods/{name}.py").write_text("METHODS = {'erm': __name__}")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(UserError, match=r"my_copy and another file both define 'erm'"):
        discover("forked_methods", "METHODS")
