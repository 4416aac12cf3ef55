"""Where a model fails, and the verdict that opens a table audit."""

import json
import shlex
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

from rdbench_jax import audit as audit_command
from rdbench_jax.auditing.table import audit_table, failures, texts
from rdbench_jax.auditing.table.failures import Coded, all_slices, find_failures
from rdbench_jax.errors import UserError
from rdbench_jax.report.page import render_page
from rdbench_jax.tables import delimited

SIZE = 1500
VOCABULARY = np.array([a + b for a in "bdfgklmn" for b in ("a", "e", "i", "o", "u", "ay", "oo")])


def made_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.choice(list("xyz"), SIZE) for name in "abc"})
    table["side"], table["copy"] = rng.choice(["left", "right"], SIZE), table["a"]
    table["note"] = [" ".join(words) for words in rng.choice(VOCABULARY, (SIZE, 6))]
    table["y"] = rng.choice(["cat", "dog"], SIZE)
    return table


TABLE = made_table()
IS_CAT = TABLE["y"] == "cat"


@pytest.fixture
def audit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def audit(is_hard, *attributes, table=TABLE, usual=0.1, **settings):
        wrong = np.random.default_rng(1).random(len(table)) < np.where(is_hard, 0.6, usual)
        guesses = np.where((table["y"] == "cat") ^ wrong, "cat", "dog")
        table.assign(p=guesses).to_csv("my $table.csv", index=False)
        report = audit_table("my $table.csv", "y", attributes, predictions="p", **settings)
        json.dumps(report.json, allow_nan=False)
        return report

    return audit


def significant(report):
    return [(e["class"], e["word"]) for e in all_slices(report.json) if e["significant"]]


def verdict(report):
    return " ".join(report.text.split("\n\n")[1].split())


def command(report):
    return shlex.split(report.text.split("\n\n")[2])[2:]


def test_a_planted_value_is_found_with_exact_figures_and_no_pair_rides_on_it(audit):
    report = audit(IS_CAT & (TABLE["a"] == "x"))
    assert significant(report) == [("cat", "a = x"), ("cat", "copy = x")]
    cats = pd.read_csv("my $table.csv").query("y == 'cat'")
    counts = pd.crosstab(cats["a"] == "x", cats["p"] == "cat").to_numpy()
    entry, found = report.json["shortcuts"]["cat"][0], report.json["failures"]
    accuracies = counts[:, 1] / counts.sum(axis=1)
    assert [entry["accuracy_without"], entry["accuracy_with"]] == pytest.approx(accuracies)
    # In each class: four columns of three values, with and without each, and one of two values.
    assert found["searched"] == {"column": 2 * 26, "pair": 2 * 78, "word": 2 * 2 * 56}
    exact = stats.fisher_exact(counts, "less").pvalue
    assert entry["p_value"] == pytest.approx(exact * 3 * 52, rel=1e-6, abs=0)
    g_test = stats.chi2_contingency(counts, False, "log-likelihood").statistic
    assert entry["strength"] == pytest.approx(g_test)
    assert (found["ranking"][:2], found["text_columns"]) == (["a", "copy"], ["note"])
    assert "in the class cat where a is x" in verdict(report)


def test_a_model_may_fail_without_a_value(audit):
    report = audit(IS_CAT & (TABLE["b"] != "y"), "b", "side")
    assert significant(report) == [("cat", "b = y")]
    assert "where b is not y" in verdict(report)


def test_a_pair_is_found_though_neither_column_shows_anything(audit):
    table = TABLE.assign(top=np.arange(SIZE) % 2)
    report = audit(IS_CAT & ((table["side"] == "left") ^ (table["top"] == 1)), table=table)
    (entry,) = [entry for entry in all_slices(report.json) if entry["significant"]]
    assert (entry["kind"], entry["columns"]) == ("pair", ["side", "top"])
    assert entry["accuracy_with_one"] == pytest.approx([0.9, 0.9], abs=0.06)


