import base64
import csv
import html
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from rdbench_jax import audit, evaluate, export, main, predict
from rdbench_jax.auditing.images import embeddings, vocabulary
from rdbench_jax.auditing.images.sections import image_report
from rdbench_jax.trained import load_model
from tests.auditing.images import fakes
from tests.data.loading import load
from tests.tiny_runs import ROOT

README = (ROOT / "README.md").read_text()
AUDIT = ["--images=t.csv", "--predictions=guess", "--words=words.txt", "--image-size=16"]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    rows = fakes.write_pictures(folder)
    return [row | {"filename": str(folder / row["filename"])} for row in rows]


@pytest.fixture
def rows(pictures, tmp_path, monkeypatch):
    """The working folder has their table and a list of words, and the networks see only colour."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(embeddings, "check_weights", lambda *_: None)
    monkeypatch.setattr(embeddings, "embed_images", fakes.colours_of_images)
    monkeypatch.setattr(embeddings, "resnet_features", fakes.colours_of_images)
    monkeypatch.setattr(vocabulary, "embed_texts", fakes.colours_of_texts)
    fakes.write_table("t.csv", pictures)
    Path("words.txt").write_text("\ufeff# Mine\r\ntall\r\n\r\nred,\r\nRed \r\ndog\r\nround\r\n")
    return pictures


def figures(*flags):
    assert audit.main([*flags, "--json=out.json"]) == 0
    return json.loads(Path("out.json").read_text())


def read_groups(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_the_audit_names_the_colour_and_its_next_command_writes_the_groups(rows, capsys):
    found = figures(*AUDIT)
    assert (found["words"], found["class_words"], found["accuracy"]) == (4, ["dog"], 0.8)
    dog, cat = (found["shortcuts"][name][0] for name in ("dog", "cat"))
    assert (dog["word"], dog["fails"], dog["significant"]) == ("red", "with", True)
    assert (cat["word"], cat["fails"], cat["significant"]) == ("red", "without", True)
    assert dog["accuracy_with"] < 0.3 < 0.9 < dog["accuracy_without"]
    assert cat["accuracy_without"] < 0.3 < 0.9 < cat["accuracy_with"]
    printed = capsys.readouterr().out
    assert "probably learnt a shortcut" in " ".join(printed.split())
    assert audit.main(shlex.split(re.search("python -m rdbench_jax.audit (.*)", printed)[1])) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "--config.data.path=guessed-groups.csv" in printed
    assert "may not follow that finding" not in printed
    found["groups"] = {"table": "", "words": ["red"], "counts": {}}
    found["groups"]["counts"] = {name: {"with": 60, "without": 60} for name in ("cat", "dog")}
    for entry in (dog, cat):
        entry["share_of_class"] = 0.1
    assert "may not follow that finding" in " ".join(image_report(found, "", None).text.split())
    groups = read_groups("guessed-groups.csv")
    assert [(row["filename"], row["label"], row["guessed_attribute"]) for row in groups] == [
        (row["filename"], row["y"], "with red" if row["guess"] == "cat" else "without red")
        for row in rows
    ]


def test_the_test_split_is_drawn_first_as_training_draws_it_and_is_not_audited(rows, monkeypatch):
    seen = []

    def features(weights, pixels):
        seen.extend(map(bytes, pixels))
        return fakes.colours_of_images(weights, pixels)

    monkeypatch.setattr(embeddings, "resnet_features", features)
    found = figures(AUDIT[0], *AUDIT[2:], "--groups=groups.csv")
    plain, guessed = (load("custom", path=path, image_size=16) for path in ("t.csv", "groups.csv"))
    np.testing.assert_equal(guessed.test.inputs, plain.test.inputs)
    assert (len(guessed.test), found["audited"], len(seen)) == (36, 204, 204)
    assert not {*map(bytes, guessed.test.inputs["image"])} & {*seen}


@pytest.mark.parametrize(("splits", "flags"), [(("train", "test"), []), ((0, 2), ["--split=part"])])
def test_a_split_under_another_name_is_kept_and_an_unknown_class_is_wrong(rows, splits, flags):
    changed = [row | {"part": splits[number >= 200]} for number, row in enumerate(rows)]
    for row in changed[2:5]:
        row["guess"] = "fox"
    fakes.write_table("t.csv", changed)
    found = figures(*AUDIT, *flags, "--groups=groups.csv")
    assert found["accuracy"] == pytest.approx(1 - (40 + 3) / 200)
    assert [row["split"] == "test" for row in read_groups("groups.csv")] == [0] * 200 + [1] * 40


def test_copies_under_two_classes_are_named_and_left_out(rows, capsys):
    other = {"cat": "dog", "dog": "cat"}
    right = [row for row in rows if row["guess"] == row["y"]]
    copies = [
        row | {"filename": shutil.copy(row["filename"], f"copy{n}.png"), "y": other[row["y"]]}
        for n, row in enumerate(right[:30])
    ]
    fakes.write_table("t.csv", rows + copies)
    found = figures(*AUDIT)
    assert found["in_several_classes"][0] == [right[0]["filename"], "copy0.png"]
    assert (len(found["in_several_classes"]), found["audited"]) == (30, 210)
    assert found["accuracy"] == pytest.approx(1 - 48 / 210)
    assert str(Path.cwd()) not in "".join(found["notes"])
    fakes.write_table("t.csv", right + copies)
    assert audit.main(AUDIT) == 1
    assert re.search("too few errors.*several classes.*copy0.png", capsys.readouterr().err)


def test_a_folders_splits_are_kept_and_its_test_photographs_and_copies_arent_audited(rows):
    splits = ["train" if number < 200 else "test" for number in range(len(rows))]
    for row, split in zip(rows, splits, strict=True):
        Path("photos", split, row["y"]).mkdir(parents=True, exist_ok=True)
        shutil.copy(row["filename"], Path("photos", split, row["y"]))
    shutil.copy(rows[0]["filename"], "photos/train/cat/copy.png")
    found = figures("--images=photos", *AUDIT[2:], "--groups=out/groups.csv")
    assert (found["photographs"], found["audited"]) == (241, 200)
    assert found["shortcuts"]["dog"][0]["word"] == "red"
    groups = read_groups("out/groups.csv")
    assert len(groups) == 241
    for row in groups:
        split = row["split"].replace("val", "train")
        assert Path(row["filename"]).parts[-3:-1] == (split, row["label"])


def test_random_errors_get_a_verdict_without_a_command_or_groups(rows, capsys):
    guesses = np.random.default_rng(0).choice(["Cat", " dog", ""], len(rows))
    changed = [row | {"guess": guess} for row, guess in zip(rows, guesses, strict=True)]
    fakes.write_table("t.csv", changed)
    found = figures(*AUDIT)
    assert found["audited"] == np.sum(guesses != "")
    assert not any(e["significant"] for entries in found["shortcuts"].values() for e in entries)
    printed = capsys.readouterr().out
    assert "No word describes" in printed
    assert "python -m" not in printed
    assert figures(*AUDIT, "--groups=groups.csv")["groups"] is None
    assert not Path("groups.csv").exists()


def test_the_page_shows_each_slice_beside_typical_pictures_unless_told_not_to(rows):
    figures(*AUDIT, "--html=page.html")
    page = Path("page.html").read_text()
    svg = re.search(r'base64,([^"]+)" alt="&#34;dog&#34; with &#34;red', page)[1]
    jpegs = re.findall(r'base64,([^"]+)', base64.b64decode(svg).decode())
    reds = [np.asarray(Image.open(io.BytesIO(base64.b64decode(j))))[..., 0].mean() for j in jpegs]
    assert [red > 128 for red in reds] == [True] * 5 + [False] * 4
    figures(*AUDIT, "--html=page.html", "--no-examples")
    assert "data:image" not in Path("page.html").read_text()


def test_a_users_text_stays_text(rows, capsys):
    names = {"cat": "=1+1", "dog": "<script>\x1b"}
    changed = [row | {"y": names[row["y"]], "guess": names[row["guess"]]} for row in rows]
    fakes.write_table("t.csv", changed)
    Path("words.txt").write_text("@<b>red\n")
    figures(*AUDIT, "--html=page.html", "--groups=$(a b).csv")
    page = Path("page.html").read_text()
    assert not re.search("<script>|<b>|\x1b", page + capsys.readouterr().out.replace("<", ""))
    command = html.unescape(re.search("<code>(.*)</code>", page)[1])
    assert shlex.split(command)[-1] == "--config.data.path=$(a b).csv"
    cells = {cell for row in read_groups("$(a b).csv") for cell in row.values()}
    assert {"'=1+1", "with @<b>red"} <= cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"y": "cat"}, [], "only one class, 'cat'"),
        ({"guess": "cat"}, [], "Every prediction is the same class"),
        ({"guess": "0"}, [], "name no class, such as '0'"),
        ({"guess": ""}, [], "'guess' is empty"),
        ({"filename": "gone.png"}, [], "or from --image-dir"),
        ({}, ["--words=empty.txt"], "has no words"),
        ({}, ["--words=classes.txt"], "merely names a class"),
        ({}, ["--words=absent.txt"], "no file absent.txt"),
        ({}, ["--target=kind"], "--target names the class's column"),
        ({}, ["--predictions=y"], "another role"),
        ({}, ["--images=absent"], "There is no absent"),
        ({}, ["--images=."], "need a table"),
        ({}, ["--groups=t.csv"], "is an input"),
        ({}, ["--image-size=0"], "from 16 to 512"),
    ],
)
def test_a_refusal_is_short_and_writes_nothing(rows, capsys, change, flags, message):
    fakes.write_table("t.csv", [row | change for row in rows])
    Path("empty.txt").write_text("# Nothing\n\n")
    Path("classes.txt").write_text("cat\ndog\n")
    assert audit.main([*AUDIT, "--json=out.json", *flags]) == 1
    printed = capsys.readouterr()
    assert message in printed.err
    assert "config" not in printed.err
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert not Path("out.json").exists()


def test_a_model_without_errors_is_refused(rows, capsys):
    fakes.write_table("t.csv", [row | {"guess": row["y"]} for row in rows])
    assert audit.main(AUDIT) == 1
    assert "too few errors" in capsys.readouterr().err


def test_a_folder_with_one_class_a_damaged_image_and_too_many_images_are_refused(
    rows, capsys, monkeypatch
):
    shutil.copytree(Path(rows[0]["filename"]).parent, "photos/cat")
    assert audit.main(["--images=photos"]) == 1
    assert "its own subfolder" in capsys.readouterr().err
    shutil.copytree(Path(rows[1]["filename"]).parent, "photos/dog")
    Path("photos/dog/bad.png").write_text("no image")
    assert audit.main(["--images=photos", "--image-size=16"]) == 1
    assert re.search(r"bad.png is unreadable.*\n.*or remove them\.\n$", capsys.readouterr().err)
    monkeypatch.setattr("rdbench_jax.auditing.images.photographs.MOST_MEGABYTES", 1)
    assert audit.main(["--images=photos"]) == 1
    assert "the limit at 128 px is 21" in capsys.readouterr().err


@pytest.mark.slow
def test_the_readmes_four_commands_name_a_background_and_ship_a_model(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for number in range(160):
        label, is_rare = number % 2, number // 2 % 5 == 0
        colour = np.array([(200, 0, 0), (0, 0, 200)][label ^ is_rare]) + rng.integers(0, 50, 3)
        image = Image.new("RGB", (64, 64), tuple(colour.tolist()))
        left, top = rng.integers(4, 30, 2).tolist()
        ImageDraw.Draw(image).ellipse((left, top, left + 24, top + 24), "white")
        Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
        image.save(f"photos/{label}/{number}.png")
    Path("words.txt").write_text("red\nblue\nforest\nblurry\ncar\n")
    shutil.copytree("photos/0", "new_photos")
    (block,) = re.findall(r"```sh\n(python -m rdbench_jax.audit .*?)```", README, re.DOTALL)
    # As the README tells those who have no model yet. `test_shipping.py` starts from one.
    name, train, ship, score = (
        [flag for flag in line.split()[3:] if "my_model" not in flag]
        for line in block.replace("\\\n", "").splitlines()
    )

    first = figures(*name, "--words=words.txt", "--image-size=64")["shortcuts"]["0"][0]
    assert first["significant"]
    assert (first["fails"], first["word"]) in [("with", "blue"), ("without", "red")]
    assert main.main([*train, "--config.data.image_size=56", "--noconfig.stress.enabled"]) == 0
    assert "guessed by a model" in Path("runs/fixed/results.json").read_text()
    expected = load_model("runs/fixed").predict("new_photos")
    assert export.main(ship) == 0
    shutil.rmtree("runs")
    assert evaluate.main(score) == 0
    # Under another split, the model's own training photographs would be scored.
    Path("other.csv").write_text(Path("groups.csv").read_text().replace(",train", ",test"))
    assert evaluate.main(["--inputs=other.csv", "--model=fixed"]) == 1
    assert re.search(r"trained on about (7|8)\d% of the examples", capsys.readouterr().err)
    assert predict.main(["--model=fixed", "--inputs=new_photos", "--out=predictions.csv"]) == 0
    assert [row["prediction"] for row in read_groups("predictions.csv")] == expected.tolist()
