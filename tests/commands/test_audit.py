import base64
import json
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import rdbench_jax
from rdbench_jax._platform import outputs
from rdbench_jax.audit import main
from rdbench_jax.errors import UserError

TABLE = "y,s,t\n" + "cat,in,a\n" * 18 + "cat,out,b\n" * 2 + "dog,in,a\n" * 2 + "dog,out,a\n" * 18
AUDIT = ["--table=t.csv", "--target=y"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text(TABLE)
    return tmp_path


@pytest.mark.slow
def test_the_command_prints_and_writes_its_figures_without_the_training_stack(folder):
    root = Path(rdbench_jax.__file__).parents[1]
    flags = [
        f"--table={folder}/t.csv",
        "--target=Y",
        "--attribute=s, t",
        f"--json={folder}/a/b.json",
        "--verbose",
    ]
    command = [sys.executable, "-X", "importtime", "-m", "rdbench_jax.audit", *flags]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
    assert re.search(r"in +cat +0\.5108 +20 +18 +2\n", done.stdout)
    assert "Nearest RDBench bias: hmhp" in done.stdout
    found = json.loads(Path("a/b.json").read_text())
    assert found["format_version"] == 1
    assert found["attributes"]["s"]["prevalence"] == 1
    assert found["attributes"]["t"]["magnitudes"]["b"] == "inf"
    packages = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "pyarrow" in packages
    assert not packages & {"optax", "orbax", "matplotlib"}


def test_a_users_text_stays_text(capsys):
    text = TABLE.replace("y,s", "y,<script>").replace("in", "$\\x$<b>").replace("cat", "=1+1")
    Path("t.csv").write_text(text.replace("out", "\x1b[2J"))
    assert main([*AUDIT, "--html=page.html", "--verbose"]) == 0
    printed, page = capsys.readouterr().out, Path("page.html").read_text()
    assert "\x1b" not in printed + page
    assert all(word in printed for word in ("<script>", "=1+1", "\\x1b[2J"))
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    svg = ElementTree.fromstring(base64.b64decode(re.findall(r'base64,([^"]+)', page)[0]))
    assert "$\\x$<b>" in svg.itertext()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--where=t=b"], "only one class"),
        (["--attribute=ss"], "Did you mean s"),
        (["--table=absent.csv"], "doesn't exist"),
        (["--table=."], "not a regular file"),
        (["--html=./t.csv"], "is an input"),
        (["--html=link.csv"], "is an input"),
        (["--html=old.json"], "Two outputs"),
        (["--html=."], "is a folder"),
        (["--html=t.csv/page.html", "--attribute=ss"], "can't be written"),
    ],
)
def test_a_refusal_is_short_and_changes_no_file(folder, capsys, flags, message):
    Path("link.csv").symlink_to("t.csv")
    Path("old.json").write_text("old")
    before = {path: path.read_text() for path in folder.iterdir()}
    assert main([*AUDIT, "--json=old.json", *flags]) == 1
    printed = capsys.readouterr()
    assert message in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert {path: path.read_text() for path in folder.iterdir()} == before


@pytest.mark.parametrize(
    "flags",
    [[], ["--table=t.csv"], [*AUDIT, "--attribute="], ["--features=f.npz", "--threshold=1"]],
)
def test_flags_that_make_no_sense_are_refused(flags):
    with pytest.raises(SystemExit, match="2"):
        main(flags)


def test_no_output_is_replaced_if_another_fails(folder):
    Path("old.json").write_text("old")
    with pytest.raises(UserError, match="no file was changed"):
        outputs.write_outputs({Path("old.json"): b"new", Path("t.csv/page.html"): b"new"})
    assert Path("old.json").read_text() == "old"
    assert sorted(path.name for path in folder.iterdir()) == ["old.json", "t.csv"]


def paper_rows(*flags):
    assert main(["--paper", "--json=paper.json", *flags]) == 0
    return {row["name"]: row for row in json.loads(Path("paper.json").read_text())["data_sets"]}


def test_the_papers_comparison_counts_celebas_training_split_and_says_what_it_lacks(capsys):
    assert main(["--paper", "--data-dir=."]) == 1
    Path("celeba").mkdir()
    faces = ["1 -1", "1 -1", "-1 -1", "-1 1", "-1 1", "1 1"]
    lines = "".join(f"{n}.jpg {signs}\n" for n, signs in enumerate(faces))
    Path("celeba/list_attr_celeba.txt").write_text(f"6\nBlond_Hair Male\n{lines}")
    parts = "".join(f"{n}.jpg {2 * (n == 5)}\n" for n in range(6))
    Path("celeba/list_eval_partition.txt").write_text(parts)
    rows = paper_rows("--data-dir=.", "--plot=paper.png", "--html=paper.html")
    assert rows["CelebA: Blond_Hair, Male"]["magnitudes"] == [
        pytest.approx(0.1483, abs=1e-4),
        "inf",
    ]
    assert rows["Waterbirds: bird, place"]["magnitudes"] == pytest.approx(
        [0.4338, 0.9611], abs=1e-4
    )
    assert rows["MultiNLI: label, negation"]["prevalence"] == pytest.approx(0.0712, abs=1e-4)
    assert rows["hmlp"]["magnitudes"][:2] == pytest.approx([3.198, 0.288], abs=1e-3)
    printed = capsys.readouterr().out
    assert "Adult is left out" in printed
    assert "CelebA has 5 rows here" in printed
    assert Path("paper.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_papers_comparison_on_the_real_tables(real_data):
    *_, root = map(real_data, ("adult", "compas", "celeba-labels"))
    rows = paper_rows(f"--data-dir={root}")
    for name, magnitudes, prevalence in [
        ("Adult: income, sex", [0.0687, 0.0104], 0),
        ("COMPAS: two_year_recid, race", None, 0),
        ("COMPAS: score_text, race", None, 0.0567),
        ("CelebA: Blond_Hair, Male", [0.0262, 0.1772], 0.4194),
    ]:
        assert rows[name]["prevalence"] == pytest.approx(prevalence, abs=5e-5)
        assert magnitudes is None or rows[name]["magnitudes"] == pytest.approx(magnitudes, abs=5e-5)
