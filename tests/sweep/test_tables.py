"""The papers' configs, and the tables that `sweep.tables` writes."""

import collections

import numpy as np
import pytest

from rdbench_jax.main import main
from tests.tiny_runs import read_results, sweep_members, tiny_flags


@pytest.mark.parametrize("scale", ["frozen", "full"])
def test_rdbenchs_table_has_eight_sets_each_under_the_biases_that_it_admits(scale):
    biases = collections.defaultdict(set)
    for config in sweep_members(f"rdbench_paper:scale={scale},method=lff+did", {"seed": 0}):
        biases[config.data.name].add(config.bias)
        assert config.scale == ("small" if (config.model, scale) == ("mlp", "frozen") else scale)
    assert len(biases) == 8
    assert biases["cmnist"] == biases["cifar10c"] == {"lmlp", "hmlp", "hmhp", "unbiased"}
    assert biases["bar"] == biases["waterbirds"] == {"natural"}


@pytest.mark.slow
def test_every_form_has_the_runs_mean_and_a_row_for_the_missing_set(tmp_path, capsys):
    fields = {"sweep__benchmark": "digits_did,nico_did:scale=small", "data__dir": tmp_path}
    fields |= {"sweep__method": "erm,rwg", "sweep__seed": "0,1", "sweep__tables": "test.accuracy"}
    assert main([*tiny_flags(**fields), f"--workdir={tmp_path}/runs"]) == 0
    runs = (read_results(path) for path in tmp_path.glob("runs/digits_did-rwg-*"))
    mean = f"{100 * np.mean([run['test']['accuracy'] for run in runs]):.1f}"
    assert mean in capsys.readouterr().out
    for name in ("table.txt", "table.tex", "report.html"):
        text = (tmp_path / "runs" / name).read_text()
        assert all(part in text for part in (mean, "NICO", "Missing: see")), name
        assert str(tmp_path) not in text


def test_an_unknown_figure_is_refused_before_training(refusal):
    assert "test.accuracy" in refusal(*tiny_flags(sweep__seed="0,1", sweep__tables="test.acuracy"))
