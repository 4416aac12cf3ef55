"""Random search: its draws, its choice, and what tables say of it."""

import csv
import logging
import math

import pytest

from rdbench_jax import extend, methods
from rdbench_jax.configuration.loading import ConfigRequest
from rdbench_jax.errors import UserError
from rdbench_jax.evaluation.inspector import Inspector
from rdbench_jax.extend import Field, ranges, search
from rdbench_jax.main import main
from rdbench_jax.report.__main__ import main as report
from rdbench_jax.sweep.draws import draw
from rdbench_jax.sweep.plan import plan_cells
from tests.tiny_runs import read_log, read_results, tiny_flags

SEARCH = {
    "sweep__method": "erm,lff",
    "sweep__seed": "0,1",
    "sweep__trials": 6,
    "sweep__rule": "val_worst_group",
}


def trials(method, count=6, spec="dogs_cats_bfr:scale=frozen", **flags):
    """The values that each trial changes, for each row."""
    flags = {"sweep.method": method, "sweep.trials": count, "sweep.rule": "val_accuracy"} | {
        name.replace("__", "."): value for name, value in flags.items()
    }
    cells = plan_cells(ConfigRequest.parse(spec, flags))
    return [[dict(candidate.changes) for candidate in cell.candidates] for cell in cells]


def draws(field, count=100):
    return [draw("mine.x", field, field.default, 0, trial) for trial in range(1, count + 1)]


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (search.Uniform(1, 5), [1, 2, 3]),
        (search.LogUniform(1, 10_000), [1, 10, 100]),
        (search.Around(4), [2, 4, 8]),
        (search.OneOf("a", "b", "c"), ["a", "a", "b"]),
    ],
)
def test_each_kind_of_range_has_its_quantiles(kind, values):
    assert [kind.at(quantile, 8) for quantile in (0, 0.25, 0.5)] == pytest.approx(values)


@pytest.mark.parametrize(
    "make",
    [
        lambda: search.Uniform(2, 1),
        lambda: search.LogUniform(0, 1),
        lambda: search.Around(1),
        lambda: search.OneOf([1, 2]),
        lambda: Field(1.0, "", search=(0, 1)),
        lambda: Field(True, "", search=search.Uniform(0, 1)),
        lambda: Field(1, "", search=search.OneOf(1, 2.5)),
        lambda: draws(Field(0.5, "", ranges.UP_TO_ONE, search=search.Uniform(2, 3))),
    ],
)
def test_a_range_that_makes_no_sense_is_refused(make):
    with pytest.raises(UserError):
        make()


def test_each_five_trials_visit_every_fifth_of_the_range():
    values = draws(Field(1, "", search=search.LogUniform(10**5, 10**10)))
    assert all(isinstance(value, int) for value in values)
    decades = [int(math.log10(value)) for value in values]
    blocks = [tuple(decades[start : start + 5]) for start in range(0, 100, 5)]
    assert all(sorted(block) == [5, 6, 7, 8, 9] for block in blocks)
    assert len(set(blocks)) > 10


def test_draws_are_rounded_and_stay_in_the_allowed_range():
    values = draws(Field(0.9, "", ranges.BELOW_ONE, search=search.Around(2)))
    assert all(0.45 <= value < 1 and value == round(value, 3) for value in values)
    assert len(set(values)) > 80


def test_every_row_has_the_same_trials_of_the_fields_that_it_reads():
    erm, lff, dro = trials("erm,lff+did,group_dro")
    assert (len(erm), len(lff), len(dro)) == (6, 6, 6)
    assert erm[0] == lff[0] == dro[0] == {}
    assert set(erm[1]) == {"optimizer.learning_rate", "optimizer.weight_decay"}
    assert set(lff[1]) == {*erm[1], "lff.q"}
    for plain, with_q, balanced in zip(erm[1:], lff[1:], dro[1:], strict=True):
        assert plain.items() < with_q.items()
        # GroupDRO's recipe has a hundred times the decay.
        decay = "optimizer.weight_decay"
        assert balanced[decay] == pytest.approx(100 * plain[decay])
    assert trials("lff+did", 3) == [lff[:3]]
    assert trials("erm", sweep__search_seed=1) != [erm]


def test_a_field_that_is_fixed_or_not_read_is_not_searched():
    ((_, drawn),) = trials("erm", 2, optimizer__learning_rate=0.003)
    assert set(drawn) == {"optimizer.weight_decay"}
    rows = trials("poe+did", 2, sweep__settings="optimizer.weight_decay=1,2")
    assert [set(drawn) for _, drawn in rows] == [{"optimizer.learning_rate", "poe.strength"}] * 2


def test_a_users_method_is_searched_or_told_that_it_has_no_range(monkeypatch, caplog):
    for name, tried in (("ranged", search.OneOf(2, 3)), ("bare", None)):
        method = extend.Method(extend.erm_stage, settings={"k": Field(1, "", search=tried)})
        monkeypatch.setitem(methods.METHODS, name, method)
    with caplog.at_level(logging.WARNING):
        ranged, bare, _ = trials("ranged,bare,dfr", 6, "digits_did", optimizer__learning_rate=0.1)
    assert {trial["ranged.k"] for trial in ranged[1:]} == {2, 3}
    assert bare == [{}]
    assert "bare-hmlp-mlp has no field left to search" in caplog.text


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"sweep__trials": 0}, "sweep.trials is missing"),
        ({"sweep__trials": -1}, "sweep.trials must be"),
        ({"sweep__seed": "1000"}, "Seed 1000 would be used both"),
        ({"sweep__candidates": "lff.q=0.1,0.2"}, "Keep one"),
        ({"sweep__searched": "lff.q"}, "is a record"),
        ({"train__batch_size": 30}, "doesn't divide"),
    ],
)
def test_a_mistake_in_a_search_is_refused_before_any_run(refusal, training, flags, expected):
    assert expected in refusal(*tiny_flags(**SEARCH | flags))
    assert not training.runs


