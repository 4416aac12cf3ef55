import csv
import json
import shutil

import numpy as np
import pytest

from rdbench_jax.configuration import load_config
from rdbench_jax.data import DATASETS, DatasetCache
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.report.__main__ import main
from tests.full_disk import files_limited_to
from tests.report.fakes import fake_results, store_run
from tests.report.test_page import HOSTILE, Page
from tests.tiny_runs import tiny_config


@pytest.fixture
def store(tmp_path):
    def write(name, options="method=erm", accuracy=0.5, fingerprint="f", change=None, **fields):
        config = tiny_config(options, **fields)
        results = fake_results(config, accuracy) if accuracy else None
        if change:
            change(results)
        store_run(tmp_path / "runs" / name, config, results, fingerprint)
        return tmp_path / "runs" / name

    return write


@pytest.fixture
def report(tmp_path, capsys):
    """Gives the terminal's text and the CSV's rows."""

    def run(*arguments):
        assert main([str(tmp_path / "runs"), *map(str, arguments), f"--csv={tmp_path}/t.csv"]) == 0
        with open(tmp_path / "t.csv", encoding="utf-8") as file:
            return capsys.readouterr().out, list(csv.DictReader(file))

    return run


def test_seeds_are_pooled_into_a_mean_and_a_sample_deviation(store, report, tmp_path):
    for seed, accuracy in enumerate((0.2, 0.4, 0.9)):
        store(f"erm{seed}", seed=seed, accuracy=accuracy, train__checkpoint_every=seed + 1)
    store("lff", "method=lff", 0.7, train__selection="val_accuracy")
    text, (erm, lff) = report(f"--latex={tmp_path}/t.tex", f"--markdown={tmp_path}/t.md")
    assert float(erm["test.accuracy.mean"]) == pytest.approx(0.5)
    assert float(erm["test.accuracy.std"]) == pytest.approx(0.13**0.5)
    assert (erm["num_seeds"], erm["seeds"], erm["group_labels_used"]) == ("3", "0 1 2", "nowhere")
    assert (lff["test.accuracy.std"], lff["selection"]) == ("", "val_accuracy")
    assert "conflicting" not in text
    assert "50.0 ± 36.1" in text
    assert "50.0 ± 36.1" in (tmp_path / "t.md").read_text(encoding="utf-8")
    assert r"ERM & 3 & 50.0 $\pm$ 36.1" in (tmp_path / "t.tex").read_text()


@pytest.mark.parametrize(
    ("difference", "shown"),
    [
        ({"train__steps": 80}, ["train.steps=40", "train.steps=80"]),
        ({"fingerprint": "g"}, ["data.fingerprint=f", "data.fingerprint=g"]),
        (
            {"train__sampler": "class_balanced"},
            ["train.sampler=uniform", "train.sampler=class_balanced"],
        ),
    ],
)
def test_runs_that_differ_are_kept_apart_and_say_how(store, report, difference, shown):
    store("a")
    store("b", seed=1, **difference)
    assert [row["settings"] for row in report()[1]] == shown


def test_a_field_that_a_method_never_reads_is_not_on_its_row(store, report):
    for seed, step_size in enumerate((0.01, 0.1)):
        for method in ("erm", "group_dro"):
            store(f"{method}{seed}", f"method={method}", seed=seed, group_dro__step_size=step_size)
    assert [(row["method"], row["seeds"], row["settings"]) for row in report()[1]] == [
        ("erm", "0 1", ""),
        ("group_dro", "0", "group_dro.step_size=0.01"),
        ("group_dro", "1", "group_dro.step_size=0.1"),
    ]


def test_runs_on_photographs_of_equal_lengths_are_pooled_only_if_the_contents_agree(store, report):
    store("old", fingerprint="f")
    store("new", seed=1, fingerprint="f one")
    assert [row["seeds"] for row in report()[1]] == ["0 1"]
    store("other", seed=2, fingerprint="f two")
    assert sorted(row["seeds"] for row in report()[1]) == ["0", "1", "2"]


