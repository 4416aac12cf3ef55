"""What a sweep does about data that isn't there, and what --dry-run tells of it."""

import pytest

from rdbench_jax.main import main
from tests.tiny_runs import contents, read_results, tiny_flags


@pytest.fixture
def command(tmp_path, training, capsys):
    def run(*flags, benchmarks="digits_did,bar_did:scale=small"):
        fields = {"sweep__benchmark": benchmarks, "data__dir": tmp_path}
        status = main([*tiny_flags("method=erm", **fields), f"--workdir={tmp_path}/runs", *flags])
        return status, capsys.readouterr()

    return run


def test_a_missing_set_is_a_row_that_says_where_to_get_it(command, training, tmp_path):
    status, printed = command()
    assert (status, training.runs) == (0, ["digits_did-erm-hmlp-mlp-seed0"])
    assert len(read_results(tmp_path / "runs")["rows"]) == 1
    assert printed.out.splitlines()[-1].split()[:4] == ["BAR", "natural", "Missing:", "see"]
    assert "bar is left out" in printed.err


def test_a_sweep_with_no_data_at_all_is_refused(command, tmp_path):
    assert command(benchmarks="bar_did:scale=small")[0] == 1
    assert not (tmp_path / "runs").exists()


def test_a_dry_run_lists_what_is_left_and_writes_nothing(command, training, tmp_path):
    def planned(*flags):
        status, printed = command("--dry-run", *flags)
        assert status == 0
        rows = (line.split(maxsplit=1) for line in printed.out.splitlines() if "-seed" in line)
        return [" ".join(state.split()) for _, state in rows]

    assert planned() == ["to train at hand", "to train not at hand"]
    assert not (tmp_path / "runs").exists()
    command()
    before = contents(tmp_path / "runs")
    assert planned("--config.sweep.seed=0,1")[:2] == ["finished at hand", "to train at hand"]
    assert (contents(tmp_path / "runs"), len(training.runs)) == (before, 1)
