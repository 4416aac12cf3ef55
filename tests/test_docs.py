"""The Python in the README and the manual runs as printed."""

import re
from pathlib import Path

import pytest

from benchmarks import results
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


@pytest.mark.slow
def test_the_library_pages_snippets_find_what_they_plant():
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    names = run_snippets("docs/library.md")
    assert len(plt.get_fignums()) == 2
    plt.close("all")
    first, *_, last = names["history"].normalized_w_ibmi
    assert last < first / 3
    assert names["gap"] > 0.3


def test_the_config_pages_recipe_loads(tmp_path):
    (recipe,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/training.md").read_text(), re.DOTALL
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


def test_the_script_has_a_place_for_each_table_and_replaces_nothing_else():
    marks = re.findall(r"<!-- table: (\w+) -->\n\n\|", "".join(map(Path.read_text, results.PAGES)))
    assert sorted(marks) == sorted(results.TABLES)
    page = "<!-- table: a -->\n\n| old |\n| 1 |\n\n| other |\n"
    expected = "<!-- table: a -->\n\n| x | y |\n| --- | --- |\n| 2\\* | |\n\n| other |\n"
    assert results.fill(page, "a", iter([("x", "y"), ("2\\*", "")])) == expected
