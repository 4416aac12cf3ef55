import jax.numpy as jnp
import pytest

from rdbench_jax._platform import command
from rdbench_jax.main import main
from rdbench_jax.training.step import Step
from tests.tiny_runs import read_results, tiny_flags


def ask_for_petabytes(*_):
    jnp.zeros(2**48).block_until_ready()


@pytest.mark.slow
@pytest.mark.parametrize("seeds", ["", "0,1"])
def test_a_run_is_told_the_remedies_and_resumes_with_the_first(
    seeds, tmp_path, monkeypatch, capsys
):
    flags = [*tiny_flags("method=erm", sweep__seed=seeds, train__steps=5), f"--workdir={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr(Step, "advance", ask_for_petabytes)
        assert main(flags) == 1
    message = "".join(capsys.readouterr())
    assert "A device ran out of memory" in message
    assert "--config.train.rematerialize" in message
    assert main([*flags, "--config.train.rematerialize"]) == 0
    assert read_results(tmp_path)


def test_other_commands_are_not_told_of_flags_that_they_lack(capsys):
    assert command.run(ask_for_petabytes, []) == 1
    message = capsys.readouterr().err
    assert "JAX_PLATFORMS=cpu" in message
    assert "--config" not in message