@pytest.mark.parametrize("settings", [{}, {"text": "Note"}])
def test_a_planted_word_is_found_in_a_table_of_text_alone(audit, settings):
    report = audit(
        ~IS_CAT & TABLE["note"].str.contains("koo"), table=TABLE[["note", "y"]], **settings
    )
    assert significant(report) == [("dog", "koo")]
    assert 'has the word "koo"' in verdict(report)


def test_blocks_gaps_and_sampling_keep_words_with_their_rows(audit, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 5000)
    monkeypatch.setattr(texts, "MOST_BYTES", 25_000)
    table = TABLE[["note", "y"]].assign(y=TABLE["y"].mask(TABLE.index % 7 == 0, ""))
    has_word = table["note"].str.contains("koo")
    table["p"] = table["y"].mask(has_word, "cat").mask(TABLE.index % 5 == 0, "")
    table.to_csv("t.csv", index=False)
    found = audit_table("t.csv", "y", predictions="p").json
    entry = found["shortcuts"]["dog"][0]
    assert (entry["word"], entry["accuracy_with"], entry["accuracy_without"]) == ("koo", 0, 1)
    assert (
        entry["rows_with"] + entry["rows_without"]
        < 0.7 * found["failures"]["classes"]["dog"]["rows"]
    )
    assert "searched in a random" in found["notes"][-1]


def test_a_word_counts_once_however_it_is_written():
    reader = texts.TextReader(is_text=True)
    reader.add(pa.array(["Don\u2019t, DON'T 'go'", "", "cafe\u0301/caf\u00e9\n<b>2", "..."]))
    words = reader.finish()
    found = [
        (row, words.vocabulary[code]) for row, code in zip(words.rows, words.codes, strict=True)
    ]
    assert found == [(0, "don't"), (0, "go"), (2, "caf\u00e9"), (2, "b"), (2, "2")]


def test_only_sentences_are_taken_for_text(audit):
    table = TABLE.assign(
        file=[f"img {n}.dat" for n in range(SIZE)],
        time=pd.date_range("2020", periods=SIZE, freq="h"),
        answer=np.where(TABLE["a"] == "x", "I do not agree at all", "I agree in part"),
    )
    assert audit(False, table=table).json["failures"]["text_columns"] == ["note"]


def test_a_word_that_names_a_class_is_marked_and_makes_no_verdict(audit):
    table = TABLE.assign(note=TABLE["note"].str.replace("koo", "Cat"))
    report = audit(~IS_CAT & TABLE["note"].str.contains("koo"), table=table)
    assert report.json["shortcuts"]["dog"][0]["names_class"]
    assert "No sign of a shortcut" in verdict(report)


def simulate(rng, size, rates):
    """Errors that depend on the class alone, as do the columns and the words."""
    labels = rng.integers(len(rates), size=size)
    shares = (0.5, 0.3, 0.1, 0.7)
    columns = {str(p): Coded(rng.binomial(3, p / (1 + labels)), "0123") for p in shares}
    rows, codes = np.nonzero(rng.random((size, 40)) < np.outer(1 + labels, 0.3 / np.arange(1, 41)))
    words = texts.Words(list(map(str, range(40))), np.arange(size), rows, codes)
    wrong = rng.random(size) < np.array(rates)[labels]
    return all_slices(
        find_failures(Coded(labels, "abc"[: len(rates)]), wrong, columns, {"t": words})
    )


@pytest.mark.parametrize(
    ("size", "rates"),
    [
        (300, (0.1, 0.4)),
        pytest.param(3000, (0.02, 0.2, 0.5), marks=pytest.mark.slow),
    ],
)
def test_errors_at_random_raise_an_alarm_in_at_most_one_audit_of_twenty(size, rates):
    rng = np.random.default_rng(0)
    audits = [simulate(rng, size, rates) for _ in range(200)]
    assert np.mean([any(entry["significant"] for entry in own) for own in audits]) <= 0.05
    # The slice that looks worst was picked for its luck, and its interval must allow for that.
    truths = [(1 - rates["abc".index(own[0]["class"])], *own[0]["interval"]) for own in audits]
    assert np.mean([low <= truth <= high for truth, low, high in truths]) >= 0.95


