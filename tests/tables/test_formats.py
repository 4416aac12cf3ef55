import datetime
import json
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rdbench_jax.errors import UserError
from rdbench_jax.tables import excel, open_table, parquet, read_table


def cells(path, **keywords):
    return read_table(path, **keywords).to_dict("list")


def write_book(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_excel_finds_the_sheet_and_the_header(tmp_path):
    rows = [[], [None, "Report"], [], [None, "Y", "n", "ok"], [None, "NA", 1.0, True], []]
    path = write_book(
        tmp_path / "t.XLSX", notes=[["Read me"]], data=[*rows, [None, "b", 0.1 + 0.2]]
    )
    assert cells(path, wanted=["y"]) == {"y": ["NA", "b"], "n": ["1", "0.3"], "ok": ["True", ""]}


def test_excel_says_which_of_two_fitting_sheets_it_read(tmp_path, caplog):
    path = write_book(tmp_path / "t.xlsx", train=[["y"], [1]], test=[["y"], [2]])
    assert cells(path, wanted=["y"]) == {"y": ["1"]}
    assert "'train' of t.xlsx, and not 'test'" in caplog.text


def test_excel_refuses_what_it_cannot_read(tmp_path, monkeypatch):
    with pytest.raises(UserError, match="is empty"):
        read_table(write_book(tmp_path / "empty.xlsx", data=[]))
    path = write_book(tmp_path / "t.xlsx", data=[["y"], *[[1]] * 150, [1, "aside"]])
    with pytest.raises(UserError, match="'aside' to the right"):
        read_table(path)
    (tmp_path / "cut.xlsx").write_bytes(path.read_bytes()[:900])
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", "y\n1\n")
    for name in ("cut.xlsx", "t.zip"):
        with pytest.raises(UserError, match="damaged, or is a zip"):
            read_table(tmp_path / name)
    monkeypatch.setattr(excel, "_MOST_UNZIPPED_MEGABYTES", 0.001)
    with pytest.raises(UserError, match="once unzipped"):
        read_table(path)


def test_parquet_gives_text_for_every_plain_type(tmp_path, caplog):
    columns = {
        "text": ["NA", None],
        "whole": [2**60, None],
        "real": [0.5, float("nan")],
        "flag": [True, None],
        "kind": pa.array(["a", None]).dictionary_encode(),
        "day": [datetime.date(2024, 2, 1), None],
        "none": [None, None],
        "vector": [[1], [2]],
    }
    pq.write_table(pa.table(columns), path := tmp_path / "t.pq")
    first, second = read_table(path).to_numpy().tolist()
    assert first == ["NA", str(2**60), "0.5", "True", "a", "2024-02-01", ""]
    assert second == [""] * 7
    assert "['vector']" in caplog.text
    with open_table(path, wanted=["KIND"], only_wanted=True) as table:
        assert table.names == ["KIND"]
    with pytest.raises(UserError, match="holds lists"):
        read_table(path, wanted=["vector"])
    with (
        pytest.raises(UserError, match="mean kind"),
        open_table(path, wanted=["kinds"], only_wanted=True),
    ):
        pass


def test_parquet_refuses_damage_and_text_that_expands_too_far(tmp_path, monkeypatch):
    pq.write_table(pa.table({"y": ["x" * 2000] * 1000}), path := tmp_path / "t.parquet")
    monkeypatch.setattr(parquet, "_MOST_BATCH_MEGABYTES", 1)
    with pytest.raises(UserError, match="more than 1 MB"):
        read_table(path)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UserError, match="damaged or incomplete"):
        read_table(path)


FACES = "2\r\nBald Male \r\n000001.jpg -1  1\r\n000002.jpg  1 -1\r\n"


@pytest.mark.parametrize(
    "text",
    [
        FACES,
        "\ufeff" + FACES + "\n",
        FACES[3:],
        FACES.replace("Bald", "image_id Bald"),
        "Faces\n" + FACES,
    ],
)
def test_celebas_attribute_file(tmp_path, text):
    (path := tmp_path / "attributes.txt").write_bytes(text.encode())
    assert cells(path, wanted=["male"]) == {
        "image_id": ["000001.jpg", "000002.jpg"],
        "Bald": ["-1", "1"],
        "male": ["1", "-1"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FACES.replace("Male", "Is Male"), "line 3 has 3"),
        ("3" + FACES[1:], "announces 3 images"),
        (FACES[:-5], "line 4 has 2"),
    ],
)
def test_a_cut_or_shifted_celeba_file_is_refused(tmp_path, text, message):
    (path := tmp_path / "attributes.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        read_table(path)


COCO = {
    "info": {},
    "images": [{"id": n, "file_name": f"{n}.jpg"} for n in (9, 4, 7)],
    "categories": [{"id": 18, "name": "dog"}, {"id": 1, "name": "tennis racket"}],
    "annotations": [
        {"id": n, "image_id": image, "category_id": category, "segmentation": [[1.0, 2.0]]}
        for n, (image, category) in enumerate([(9, 18), (9, 18), (9, 1), (7, 1)])
    ],
}


def test_coco_gives_each_categorys_presence_in_every_image(tmp_path):
    (path := tmp_path / "instances.json").write_text("\ufeff" + json.dumps(COCO, indent=1))
    assert cells(path) == {
        "file_name": ["9.jpg", "4.jpg", "7.jpg"],
        "dog": ["1", "0", "0"],
        "tennis racket": ["1", "0", "1"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(COCO)[:-9], "not one JSON document"),
        ('{"a": 1}\n{"a": 2}\n', "not one JSON document"),
        ('[{"a": 1}]', "not a COCO instances file"),
        (json.dumps({"images": [], "annotations": []}), "lacks 'categories'"),
        (json.dumps({**COCO, "images": COCO["images"][1:]}), "annotation of image 9"),
        (json.dumps({**COCO, "images": COCO["images"] * 2}), "two images the same id"),
    ],
)
def test_other_json_is_refused(tmp_path, text, message):
    (path := tmp_path / "instances.json").write_text(text)
    with pytest.raises(UserError, match=message):
        read_table(path)
