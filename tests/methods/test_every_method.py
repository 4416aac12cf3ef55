"""One suite over every registered method. A method's checks share its programs and one calm run."""

import functools
import signal
from typing import NamedTuple

import jax
import numpy as np
import pytest
from etils import epath

from rdbench_jax.errors import Preempted, UserError
from rdbench_jax.evaluation.handover import read_guide
from rdbench_jax.evaluation.label_use import check_stages, group_label_uses
from rdbench_jax.methods import METHODS
from rdbench_jax.methods.networks import Reading
from rdbench_jax.runs.journal import Run
from rdbench_jax.training.loop import train
from rdbench_jax.training.trainer import Trainer
from tests.methods.toy import SCRAMBLED, TOY, UNLABELLED, toy_config
from tests.tiny_runs import read_log

PLAIN = [name for name, method in METHODS.items() if not method.needs_did]
WITH_DID = [
    pytest.param(f"{name}+did", marks=[] if method.needs_did else pytest.mark.slow)
    for name, method in METHODS.items()
    if method.has_auxiliary
]
GROUP_LABELS = {
    "group_dro": ["training"],
    "rwg": ["training"],
    "subg": ["training"],
    "dfr": ["retraining"],
}


class Case(NamedTuple):
    config: object
    trainer: Trainer
    folder: object
    variables: object = None

    def train(self, folder, dataset=TOY):
        run = Run(self.config, dataset, lambda variables, **_: {}, epath.Path(folder))
        return train(self.trainer, [run])[0].variables


def logs(folder):
    return {str(p.relative_to(folder)): read_log(p.parent) for p in folder.rglob("metrics.jsonl")}


def assert_equal(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


@pytest.fixture(scope="module", params=[*PLAIN, *WITH_DID])
def calm(request, tmp_path_factory):
    config = toy_config(f"method={request.param}", train__selection="last")
    case = Case(config, Trainer(config, TOY), tmp_path_factory.mktemp("calm"))
    return case._replace(variables=case.train(case.folder))


def test_it_learns_with_a_finite_loss_in_every_stage(calm):
    by_stage = logs(calm.folder)
    assert len(by_stage) == 1 + len(calm.trainer.stage.earlier())
    assert all(np.isfinite(line["train/loss"]) for log in by_stage.values() for line in log)
    last = by_stage["metrics.jsonl"]
    assert [line["step"] for line in last] == [10, 20, 30]
    assert last[-1]["train/loss"] < last[0]["train/loss"]
    predictor = calm.trainer.predictor(calm.variables)
    logits = predictor.run(TOY.test, TOY.prepare, Reading(128), ["logits"])["logits"]
    assert np.mean(logits.argmax(axis=1) == TOY.test.labels) > 0.85


def test_it_resumes_exactly_after_sigterm_in_each_stage(calm, tmp_path, monkeypatch):
    advance, interrupted = Trainer.advance, []

    def advance_and_interrupt_once(trainer, *arguments):
        if trainer not in interrupted:
            interrupted.append(trainer)
            signal.raise_signal(signal.SIGTERM)
        return advance(trainer, *arguments)

    monkeypatch.setattr(Trainer, "advance", advance_and_interrupt_once)
    for _ in logs(calm.folder):
        with pytest.raises(Preempted) as stop:
            calm.train(tmp_path)
        assert stop.value.step == 3
    assert_equal(calm.train(tmp_path), calm.variables)
    assert logs(tmp_path) == logs(calm.folder)


def test_scrambled_attributes_change_it_only_if_it_claims_group_labels(calm, tmp_path):
    claimed = group_label_uses(calm.config, calm.trainer.stage)
    assert claimed == GROUP_LABELS.get(calm.config.method, [])
    pairs = zip(
        *map(jax.tree.leaves, (calm.train(tmp_path, SCRAMBLED), calm.variables)), strict=True
    )
    assert all(np.array_equal(*pair) for pair in pairs) == (not claimed)


def test_it_is_refused_without_attributes_only_if_it_needs_them(calm):
    check = functools.partial(check_stages, calm.config, calm.trainer.stage, UNLABELLED)
    if calm.config.method in GROUP_LABELS:
        with pytest.raises(UserError, match=f"{calm.config.method} .* needs attribute labels"):
            check()
    else:
        check()


def test_it_takes_bfr(calm):
    """By tracing alone. tests/training/test_step.py runs each kind of loss with it."""
    config = toy_config(f"method={calm.config.method}+bfr")
    trainer, guide = Trainer(config, TOY), read_guide(calm.folder)
    assert len(trainer.stage.earlier()) == len(calm.trainer.stage.earlier())
    assert "training" in group_label_uses(config, trainer.stage)
    logged = {name.removeprefix("train/") for name in read_log(calm.folder)[0]} - {"step"}
    window = jax.eval_shape(lambda: trainer.init(TOY, 0, guide)).window
    assert window.keys() > {*logged, "bfr"}
