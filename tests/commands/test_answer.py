"""What a command prints by default, and which method and baseline `custom` picks."""

import numpy as np
import pytest

from rdbench_jax import audit
from rdbench_jax.configuration import load_config
from rdbench_jax.main import main
from tests.tiny_runs import read_results


def write(path, *left_out):
    """The user's own predictions follow the attribute, which misleads in half of the test rows."""
    rng, split = np.random.default_rng(0), np.repeat([0, 1, 2], [1500, 300, 600])
    labels = rng.integers(2, size=len(split))
    values = labels ^ (rng.random(len(split)) < np.where(split == 2, 0.5, 0.05))
    features = rng.normal(size=(len(split), 4))
    features[:, :2] += np.stack([2 * labels, 4 * values], axis=1)
    arrays = {"labels": labels, "attributes": values, "split": split, "predictions": values}
    np.savez(path, features=features, **{k: v for k, v in arrays.items() if k not in left_out})
    return str(path)


def printed(capsys):
    text = "".join(reversed(capsys.readouterr()))
    assert text.count("\n") <= 25, text
    return text


@pytest.mark.parametrize(("left_out", "baseline"), [((), "your model"), (["predictions"], "ERM")])
def test_a_run_says_on_one_screen_and_on_a_page_whether_it_is_better(
    tmp_path, capsys, left_out, baseline
):
    flags = [
        f"--config.data.path={write(tmp_path / 'f.npz', *left_out)}",
        f"--workdir={tmp_path}/run",
    ]
    assert (
        main(
            [
                "--config=custom",
                "--noconfig.stress.enabled",
                "--config.optimizer.learning_rate=0.02",
                *flags,
            ]
        )
        == 0
    )
    text, page = printed(capsys), (tmp_path / "run/report.html").read_text()
    assert "The method is group_dro, because the data has attribute labels" in text
    verdict = f"Better than {baseline} on the worst group"
    assert verdict in text
    assert page.index(verdict) < page.index('class="bars"') < page.index("<table")
    assert str(tmp_path) not in page
    if not left_out:
        assert read_results(tmp_path / "run")["original"]["test"]["worst_group_accuracy"] == 0


def test_without_attribute_labels_the_method_is_erm(tmp_path):
    path = write(tmp_path / "f.npz", "attributes")
    assert load_config("custom", {"data.path": path}).method == "erm"


@pytest.mark.slow
def test_an_audit_fits_one_screen(tmp_path, capsys):
    assert audit.main([f"--features={write(tmp_path / 'f.npz')}"]) == 0
    assert "method=group_dro" in printed(capsys)


@pytest.mark.slow
def test_the_quickstart_shows_both_papers_effects(tmp_path, capsys):
    assert main(["--config=quickstart", "--noconfig.stress.probes", f"--workdir={tmp_path}"]) == 0
    rows = {line.split()[0]: line for line in printed(capsys).splitlines() if " ± " in line}
    assert max(map(len, rows.values())) <= 100
    assert "*" in rows["poe+did"].split()[4]
    assert rows["group_dro+bfr"].endswith("*")
    assert not rows["group_dro"].endswith("*")
