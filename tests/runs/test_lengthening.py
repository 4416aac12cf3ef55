"""More train.steps continue a finished run, if that equals the longer run."""

import dataclasses

import numpy as np
import pytest

from rdbench_jax import extend, methods
from rdbench_jax.data import DatasetCache
from rdbench_jax.errors import UserError
from rdbench_jax.experiment import run_experiment
from rdbench_jax.main import main
from rdbench_jax.runs.finding import find_runs
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.provenance import Digests
from rdbench_jax.runs.run import open_run
from tests.report.fakes import fake_results, store_run
from tests.tiny_runs import contents, read_log, read_results, tiny_config, tiny_flags


def annealed(config, task):
    """It reads the length only when its loss is traced."""
    plain = extend.erm_stage(config, task)

    def loss(outputs, state, batch):
        evaluation = plain.loss(outputs, state, batch)
        return evaluation._replace(loss=evaluation.loss / config.train.steps)

    return dataclasses.replace(plain, loss=loss)


@pytest.mark.parametrize(
    ("method", "fields", "cause"),
    [
        ("erm", {"optimizer__schedule": "cosine"}, "optimizer.schedule=cosine"),
        ("jtt", {}, "the length of an earlier stage"),
        ("disent", {}, "in disent, a setting follows train.steps"),
        ("annealed", {}, "in annealed, a setting follows train.steps"),
    ],
)
def test_a_run_that_depends_on_its_length_is_refused(tmp_path, monkeypatch, method, fields, cause):
    monkeypatch.setitem(methods.METHODS, "annealed", extend.Method(annealed))
    short = tiny_config(f"method={method}", **fields)
    digests = Digests.of(short, DatasetCache().load(short))
    store_run(tmp_path, short, fake_results(short), " ".join(digests))
    before = contents(tmp_path)
    with pytest.raises(UserError, match=cause):
        run_experiment(tiny_config(f"method={method}", train__steps=80, **fields), tmp_path)
    assert contents(tmp_path) == before


def test_fewer_steps_or_another_field_as_well_are_refused(tmp_path, capsys):
    store_run(tmp_path, tiny_config("method=erm"))
    for fields, cause in (
        ({"train__steps": 20}, "train.steps: 40 there"),
        ({"train__steps": 80, "seed": 1}, "seed: 0 there"),
    ):
        assert main([*tiny_flags("method=erm", **fields), f"--workdir={tmp_path}"]) == 1
        assert cause in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "steps", "start", "fields"),
    [
        ("jtt", 27, 27, {"jtt__steps": 5}),
        ("erm", 27, 20, {"train__selection": "val_accuracy"}),
        ("dfr", 20, 10, {"train__selection": "val_accuracy", "dfr__fits": 1}),
    ],
)
def test_a_continued_run_equals_one_trained_at_once(tmp_path, capsys, method, steps, start, fields):
    def train(folder, steps):
        flags = tiny_flags(f"method={method}", train__steps=steps, **fields)
        assert main([*flags, f"--workdir={folder}"]) == 0
        return read_results(folder)

    continued, whole = tmp_path / "continued", tmp_path / "whole"
    short, log = train(continued, steps), read_log(continued)
    capsys.readouterr()
    results = train(continued, 40)
    assert f"Resuming from step {start}." in capsys.readouterr().err
    assert results == train(whole, 40) != short
    assert read_log(continued) == read_log(whole)
    own, expected = (
        np.load(f / "predictions.npz")["test_probabilities"] for f in (continued, whole)
    )
    np.testing.assert_array_equal(own, expected)

    kept = continued / f"steps-{steps}"
    assert (read_results(kept), read_log(kept)) == (short, log)
    assert open_run(kept)[1].step == short["selection"]["step"]
    assert [run.config.train.steps for run in find_runs([continued]).runs] == [40]


@pytest.mark.slow
def test_a_searchs_trials_and_reported_runs_go_on(tmp_path):
    def sweep(folder, steps):
        fields = {"sweep__trials": 1, "sweep__rule": "val_accuracy", "train__steps": steps}
        assert main([*tiny_flags("method=erm", **fields), f"--workdir={tmp_path / folder}"]) == 0
        return read_results(tmp_path / folder)

    assert sweep("continued", 20) != sweep("continued", 40) == sweep("whole", 40)
    kept = list((tmp_path / "continued").rglob("steps-20"))
    assert [Folder(path).stored().config.train.steps for path in kept] == [20, 20]
