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
        return "".join(o.get("text") or o.data.get("text/html", "") for o in found)

    return run


def test_the_audit_finds_the_planted_shortcut(outputs):
    text = " ".join(outputs("audit_a_model.ipynb").split())
    assert "prevalence: 1.0" in text
    assert "<td>odd</td><td>blue</td>" in text
    assert "So the features carry the attribute" in text


def test_bfr_and_did_each_raise_the_worst_group(outputs):
    text = outputs("bfr_and_did_in_your_loop.ipynb")
    worst = {name: float(v) for name, v in re.findall(r"(\w+): worst group ([\d.]+)", text)}
    assert min(worst["bfr"], worst["did"]) > worst["erm"] + 0.05