def test_of_many_columns_the_strongest_are_paired_and_all_are_counted(audit, monkeypatch):
    monkeypatch.setattr(failures, "_MOST_PAIRED_COLUMNS", 2)
    report = audit(IS_CAT & (TABLE["c"] == "x") & (TABLE["side"] == "left"))
    assert ("cat", "c = x and side = left") in significant(report)
    assert report.json["failures"]["searched"]["pair"] == 2 * 78
    assert "only among the 2 columns" in report.text


@pytest.mark.parametrize(
    ("rows", "usual", "message"),
    [
        (SIZE, 0, "0 error(s) in 1,500 rows, which is too few"),
        (SIZE, 1, "always wrong on the class cat, dog. There is too little"),
        (24, 0.7, "There is too little to say"),
    ],
)
def test_too_little_evidence_gets_a_short_message(audit, rows, usual, message):
    report = audit(False, table=TABLE[:rows], usual=usual)
    assert message in verdict(report)
    assert report.json["shortcuts"] == {"cat": [], "dog": []}


def test_refusals(audit):
    with pytest.raises(UserError, match="named twice"):
        audit(False, "a", text="a")
    with pytest.raises(UserError, match="it has no word"):
        audit(False, table=TABLE.assign(note=""), text="note")
    with pytest.raises(UserError, match="needs --predictions"):
        audit_table("my $table.csv", "y", text="note")
    with pytest.raises(UserError, match="or a code: 'cat', 'dog'"):
        audit_table("my $table.csv", "y", predictions="side")


def test_slices_stay_text(audit):
    table = TABLE.rename(columns={"a": "<script>"}).replace("x", "\x1b[2J")
    report = audit(IS_CAT & (TABLE["a"] == "x"), table=table[["<script>", "b", "y"]])
    page = render_page(report.title, report.sections())
    assert "&lt;script&gt; is \\x1b[2J" in page
    assert "<script>" not in page
    assert "\x1b" not in page + report.text


def test_the_next_audit_runs_as_printed(audit, capsys):
    table = TABLE.rename(columns={"a": "it's a, or not"})
    report = audit(IS_CAT & (TABLE["a"] == "x"), "b", table=table, where={"side": "left"})
    for _ in range(2):
        module, *flags = command(report)
        assert (module, audit_command.main([*flags, "--verbose"])) == ("rdbench_jax.audit", 0)
        report = SimpleNamespace(text=capsys.readouterr().out)
        assert "rows where side is left" in report.text
        assert "where it's a, or not is x" in verdict(report)


@pytest.mark.slow
def test_the_next_training_runs_as_printed_on_an_untidy_table(audit):
    from rdbench_jax import main

    table = TABLE.drop(columns="note").rename(columns={"b": "text", "c": "split"})
    table["id"], table["kids"] = range(SIZE), np.resize(["0", "1", "2", "many"], SIZE)
    table["age"] = [*range(20, 69), "unknown"] * (SIZE // 50)
    module, *flags = command(audit(IS_CAT & (TABLE["side"] == "left"), table=table))
    assert module == "rdbench_jax.main"
    assert {"--config=custom:method=group_dro", "--config.data.attribute=side"} <= {*flags}
    brief = ["--workdir=run", "--config.train.steps=4", "--config.stress.enabled=false"]
    assert main.main([*flags, *brief]) == 0


def test_without_predictions_the_verdict_is_about_the_data(tmp_path):
    table = TABLE.assign(side=TABLE["side"].mask(IS_CAT & (TABLE["a"] != "x"), "left"))
    table.to_csv(tmp_path / "t.csv", index=False)
    report, right = audit_table(tmp_path / "t.csv", "y"), table[table["side"] == "right"]
    share = f"{(right['y'] == 'dog').mean():.1%}"
    assert f"side gives y away. Where it is right, {share} of the rows have" in verdict(report)
    assert report.json["shortcuts"] is None
    assert "No strong bias" in verdict(audit_table(tmp_path / "t.csv", "y", "b"))
