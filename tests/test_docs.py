"""The Python in the README and the manual runs as printed."""

import re

import pytest

from rdbench_jax.configuration import load_config
from tests.tiny_runs import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_snippets(page):
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(snippet, names)
    return names


def test_the_readmes_snippets_measure_bias_and_train_it_away(capsys):
    names = run_snippets("README.md")
    prevalence, before, after = map(float, capsys.readouterr().out.split())
    assert prevalence == 1
    assert after < before / 3
    logits, _ = names["model"].apply(names["params"], names["x"])
    assert (logits.argmax(axis=1) == names["y"]).mean() > 0.8


def test_the_library_pages_monitor_sees_the_attribute():
    geometry = run_snippets("docs/library.md")["geometry"]
    assert geometry["normalized_w_ibmi"] > 0.5


def test_the_config_pages_recipe_loads(tmp_path):
    (recipe,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/configs.md").read_text(), re.DOTALL
    )
    (tmp_path / "mine.py").write_text(recipe)
    config = load_config(f"{tmp_path / 'mine.py'}:method=erm")
    assert (config.method, config.data.target) == ("erm", "Smiling")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_within_the_manual_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