def test_a_flag_may_be_abbreviated(store, report, tmp_path):
    store("a")
    report("--l", tmp_path / "t.tex", "--p", "--no", "--verbosity=-1")
    assert "tabular" in (tmp_path / "t.tex").read_text()


def test_one_run_is_not_captioned_as_a_mean(store, report):
    store("a", seed=3)
    text, _ = report("--figures=validation.accuracy")
    assert "Validation accuracy in %, from one run each, with seed 3" in text
    assert "±" not in text


@pytest.mark.parametrize(
    ("data", "validation", "uses"),
    [("digits", 5, "selection"), ("custom", 50, "selection"), ("custom", 5, "nowhere")],
)
def test_an_old_run_is_marked_and_its_selection_is_judged_again(
    store, report, data, validation, uses
):
    def make_old(results):
        del results["versions"]
        results["run"]["data"] = data
        held_out = [[100 - validation, validation], [validation, 100 - validation]]
        results["data"]["counts"] = {"train": [[950, 50], [50, 950]], "validation": held_out}

    store("a", change=make_old, train__selection="val_accuracy")
    text, (row,) = report()
    assert row["group_labels_used"] == uses
    assert "erm: Version 0.1.0 wrote" in text


@pytest.mark.parametrize("accuracy", [0.5, None])
def test_a_runs_own_table_is_never_overwritten(store, tmp_path, capsys, monkeypatch, accuracy):
    (tmp_path / "people.csv").write_text("y,x\n")
    store("finished", seed=1)
    path = store("a", accuracy=accuracy) / "config.json"
    config = json.loads(path.read_text())
    config["data"] |= {"dir": str(tmp_path), "path": "people.csv"}
    path.write_text(json.dumps(config))
    monkeypatch.chdir(tmp_path / "runs")
    assert main([".", "--csv=../people.csv"]) == 1
    assert "is an input" in capsys.readouterr().err
    assert (tmp_path / "people.csv").read_text() == "y,x\n"


def test_a_full_disk_leaves_every_earlier_output_as_it_was(store, tmp_path, capsys):
    store("a")
    outputs = {"csv": tmp_path / "t.csv", "html": tmp_path / "page.html"}
    for path in outputs.values():
        path.write_text("good")
    flags = [f"--{form}={path}" for form, path in outputs.items()]
    with files_limited_to(10_000):
        assert main([str(tmp_path / "runs"), *flags]) == 1
    assert "page.html couldn't be written" in capsys.readouterr().err
    assert [path.read_text() for path in sorted(tmp_path.glob("*.*"))] == ["good", "good"]


def test_an_unequal_budget_between_methods_is_shown(store, report):
    store("a")
    store("b", "method=group_dro")
    store("c", "method=lff", train__steps=80)
    text, rows = report()
    assert [row["settings"] for row in rows] == ["", "", "train.steps=80"]
    assert "Unless shown: train.steps=40." in text


def test_no_run_or_seed_counts_twice(store, report, tmp_path):
    first = store("a", accuracy=0.2)
    store("b", accuracy=0.9)
    shutil.copytree(first, first.with_name("c"))
    (tmp_path / "link").symlink_to(first)
    text, (row,) = report(first, tmp_path / "link")
    assert (row["num_seeds"], row["test.accuracy.mean"]) == ("1", "0.2")
    assert text.count("has the config and seed of") == 2
    assert text.count("but other figures") == 1


def test_what_is_left_out_is_named(store, report):
    store("good")
    store("going", seed=1, accuracy=None)
    (store("cut", seed=2) / "results.json").write_text('{"format_')
    (store("orphan", seed=3) / "config.json").unlink()
    failure = {"format_version": 1, "message": "Out of \x1b[2Jmemory"}
    (store("broken", seed=4, accuracy=None) / "failure.json").write_text(json.dumps(failure))
    text, (row,) = report()
    assert row["seeds"] == "0"
    for expected in ("runs/going.", "cut/results.json is truncated", "orphan has no config.json"):
        assert expected in text
    assert r"broken. Out of \x1b[2Jmemory" in text


