"""One suite over every registered method. A method's checks share its programs and one calm run."""

import ast
import functools
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest

from rdbench_jax import destroy, extend, losses, methods, metrics
from rdbench_jax.errors import Preempted, UserError
from rdbench_jax.evaluation.forward import forward
from rdbench_jax.evaluation.label_use import check_labels, group_label_uses
from rdbench_jax.methods import METHODS, MODIFIERS
from rdbench_jax.methods.networks import Networks
from rdbench_jax.runs.folder import Folder
from rdbench_jax.training.step import Step, build_steps
from rdbench_jax.training.train import train_stages
from tests.methods.toy import SCRAMBLED, TOY, UNLABELLED, toy_config, toy_run
from tests.tiny_runs import read_log

PLAIN = [name for name, method in METHODS.items() if not method.needs_did]
WITH_DID = ["lff+did", "jtt+did", "poe+did"]
GROUP_LABELS = {
    "group_dro": ["training"],
    "rwg": ["training"],
    "subg": ["training"],
    "dfr": ["retraining"],
    "lisa": ["training"],
    "coral": ["training"],
    "irm": ["training"],
    "logit_adjust": ["training"],
}


class Case(NamedTuple):
    config: object
    steps: list
    folder: object
    variables: object = None

    @property
    def networks(self):
        return self.steps[0].networks

    def train(self, folder, dataset=TOY):
        run = toy_run(self.config, folder, dataset, self.networks)
        # What validation measures is tested elsewhere, and is slow to compile.
        run.validate = lambda variables, guide: {}
        (selected,), _ = train_stages([run], [self.steps])
        return selected.variables


def logs(folder):
    return {str(p.relative_to(folder)): read_log(p.parent) for p in folder.rglob("metrics.jsonl")}


def assert_equal(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


@pytest.fixture(scope="module", params=[*PLAIN, *WITH_DID])
def calm(request, tmp_path_factory):
    config = toy_config(f"method={request.param}", train__selection="last")
    case = Case(config, build_steps(config, Networks(config, TOY)), tmp_path_factory.mktemp("calm"))
    return case._replace(variables=case.train(case.folder))


def test_it_learns_with_a_finite_loss_in_every_stage(calm):
    by_stage = logs(calm.folder)
    assert len(by_stage) == 1 + len(calm.networks.last.earlier())
    assert all(np.isfinite(line["train/loss"]) for log in by_stage.values() for line in log)
    last = by_stage["metrics.jsonl"]
    assert [line["step"] for line in last] == [10, 20, 30]
    assert last[-1]["train/loss"] < last[0]["train/loss"]
    logits, _ = forward(calm.config, calm.networks.predictor(calm.variables), TOY.prepare, TOY.test)
    assert np.mean(logits.argmax(axis=1) == TOY.test.labels) > 0.85


# One with a state, one with a guide, one that starts from an earlier stage, and one that chooses.
@pytest.mark.parametrize("calm", ["lff", "jtt", "self", "poe+did"], indirect=True)
def test_it_resumes_exactly_after_sigterm_in_each_stage(calm, tmp_path, monkeypatch):
    advance, interrupted = Step.advance, []

    def advance_and_interrupt_once(step, *arguments):
        if step not in interrupted:
            interrupted.append(step)
            signal.raise_signal(signal.SIGTERM)
        return advance(step, *arguments)

    monkeypatch.setattr(Step, "advance", advance_and_interrupt_once)
    for _ in logs(calm.folder):
        with pytest.raises(Preempted) as stop:
            calm.train(tmp_path)
        assert stop.value.step == 3
    assert_equal(calm.train(tmp_path), calm.variables)
    assert logs(tmp_path) == logs(calm.folder)


def test_scrambled_attributes_change_it_only_if_it_claims_group_labels(calm, tmp_path):
    claimed = group_label_uses(calm.config, calm.networks.last, TOY)
    assert claimed == GROUP_LABELS.get(calm.config.method, [])
    assert METHODS[calm.config.method.split("+")[0]].needs_attributes == bool(claimed)
    pairs = zip(
        *map(jax.tree.leaves, (calm.train(tmp_path, SCRAMBLED), calm.variables)), strict=True
    )
    assert all(np.array_equal(*pair) for pair in pairs) == (not claimed)


def test_it_is_refused_without_attributes_only_if_it_needs_them(calm):
    check = functools.partial(check_labels, calm.config, calm.networks.last, UNLABELLED)
    if calm.config.method in GROUP_LABELS:
        with pytest.raises(UserError, match=f"{calm.config.method}.* needs attribute labels"):
            check()
    else:
        check()


def test_it_takes_bfr(calm):
    """By tracing alone. tests/training/test_step.py runs each kind of loss with it."""
    config = toy_config(f"method={calm.config.method}+bfr")
    step = build_steps(config, Networks(config, TOY))[-1]
    assert len(step.stage.earlier()) == len(calm.networks.last.earlier())
    assert "training" in group_label_uses(config, step.stage, TOY)
    logged = {name.removeprefix("train/") for name in read_log(calm.folder)[0]} - {"step"}
    guide = Folder(calm.folder).guide()
    window = jax.eval_shape(lambda: step.init(TOY, 0, guide, calm.variables)).window
    assert window.keys() > {*logged, "bfr"}


@pytest.mark.parametrize("name", sorted({*METHODS, *MODIFIERS} - {"bed"}))
def test_a_built_in_one_imports_only_what_users_can(name):
    file = Path(methods.__file__).with_name({"bel": "bias_ensemble"}.get(name, name) + ".py")
    public = {id(getattr(extend, name)) for name in extend.__all__}
    public |= {id(module) for module in (destroy, losses, metrics)}
    imported = [
        (node.module, alias.name)
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rdbench_jax")
        for alias in node.names
    ]
    assert imported
    assert [n for m, n in imported if id(getattr(sys.modules[m], n)) not in public] == []