def test_the_best_trial_is_reported_and_every_table_states_the_budget(training, tmp_path, capsys):
    assert main([*tiny_flags(**SEARCH), f"--workdir={tmp_path}"]) == 0
    text, summary = capsys.readouterr().out, read_results(tmp_path)
    tried = [c["settings"].get("lff.q", 0.7) for c in summary["choices"][1]["candidates"]]
    best = min(tried, key=lambda q: abs(q - 0.5))
    erm, lff = summary["rows"]
    assert lff["test"]["accuracy"]["values"] == pytest.approx([best, best + 0.001])
    assert (lff["chosen"]["lff.q"], lff["settings"], erm["settings"]) == (str(best), {}, {})
    assert text.count("lff.q=") == 1
    assert "Unless shown" not in text
    # A trial's step is let go once it has trained, and a winner's serves all its seeds.
    assert (len(training.runs), training.compiled) == (2 * (6 + 2), 2 * (6 + 1))
    assert training.most_held <= 3

    files = {form: tmp_path / f"table.{form}" for form in ("csv", "html")}
    files |= {"latex": tmp_path / "table.tex", "markdown": tmp_path / "table.md"}
    flags = [f"--{form}={path}" for form, path in files.items()]
    assert report([str(tmp_path), "--no-examples", *flags]) == 0
    rows = csv.DictReader(files.pop("csv").read_text().splitlines())
    assert [(row["trials"], row["tuning_seeds"]) for row in rows] == [("6", "1000")] * 2
    for table in (text, *(path.read_text(encoding="utf-8") for path in files.values())):
        assert "Every method had 6 trials of random search, on the tuning seed 1000" in table
        assert "unequal" not in table


def test_by_default_only_a_method_with_labels_is_tuned_by_its_groups(training, tmp_path, capsys):
    fields = {"sweep__method": "lff,group_dro", "sweep__trials": 2, "sweep__rule": ""}
    assert main([*tiny_flags(**fields), f"--workdir={tmp_path}"]) == 0
    rules = [choice["rule"] for choice in read_results(tmp_path)["choices"]]
    assert rules == ["val_worst_class", "val_worst_group"]
    tables = capsys.readouterr().out
    assert tables.index("lff-") < tables.index("val_worst_group") < tables.index("group_dro-")
    fields["sweep__rule"] = "val_worst_group"
    assert main([*tiny_flags(**fields), f"--workdir={tmp_path}"]) == 1
    assert "sweep.rule:  there" in capsys.readouterr().err


def test_the_leaderboard_tunes_a_method_by_groups_only_if_it_reads_them():
    flags = {"sweep.method": "jtt,xrm,dfr,erm+erase", "sweep.trials": 2}
    cells = plan_cells(ConfigRequest.parse("leaderboard", flags))
    rules = [cell.candidates[0].config.sweep.rule for cell in cells]
    assert rules == 4 * (2 * ["val_worst_class"] + 2 * ["val_worst_group"])


def test_a_grid_that_favours_one_method_is_called_unequal(training, tmp_path, capsys):
    grid = {"sweep__candidates": "optimizer.learning_rate=0.1,0.2 lff.q=0.3,0.5,0.9"}
    flags = tiny_flags(**SEARCH | grid | {"sweep__trials": 0, "sweep__tuning_seed": "9"})
    assert main([*flags, f"--workdir={tmp_path}"]) == 0
    assert [row["trials"] for row in read_results(tmp_path)["rows"]] == [2, 6]
    assert report([str(tmp_path), f"--latex={tmp_path / 'table.tex'}"]) == 0
    caption = (tmp_path / "table.tex").read_text().partition(r"\caption")[2]
    for text in (capsys.readouterr().out.lower(), caption.lower()):
        for part in ("budgets were unequal", "erm had 2 trials of a grid", "lff had 6 trials"):
            assert part in text


@pytest.mark.slow
def test_trials_skip_the_stress_test_and_dfr_is_scored_before_it_sees_validation_data(
    tmp_path, monkeypatch
):
    assess, asked = Inspector.assess, []

    def without_stress_test(self, variables, with_stress_test, tester):
        asked.append(with_stress_test)
        return assess(self, variables, False, tester)

    monkeypatch.setattr(Inspector, "assess", without_stress_test)
    fields = {"sweep__trials": 2, "sweep__rule": "val_accuracy", "stress__enabled": True}
    assert main([*tiny_flags("method=dfr", dfr__fits=1, **fields), f"--workdir={tmp_path}"]) == 0
    (choice,), trial = read_results(tmp_path)["choices"], tmp_path / "tuning"
    (trial,) = trial.glob("*mlp-seed1000")
    assert choice["candidates"][0]["score"] == read_log(trial)[-1]["validation/accuracy"]
    assert choice["candidates"][0]["score"] != read_results(trial)["validation"]["accuracy"]
    assert asked == [False, False, True]