def test_a_run_stored_before_a_field_existed_pools_with_newer_ones(store, report):
    path = store("old") / "config.json"
    config = json.loads(path.read_text())
    del config["backbone"], config["sweep"]["rule"], config["sweep"]["tuning_seed"]
    path.write_text(json.dumps(config))
    store("new", seed=1)
    assert [row["seeds"] for row in report()[1]] == ["0 1"]


def test_a_users_own_method_is_reported_without_its_module(store, report):
    path = store("a") / "config.json"
    path.write_text(path.read_text().replace('"method": "erm"', '"method": "=mine"'))
    assert [row["method"] for row in report()[1]] == ["'=mine"]


def test_a_figure_that_one_seed_lacks_has_no_mean_and_gaps_are_shown(store, report):
    def watermark(results):
        results["test"] |= {"shifted_accuracy": 0.25}
        results["gaps"] = {"shift": -0.125}

    store("a", change=watermark)
    store("b", "method=lff", change=watermark)
    store("c", "method=lff", seed=1)
    text, (erm, lff) = report()
    assert (erm["test.shifted_accuracy.mean"], erm["gaps.shift.mean"]) == ("0.25", "-0.125")
    assert lff["test.shifted_accuracy.mean"] == lff["gaps.shift.mean"] == ""
    assert "-12.5" in text


def test_a_pivot_has_a_column_for_each_bias(store, report):
    store("a", "method=erm,bias=hmhp", 0.2)
    store("b", "method=erm,bias=lmlp", 0.4)
    store("c", "method=lff,bias=lmlp", 0.8)
    text, _ = report("--pivot", "--figures=test.worst_group_accuracy")
    assert [line.split() for line in text.splitlines()[-2:]] == [
        ["erm", "last", "nowhere", "1", "10.0", "20.0"],
        ["lff", "last", "nowhere", "1", "-", "40.0"],
    ]


def test_a_pivot_keeps_a_method_on_one_line_and_says_where_it_read_group_labels(store, report):
    store("a", "method=lff+did,bias=hmhp", 0.2)
    store(
        "b",
        "method=lff+did,bias=lmlp",
        0.4,
        change=lambda r: r.update(group_labels_used=["training"]),
    )
    text, _ = report("--pivot")
    (line,) = (line for line in text.splitlines() if line.startswith("lff+did"))
    assert line.split()[2:] == ["training", "(on", "digits)", "1", "20.0", "40.0"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["nowhere"], "is no folder"),
        (["empty"], "holds no run"),
        (["runs/going"], "no finished run"),
        (["runs", "--figures=test.acuracy"], "Did you mean test.accuracy"),
        (["runs", "--csv=runs/a/results.json"], "a run's own file"),
        (["runs", "--csv=x", "--html=x"], "Two outputs are both"),
        (["runs", "--html=gs://bucket/page.html"], "local files"),
    ],
)
def test_a_mistake_is_named(store, tmp_path, capsys, monkeypatch, arguments, expected):
    store("a")
    store("going", seed=1, accuracy=None)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)
    assert main(arguments) == 1
    assert expected in capsys.readouterr().err


def test_the_page_has_each_plot_and_examples_only_on_request(report, tmp_path):
    config = tiny_config("method=lff+did")
    results = fake_results(config, classes=HOSTILE[2:], values=("$x$", "y", "z"))
    store_run(tmp_path / "runs", config, results, DatasetCache().load(config).fingerprint)
    report(f"--html={tmp_path}/page.html")
    assert len(Page((tmp_path / "page.html").read_text(encoding="utf-8")).pictures()) == 5
    report(f"--html={tmp_path}/page.html", "--examples")
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    joint, groups, heads, weights, geometry, examples = page.pictures()
    assert {"$x$", "猫"} <= {*joint} & {*groups}
    assert "Fresh biased head" in heads
    assert "neutral" in weights
    assert "backbone" in geometry
    assert "pixel_shuffle" in examples


