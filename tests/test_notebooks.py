"""The notebooks run from top to bottom, and show what their text says."""

import re

import nbclient
import nbformat
import pytest

from tests.tiny_runs import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def outputs(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def run(name):
        notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
        nbclient.execute(notebook, cwd=tmp_path)
        found = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return "".join(
            o.get("text") or o.data.get("text/html") or o.data["text/plain"] for o in found
        )

    return run


def test_the_audit_finds_the_planted_shortcut(outputs):
    text = " ".join(outputs("audit_a_model.ipynb").split())
    assert "Prevalence: 100.0%" in text
    assert "<td>odd</td><td>blue</td>" in text
    own, fresh = map(float, re.search(r"Worst group ([\d.]+) \[.*?\] ([\d.]+)", text).groups())
    assert max(own, fresh) < 70
    assert float(re.search(r"Linear probe ([\d.]+)", text)[1]) > 90
    assert "<Figure size" in text


def test_bfr_and_did_each_raise_the_worst_group(outputs):
    text = outputs("bfr_and_did_in_your_loop.ipynb")
    worst = {name: float(v) for name, v in re.findall(r"(\w+): worst group ([\d.]+)", text)}
    assert min(worst["bfr"], worst["did"]) > worst["erm"] + 0.05
