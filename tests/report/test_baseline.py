"""Reports on runs whose predictions are made up, and whose figures follow from them."""

import csv
import dataclasses
import json
import re
import shlex

import numpy as np
import pytest

from rdbench_jax import metrics
from rdbench_jax.data.dataset import Dataset, Split
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.inspector import Assessment
from rdbench_jax.evaluation.probability_scores import score_probabilities
from rdbench_jax.evaluation.scores import gaps, score
from rdbench_jax.report.__main__ import main
from rdbench_jax.report.contest import Contest
from rdbench_jax.report.differences import paired_differences
from rdbench_jax.report.rescoring import rescore
from rdbench_jax.runs.folder import Folder
from rdbench_jax.runs.predictions import encode_predictions, read_predictions
from tests.report.fakes import fake_results, store_run
from tests.report.test_page import Page
from tests.tiny_runs import tiny_config

LABELS, VALUES = np.divmod(np.arange(800) % 4, 2)
TEST = Split({}, LABELS, VALUES, sources=np.arange(800) // 8 * 4 + np.arange(800) % 4)
TRAIN = TEST.take(np.flatnonzero((LABELS == VALUES) | (np.arange(800) < 40)))
DATASET = Dataset(TRAIN, TEST, TEST, ("a", "b"), ("x", "y"), lambda x: x, "f")
WORST = "test.worst_group_accuracy"


def guesses(conflicting, seed):
    chance = np.where(LABELS == VALUES, 0.95, conflicting)
    return np.where(np.random.default_rng(seed).random(800) < chance, LABELS, 1 - LABELS)


def assessed(config, own, fresh=None, dataset=DATASET):
    heads = {"biased": own if fresh is None else fresh}
    logits = np.eye(2)[own] * np.linspace(0.1, 3, 800)[:, None]
    results, scores = fake_results(config), score(own, dataset.test, dataset)
    results |= {"test": scores.figures, "stress": score(heads["biased"], TEST, DATASET).figures}
    results["intervals"]["test"], results["gaps"] = scores.intervals, gaps(scores.figures, dataset)
    results["data"]["counts"]["train"] = dataset.train_counts.tolist()
    results["group_labels_used"] = ["training"] * (config.method == "group_dro")
    results["probabilities"] = {"calibration_error": float(np.mean(own != LABELS))}
    return results, encode_predictions(config, dataset, Assessment({}, {}, None, logits, heads))


@pytest.fixture
def store(tmp_path):
    """Stores a run for each seed, and gives their predictions. The digits depend on the seed."""

    def write(
        method, conflicting, seeds=(0, 1, 2), name="", generated=False, searched=False, **fields
    ):
        runs = [guesses(conflicting, [seed, int(100 * conflicting)]) for seed in seeds]
        for seed, predictions in zip(seeds, runs, strict=True):
            config = tiny_config(f"method={method}", seed=seed, **fields)
            config.data.name = "digits" if generated else "dogs_and_cats"
            if searched:
                config.sweep.update(seed=(), searched=("optimizer.learning_rate",))
            folder = tmp_path / "runs" / f"{name or method}{seed}"
            results, content = assessed(config, predictions)
            store_run(folder, config, results)
            (folder / "predictions.npz").write_bytes(content)
        return np.array(runs)

    return write


@pytest.fixture
def report(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*flags):
        assert main(["runs", "--csv=t.csv", *flags]) == 0
        with open("t.csv", encoding="utf-8") as file:
            return capsys.readouterr().out, list(csv.DictReader(file))

    return run


def difference_in(row, figure=WORST):
    parts = ("difference", "difference_low", "difference_high", "p")
    return [float(row[f"{figure}.{part}"] or "nan") for part in parts]


def expected(own, theirs, figure="worst_group_accuracy"):
    return metrics.paired_difference(
        own, theirs, LABELS, VALUES, figure=figure, sources=TEST.sources
    )


def test_each_row_is_tested_as_in_a_notebook_and_corrected_by_holm(store, report):
    erm, dro, lff = store("erm", 0.6), store("group_dro", 0.85), store("lff", 0.64, seeds=(5, 6))
    text, (baseline, *rows) = report("--baseline=erm")
    found = [expected(runs, erm) for runs in (dro, lff)]
    for row, each, factor in zip(rows, found, (2, 1), strict=True):
        assert difference_in(row) == pytest.approx([*each[:3], factor * each.p])
        assert difference_in(row, "stress.worst_group_accuracy") == difference_in(row)
        means = (float(r[f"{WORST}.mean"]) for r in (row, baseline))
        assert each.value == pytest.approx(next(means) - next(means), abs=1e-6)
        assert f"{100 * each.value:+.1f} [{100 * each.low:.1f}, {100 * each.high:.1f}]" in text
    assert baseline[f"{WORST}.difference"] == ""
    assert "training noise" not in text
    assert not any("difference" in column for column in report()[1][0])


def test_generated_test_sets_are_paired_only_by_seed(store, report):
    erm, lff = store("erm", 0.6, generated=True), store("lff", 0.7, (2, 3), generated=True)
    store("jtt", 0.7, (7,), generated=True)
    text, (_, jtt, row) = report("--baseline=erm")
    assert difference_in(row) == pytest.approx(expected(lff[0], erm[2]))
    assert "only the seeds that the baseline has too: 2." in text
    assert "training noise is left out" in text
    assert jtt[f"{WORST}.p"] == ""
    assert "jtt isn't compared" in text


def test_seeds_in_pairs_get_the_paired_t_test(store, report):
    for seed, skill in enumerate((0.3, 0.5, 0.7)):
        for method, gain in (("erm", 0), ("lff", 0.2)):
            store(method, skill + gain, (seed,), generated=True)
    # The seeds differ by more than the methods do, so only pairs can show the gain.
    _, (_, row) = report("--baseline=erm")
    _, low, high, p = difference_in(row, "test.conflicting_accuracy")
    assert 0 < low < 0.2 < high
    assert p < 0.05


def test_two_folders_are_compared_or_the_reason_is_given(store, tmp_path):
    erm, lff = store("erm", 0.6, (0,)), store("lff", 0.7, (1,))
    baseline, run = (Folder(tmp_path / "runs" / name).stored() for name in ("erm0", "lff1"))
    found = paired_differences(run, baseline)
    assert found[WORST] == pytest.approx(expected(lff, erm))
    assert "test.neutral_accuracy" not in found
    other_data = dataclasses.replace(run, digests=run.digests._replace(data_fingerprint="g"))
    with pytest.raises(UserError, match="same test examples"):
        paired_differences(other_data, baseline)
    path = run.path / "predictions.npz"
    foreign = (baseline.path / "predictions.npz").read_bytes()
    for content, message in ((b"PK", "is damaged"), (foreign, "doesn't give this run's accuracy")):
        path.write_bytes(content)
        with pytest.raises(UserError, match=f"{message}.*--predictions"):
            paired_differences(run, baseline)


def test_an_older_run_is_told_how_to_get_its_predictions(store, report, tmp_path):
    store("erm", 0.6), store("lff", 0.7), store("jtt", 0.7)
    (tmp_path / "runs/lff1/predictions.npz").unlink()
    text, (_, jtt, lff) = report("--baseline=erm")
    assert "python -m rdbench_jax.stress --workdir=runs --predictions" in text
    assert jtt[f"{WORST}.p"]
    assert not lff[f"{WORST}.difference"]


def test_searched_rows_are_paired_whatever_settings_they_chose(store, report):
    search = {"sweep__trials": 6, "sweep__rule": "val_accuracy"}
    runs, rates = {}, iter([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
    for index, (steps, correlation) in enumerate([(40, 0.9), (80, 0.9), (40, 0.95)]):
        for method, conflicting in (("erm", 0.3 + index / 10), ("lff", 0.8)):
            fields = {"train__steps": steps, "data__correlation": correlation, **search}
            fields["optimizer__learning_rate"] = next(rates)
            name = f"{index}{method}"
            runs[name] = store(method, conflicting, (0,), name, searched=True, **fields)
    text, rows = report("--baseline=erm")
    for index, row in enumerate(rows[1::2]):
        assert difference_in(row) == pytest.approx(
            expected(runs[f"{index}lff"], runs[f"{index}erm"])
        )
    assert len(rows) == 6
    assert "learning_rate" not in text


def test_the_baseline_is_the_one_with_the_same_settings(store, report, capsys):
    store("erm", 0.6, (0,))
    erm, lff = (
        store(m, c, (0,), f"long {m}", train__steps=80) for m, c in (("erm", 0.8), ("lff", 0.7))
    )
    store("jtt", 0.7, (0,), train__steps=60)
    store("rwg", 0.7, (0,), data__correlation=0.9)
    text, rows = report("--baseline=erm")
    (row,) = (row for row in rows if row[f"{WORST}.p"])
    assert difference_in(row) == pytest.approx(expected(lff, erm))
    assert "jtt isn't compared. The baseline has 2 rows" in text
    assert "rwg isn't compared. The baseline has no run" in text
    assert main(["runs", "--baseline=ERN"]) == 1
    assert "Did you mean erm" in capsys.readouterr().err


def test_what_cannot_be_tested_says_so(store, report):
    store("erm", 0.6), store("lff", 0.8, stress__inverse_l2=0.1)
    figures = "probabilities.calibration_error", "stress.accuracy"
    text, (_, row) = report("--baseline=erm", f"--figures={','.join(figures)}")
    error, fresh = (difference_in(row, figure) for figure in figures)
    assert error[0] < 0
    assert np.isnan([*error[1:], *fresh]).all()
    assert "no interval or p-value for Own head calibration error" in text
    assert "another C than the baseline's" in text


def test_weighted_figures_gaps_and_identities_are_scored_again(tmp_path):
    identities = np.random.default_rng(0).random((800, 3)) < 0.4
    dataset = dataclasses.replace(
        DATASET,
        test=dataclasses.replace(TEST, identities=identities),
        identity_names=("p", "q", "r"),
        mixtures={"matched": np.array([[9, 1], [1, 9]]), "shifted": np.array([[0, 1], [3, 0]])},
        gaps={"shift": ("shifted", "matched")},
    )
    results, content = assessed(tiny_config("method=erm"), guesses(0.6, 0), dataset=dataset)
    (tmp_path / "p.npz").write_bytes(content)
    recipes = rescore(read_predictions(tmp_path / "p.npz"), dataset.train_counts)
    for section in ("test", "gaps"):
        for name, value in results[section].items():
            wanted = pytest.approx(np.nan if value is None else value, abs=1e-6, nan_ok=True)
            assert recipes[f"{section}.{name}"]().value == wanted

    logits = np.random.default_rng(0).normal(size=(800, 2)) + np.eye(2)[LABELS]
    figures, groups = score_probabilities(logits, dataset)
    margin, member = logits[:, 1] - logits[:, 0], identities[:, 2]
    wins = margin[member & (LABELS == 1), None] > margin[member & (LABELS == 0)]
    assert groups[5]["attribute_auroc"] == pytest.approx(wins.mean())
    assert figures["worst_attribute_auroc"] == min(group["attribute_auroc"] for group in groups)
    error = metrics.calibration_error(
        1 / (1 + np.exp(-margin)), LABELS, where=member & (LABELS == 1)
    )
    assert groups[5]["calibration_error"] == pytest.approx(float(error), abs=1e-6)


def stress_later(folder, fresh, inverse_l2):
    workdir = Folder(folder)
    own = read_predictions(folder / "predictions.npz").heads["own"]
    later, content = assessed(workdir.config(), own, fresh)
    sections = ["stress", "balanced_head", "stress_by_c"]
    sections += [f"validation_{name}" for name in sections]
    for part in (later, later["intervals"], later["groups"]):
        part.update({name: part.get(name) or {} for name in sections})
    workdir.write("stress.json", later | {"inverse_l2": inverse_l2})
    workdir.write_bytes("stress_predictions.npz", content)


def test_a_later_stress_test_is_read_unless_its_c_differs(store, report, tmp_path):
    erm = store("erm", 0.6, (0, 1))
    store("lff", 0.7, (0, 1))
    fresh, figure = [guesses(0.9, seed) for seed in (0, 1)], "stress.worst_group_accuracy"
    for seed in (0, 1):
        path = tmp_path / f"runs/lff{seed}/results.json"
        results = json.loads(path.read_text()) | {"stress": None, "balanced_head": None}
        path.write_text(json.dumps(results | {"intervals": {"test": {}, "validation": {}}}))
        stress_later(path.parent, fresh[seed], 1.0)
    stress_later(tmp_path / "runs/erm0", fresh[0], 0.5)
    text, (_, row) = report("--baseline=erm")
    assert difference_in(row, figure) == pytest.approx(expected(fresh, erm))
    assert "lff: Its fresh heads' figures come from a later stress test" in text
    assert "erm0/stress.json has C = 0.5" in text
    stress_later(tmp_path / "runs/lff1", fresh[1], 0.1)
    text, (_, row) = report()
    assert row[f"{figure}.mean"] == ""
    assert "differ in C are left out" in text


def test_latex_has_names_bold_stars_and_groups(store, report, tmp_path):
    store("erm", 0.6), store("group_dro", 0.9, optimizer__weight_decay=0.3), store("lff", 0.61)
    for path in tmp_path.glob("runs/lff*/config.json"):
        path.write_text(path.read_text().replace('"method": "lff"', '"method": "my_$+did"'))
    figures = f"--figures={WORST},probabilities.calibration_error"
    report("--baseline=erm", "--latex=t.tex", figures)
    text = re.sub(r"(?m)^%.*\n", "", (tmp_path / "t.tex").read_text())
    results, differences = text.split(r"\begin{table}")[1:]
    order = ["No group labels", "ERM &", r"my\_\$ + DiD &", "Group labels in training", "GroupDRO"]
    places = [results.index(part) for part in order]
    assert places == sorted(places)
    (line,) = (line for line in results.splitlines() if "GroupDRO (weight decay 0.3)" in line)
    assert line.count(r"\textbf") == results.count(r"\textbf") == 2  # The error is the lowest.
    assert line.count(r"\rlap{$^{**}$}") == results.count(r"\rlap") == 1
    assert r"\caption{Dogs \& Cats" in results
    assert r"\label{tab:results-dogs-cats}" in results
    assert re.search(r"\$\[2\d\.\d, 3\d\.\d\]\$.*\n.*\$p = 0\.00\d\$", differences)
    assert not re.search(r"group.?_dro|optimizer|val.?_|hmlp|model=", text)


def page_of(report, tmp_path, *flags):
    for log in tmp_path.glob("runs/*/metrics.jsonl"):
        log.unlink()  # Curves take long to draw.
    report("--html=page.html", *flags)
    html = (tmp_path / "page.html").read_text(encoding="utf-8")

    def texts(tag):
        return ["".join(Page(part).text) for part in re.findall(f"(?s)<{tag}[ >].*?</{tag}>", html)]

    return texts, " ".join(Page(html[html.index("<h2") : html.index("<dl>")]).text)


@pytest.fixture
def without_plots(monkeypatch):
    monkeypatch.setattr("rdbench_jax.report.plots.plot", lambda *_: None)


@pytest.mark.usefixtures("without_plots")
def test_the_page_opens_with_a_verdict_whose_command_leads_on(store, report, tmp_path):
    store("erm", 0.6), store("group_dro", 0.9), store("lff", 0.61), store("jtt", 0.3)
    texts, verdict = page_of(report, tmp_path, "--examples")
    assert "On Dogs & Cats, GroupDRO has the highest accuracy on the worst group" in verdict
    assert "hasn't been tested" in verdict
    assert "ERM seems to rely on a shortcut" in verdict
    command = shlex.split(texts("code")[0])
    assert command[3:] == ["runs", "--baseline=erm", "--html=page.html", "--examples"]
    texts, verdict = page_of(report, tmp_path, "--baseline=erm")
    for opening, method in (("Better", "GroupDRO"), ("Worse", "JTT"), ("Not clearly", "LfF")):
        assert re.search(rf"{opening} [\w ]+: {method} \([-+]\d+\.\d points\)\.", verdict)
    headings = ["Verdict", "Results", "Differences from ERM", "A closer look at Dogs & Cats"]
    assert texts("h2") == [*headings, "Terms"]
    terms = texts("dt")
    assert len(set(terms)) == len(terms)
    assert terms.index("GroupDRO:") < terms.index("Own head:")
    assert "DiD" not in "".join(texts("body"))


@pytest.mark.usefixtures("without_plots")
def test_a_lone_run_says_what_one_seed_leaves_out(store, report, tmp_path):
    store("erm", 0.6, (0,))
    assert "training noise is left out" in page_of(report, tmp_path)[1]


@pytest.mark.usefixtures("without_plots")
def test_several_tasks_get_plain_headings_and_a_verdict_each(store, report, tmp_path):
    for correlation, winner, loser in ((0.9, "erm", "lff"), (0.8, "lff", "erm")):
        for method, skill in ((winner, 0.9), (loser, 0.5)):
            store(method, skill, (0,), f"{method}{correlation}", data__correlation=correlation)
    texts, verdict = page_of(report, tmp_path, "--baseline=erm", "--latex=t.tex")
    assert (
        "Better than ERM beyond chance: LfF in 1 task. Worse than ERM beyond chance: LfF in 1 task."
        in verdict
    )
    assert texts("h2")[-3:-1] == ["Dogs & Cats, version 1", "Dogs & Cats, version 2"]
    assert "HMLP, correlation 0.8. No group labels" in (tmp_path / "t.tex").read_text()


def stored_with_hits(folder, method, counts, hits, has_attributes=True):
    """A run that gets `hits` of each test group's `counts` right. Together they are 800."""
    groups = np.repeat(np.arange(4), counts)
    labels, values = groups // 2, groups % 2 * has_attributes
    is_right = np.concatenate([np.arange(n) < k for n, k in zip(counts, hits, strict=True)])
    test, names = Split({}, labels, values), ("x", "y") if has_attributes else ("unlabelled",)
    dataset = Dataset(test, test, test, ("a", "b"), names, lambda x: x, "f")
    config = tiny_config(f"method={method}")
    predictions = np.where(is_right, labels, 1 - labels)
    results, content = assessed(config, predictions, dataset=dataset)
    results["groups"]["test"] = score(predictions, test, dataset).groups
    results["stress"] = dict.fromkeys(results["stress"])
    store_run(folder / "runs" / method, config, results)
    (folder / "runs" / method / "predictions.npz").write_bytes(content)
    return Folder(folder / "runs" / method).stored()


@pytest.mark.parametrize(
    ("hits", "shortfall"),
    [
        ((270, 70, 70, 270), ""),  # Plain accuracy falls from 87.5 to 85.
        ((265, 60, 60, 275), ""),  # The mean is lower only by chance.
        ((180, 60, 60, 180), "by 15.0 points on the mean over groups"),
        ((300, 100, 20, 300), "by 30.0 points on the worst group"),  # Plain accuracy rises to 90.
        ((300, 49, 50, 300), "by 1.0 points on the worst group (which may be chance), and by 0.2"),
    ],
)
def test_a_run_is_below_erm_by_its_worst_group_or_its_mean_over_groups(tmp_path, hits, shortfall):
    counts = (300, 100, 100, 300)
    erm = stored_with_hits(tmp_path, "erm", counts, (300, 50, 50, 300))
    found = Contest.against_erm(stored_with_hits(tmp_path, "jtt", counts, hits), erm).shortfall()
    assert found.startswith(shortfall) if shortfall else not found


def test_without_groups_a_run_is_judged_by_its_classes(tmp_path):
    counts = (700, 0, 100, 0)
    erm, jtt = (
        stored_with_hits(tmp_path, method, counts, hits, has_attributes=False)
        for method, hits in (("erm", (700, 0, 20, 0)), ("jtt", (560, 0, 80, 0)))
    )
    ahead = Contest.against_erm(jtt, erm)
    assert not ahead.shortfall()
    assert re.search(r"Mean over classes +60.0 +80.0 +\+20.0 \[\d", ahead.table().terminal())
    assert Contest.against_erm(erm, jtt).shortfall() == (
        "by 60.0 points on the worst class, and by 20.0 points on the mean over classes"
    )


@pytest.mark.usefixtures("without_plots")
@pytest.mark.parametrize("flags", [[], ["--pivot"]])
def test_a_verdict_is_never_about_plain_accuracy(report, tmp_path, flags):
    for method, hits in (("erm", (380, 2, 2, 380)), ("jtt", (304, 16, 16, 304))):
        stored_with_hits(tmp_path, method, (380, 20, 20, 380), hits)
    _, verdict = page_of(report, tmp_path, "--baseline=erm", *flags)
    assert "Better than ERM beyond chance: JTT (+70.0 points)." in verdict
    assert "Better than ERM beyond chance in the mean over groups: JTT (+25.0 points)." in verdict
    assert "Worse" not in verdict


def test_the_usual_table_has_the_mean_over_groups(report, tmp_path):
    stored_with_hits(tmp_path, "erm", (380, 20, 20, 380), (380, 2, 2, 380))
    _, (row,) = report()
    assert float(row["test.balanced_accuracy.mean"]) == pytest.approx(0.55)


def test_every_typeset_table_says_that_its_groups_were_guessed(store, report, tmp_path):
    def typeset():
        report("--baseline=erm", "--latex=t.tex")
        text = re.sub("(?m)^%.*", "", (tmp_path / "t.tex").read_text())
        return text.split(r"\begin{table}")[1:]

    store("erm", 0.6, (0,)), store("lff", 0.7, (0,))
    assert ["guess" in table for table in typeset()] == [False, False]
    for path in tmp_path.glob("runs/*/results.json"):
        results = json.loads(path.read_text())
        results["data"]["guessed_groups"] = True
        path.write_text(json.dumps(results))
    assert ["groups that a model guessed" in table for table in typeset()] == [True, True]
