"""A head that stops short of its optimum gives no figure anywhere."""

import numpy as np
import pytest

from rdbench_jax import audit, stress
from rdbench_jax.diagnostics import quasi_newton
from rdbench_jax.errors import UserError
from rdbench_jax.main import main
from tests.tiny_runs import read_results, tiny_flags

RNG = np.random.default_rng(0)
Y, A = RNG.integers(2, size=(2, 400))
X = RNG.normal(np.c_[Y, A])


@pytest.fixture(autouse=True)
def _one_step(monkeypatch):
    monkeypatch.setattr(quasi_newton, "_MOST_STEPS", 1)


def test_the_stress_test_and_the_features_audit_stop(tmp_path, capsys):
    with pytest.raises(UserError, match="didn't converge at C = 2"):
        stress.stress_test((X[:200], Y[:200], A[:200]), (X[200:], Y[200:], A[200:]), inverse_l2=2)
    np.savez(tmp_path / "f.npz", features=X, labels=Y, attributes=A)
    assert audit.main([f"--features={tmp_path}/f.npz", f"--json={tmp_path}/a.json"]) == 1
    assert "didn't converge" in capsys.readouterr().err
    assert not (tmp_path / "a.json").exists()


def test_a_run_finishes_without_its_stress_test_and_says_why(tmp_path):
    flags = tiny_flags("method=erm", stress__enabled=True, stress__probes=False, train__steps=5)
    assert main([*flags, f"--workdir={tmp_path}"]) == 0
    results = read_results(tmp_path)
    assert results["test"]["accuracy"] > 0
    assert (results["stress"], results["balanced_head"]) == (None, None)
    assert any("didn't converge" in note for note in results["notes"])
    assert not any(name.startswith("head_") for name in np.load(tmp_path / "predictions.npz"))