def test_the_page_does_without_attributes_and_without_the_data(store, report, tmp_path):
    def unlabelled(results):
        results |= fake_results(tiny_config("method=lff+did"), values=("unlabelled",))
        results |= {"stress": None, "geometry": {}, "intervals": {"test": {}, "validation": {}}}
        results["test"]["worst_group_accuracy"] = results["data"]["prevalence"] = None

    (store("a", "method=lff+did", change=unlabelled) / "metrics.jsonl").unlink()
    _, (row,) = report(f"--html={tmp_path}/page.html", "--examples")
    assert row["test.worst_class_accuracy.mean"] == "0.5"
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert len(page.pictures()) == 2
    assert any(text.startswith("No examples of digits.") for text in page.text)


def test_a_tables_examples_keep_the_suspect_column(store, report, tmp_path, monkeypatch):
    rows = np.arange(40)
    split = Split({"x": np.stack([rows, rows], axis=1).astype(np.float32)}, rows % 2, rows // 20)
    names = {"class_names": ("a", "b"), "attribute_names": ("x", "y")}
    names |= {"column_names": ("sex", "age"), "suspect_columns": np.array([True, False])}
    table = Dataset(
        split, split, split, prepare=lambda x: x["x"], fingerprint="f", modality="table", **names
    )
    monkeypatch.setitem(DATASETS, "digits", DATASETS["digits"]._replace(load=lambda _: table))
    (store("a", "method=lff+did", did__transform="column_shuffle") / "metrics.jsonl").unlink()
    report(f"--html={tmp_path}/page.html", "--examples")
    cells = Page((tmp_path / "page.html").read_text(encoding="utf-8")).text
    changes = [len(set(cell.split(" → "))) > 1 for cell in cells if " → " in cell]
    assert changes[:3] == [False] * 3
    assert any(changes[3:])


def test_a_note_names_the_bias_unless_it_holds_for_all(store, report):
    store("a", "method=bel,bias=hmlp", change=lambda r: r.update(notes=["Always.", "Once."]))
    store("b", "method=bel,bias=hmhp", change=lambda r: r.update(notes=["Always."]))
    text, _ = report()
    assert text.count("Always.") == text.count("bel: Always.") == 1
    assert "bel (digits hmlp): Once." in text


def test_what_all_methods_share_is_said_once_and_names_no_row(store, report, tmp_path):
    for method in ("erm", "lff", "jtt"):
        for bias, notes, others in (("hmlp", ["All.", "Some."], ""), ("hmhp", ["All."], "size")):
            store(
                method + bias,
                f"method={method},bias={bias}",
                change=lambda r, notes=notes: r.update(notes=notes),
                stress__cross_targets=others,
            )
    text, rows = report(f"--latex={tmp_path}/t.tex")
    assert [line for line in text.splitlines() if line.endswith(("All.", "Some."))] == [
        "All.",
        "digits hmlp: Some.",
    ]
    assert {row["settings"] for row in rows} == {""}
    assert "cross" not in (tmp_path / "t.tex").read_text()


def with_the_gap(results):
    results["stress"] |= {"class_balanced_worst_group_accuracy": 0.61, "shortcut_gap": 0.234}
    results["stress"] |= {"cross_probe_accuracy": 0.77, "cross_probe_worst_group_accuracy": 0.7}
    results["stress_by_c"] = {"0.01_shortcut_gap": 0.125}
    results["intervals"]["stress_by_c"] = None


def test_the_gap_and_another_target_stand_beside_the_fresh_head(store, report, tmp_path):
    store("new", change=with_the_gap)
    store("old", "method=lff")
    store("pooled_new", "method=jtt", change=with_the_gap)
    store("pooled_old", "method=jtt", seed=1)
    text, rows = report(f"--markdown={tmp_path}/t.md")
    assert [row["stress.shortcut_gap.mean"] for row in rows] == ["0.234", "", ""]
    assert "two groups of one class" in text
    table = " ".join((tmp_path / "t.md").read_text(encoding="utf-8").split())
    titles = "Fresh head for probe | Class-balanced head worst group | Shortcut gap"
    assert f"| Fresh head worst group | {titles} |" in table
    assert "| 10.0 | 77.0 | 61.0 | 23.4 |" in table
    text, rows = report("--figures=stress_by_c.0.01_shortcut_gap", "--pivot")
    assert "Shortcut gap at C = 0.01." in text
    assert "12.5" in text


def test_fresh_heads_at_another_c_are_never_compared_silently(store, report, tmp_path):
    store("a", stress__enabled=True)
    assert "fresh heads at C = 1)" in report()[0]
    # Each model has one C, so it is no setting that tells like rows apart.
    store("b", "method=erm,model=cnn", stress__enabled=True, stress__inverse_l2=0.01)
    text, rows = report(f"--markdown={tmp_path}/t.md")
    assert [row["inverse_l2"] for row in rows] == ["1.0", "0.01"]
    assert "Compare only rows with the same C" in text
    assert "| 0.01 | last |" in " ".join((tmp_path / "t.md").read_text(encoding="utf-8").split())
    assert "same C" not in report("--figures=test.accuracy")[0]
    store("c", seed=1, stress__enabled=True, stress__inverse_l2=0.1)
    assert [row["seeds"] for row in report()[1]] == ["0", "0", "1"]


def test_latex_longer_than_a_page_goes_on_and_names_each_task(report, tmp_path):
    for target, bias, count in (("Bald", "natural", 40), ("Smiling", "hmhp", 34)):
        for steps in range(1, count + 1):
            fields = {"data.target": target, "train.steps": steps}
            config = load_config(f"celeba_bfr:method=erm,bias={bias}", fields)
            store_run(tmp_path / "runs" / f"{target}{steps}", config, fake_results(config), target)
    report(f"--latex={tmp_path}/t.tex")
    pages = (tmp_path / "t.tex").read_text().split(r"\begin{table}")[1:]
    rows = [page.count("ERM") for page in pages]
    assert (sum(rows), max(rows) < 36) == (74, True)
    assert "Bald" in pages[0]
    assert all("Smiling" in page for page in pages[1:])
    assert [r"\label" in page for page in pages] == [True, False, False]


def test_the_usual_table_shows_both_probes(store, report, tmp_path):
    store("a", change=lambda r: r["stress"].update(probe_accuracy=0.55, mlp_probe_accuracy=0.82))
    report(f"--markdown={tmp_path}/t.md")
    table = " ".join((tmp_path / "t.md").read_text(encoding="utf-8").split())
    assert "| Attribute linear probe | Attribute MLP probe |" in table
    assert "| 55.0 | 82.0 |" in table


def test_erm_on_balanced_batches_never_passes_for_erm(store, report, tmp_path):
    store("a", train__sampler="group_balanced")
    store("b", "method=rwg")
    _, rows = report(f"--latex={tmp_path}/t.tex")
    assert [row["settings"] for row in rows] == ["train.sampler=group_balanced", ""]
    assert "ERM (sampler group balanced)" in (tmp_path / "t.tex").read_text()


def test_a_page_and_latex_name_no_folder_of_this_machine(store, tmp_path, capsys):
    for name in ("first", "second"):
        store(name, "method=erm,model=resnet18", backbone__weights=f"{tmp_path}/{name}")
    store("copy", "method=erm,model=resnet18", backbone__weights=f"{tmp_path}/first")
    (store("other", "method=lff") / "metrics.jsonl").unlink()
    store("going", seed=1, accuracy=None)
    assert main([f"{tmp_path}/runs", f"--html={tmp_path}/p.html", f"--latex={tmp_path}/t.tex"]) == 0
    page = Page((tmp_path / "p.html").read_text(encoding="utf-8"))
    text = ascii([page.text, page.pictures(), (tmp_path / "t.tex").read_text()])
    assert "Unfinished, and left out: going." in text
    assert "weights second" in text
    assert tmp_path.parent.name not in text
    assert f"rdbench_jax.report {tmp_path}/runs" in capsys.readouterr().err
