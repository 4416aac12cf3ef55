import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rdbench_jax.errors import UserError
from rdbench_jax.tables import delimited, open_table, read_table, reading

CLEAN = "name,label,note\nann,yes,NA\nbob,no,\ncy,yes,null\n"
CELLS = {"name": ["ann", "bob", "cy"], "label": ["yes", "no", "yes"], "note": ["NA", "", "null"]}


@pytest.fixture
def read(tmp_path):
    def read(content, **keywords):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **keywords).to_dict("list")

    return read


SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "spaces before quotes": CLEAN.replace(",", ", ").replace("yes", '"yes"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and quotes": "\ufeff" + CLEAN.replace("name", '"name"'),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.strip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "title": "Survey\n\n" + CLEAN,
    "title as wide as the table": "Survey,,\n,,\n" + CLEAN,
    "title with a comma": "Survey, May\n" + CLEAN.replace(",", ";"),
    "title that is a column's name": "label\n" + CLEAN,
    "title with a quote": '"Best" survey\n' + CLEAN,
    "comments": "# Exported: today\n# Source: here\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("note,", "note"),
    "spare cells in quotes": CLEAN.replace("NA\n", 'NA,""," "\n""\n'),
    "padded names": CLEAN.replace("label", "label "),
    "header repeated": CLEAN.replace("bob", "name,label,note\nbob"),
    "totals": CLEAN + "Total,3,\n",
}


@pytest.mark.parametrize("wanted", [[], ["label"], ["note", "label"]])
@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them_give_the_clean_cells(read, form, wanted):
    assert read(SAVED[form], wanted=wanted) == CELLS


@pytest.mark.parametrize(
    ("form", "notice"),
    [("title", "'Survey'"), ("header repeated", "repeat its header"), ("totals", "totals")],
)
def test_rows_that_are_left_out_are_mentioned(read, caplog, form, notice):
    read(SAVED[form])
    assert notice in caplog.text


def test_a_category_called_total_stays(read):
    assert read("kind,n\nTotal,1\npart,2\nTotal,3\n")["n"] == ["1", "2", "3"]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(*[st.text('ab ,;\t"\n\r\\é\u2028\ufeff\0', max_size=6)] * 2), max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([7, 10_000]),
)
def test_free_text_comes_back_exactly(tmp_path_factory, texts, separator, quoting, block):
    rows = [[first, str(index), last] for index, (first, last) in enumerate([*texts, ("a", "b")])]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows([["x", "y", "z"], *rows])
    path = tmp_path_factory.getbasetemp() / "free.csv"
    path.write_bytes(text.getvalue().encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_BLOCK_CHARACTERS", block)
        assert read_table(path, wanted=["y"]).to_numpy().tolist() == rows


def test_nul_characters_in_long_text_hide_no_separator(read):
    texts = ["x" * (20 + index % 7) + "\0" for index in range(30_000)]
    assert read("a,b\n" + "".join(f"{text},{text}\n" for text in texts)) == {"a": texts, "b": texts}


def test_decimal_commas_are_not_taken_for_separators(read):
    assert read("a;b\n1,5;2,5\n3,5;4,5\n") == {"a": ["1,5", "3,5"], "b": ["2,5", "4,5"]}


def test_quotes_within_a_cell_are_characters(read):
    assert read("a,b\n5'11\",x\n6'0\",y\n")["a"] == ["5'11\"", "6'0\""]


def test_a_tsv_written_without_quoting_keeps_its_quotes(read):
    cells = read('text\ty\n"Stop, he said\t0\n"Go" she said\t1\nend"\t0\n')
    assert cells["text"] == ['"Stop, he said', '"Go" she said', 'end"']


@pytest.mark.parametrize("top", ["", "|1x3 Cross validator\n", "Age, Job, Pay\n"])
def test_a_file_without_a_header_takes_names(read, top):
    cells = read(top + "39, ?, <=50K.\n50, Private, >50K.\n\n", names=["age", "job", "pay"])
    assert cells == {"age": ["39", "50"], "job": ["?", "Private"], "pay": ["<=50K.", ">50K."]}


def test_wanted_columns_come_back_as_they_were_asked_for(read):
    assert list(read("Blond Hair,MALE\n1,0\n", wanted=["male", "blond_hair"])) == [
        "blond_hair",
        "male",
    ]
    assert read("Sex,sex\nf,m\n", wanted=["sex"]) == {"Sex": ["f"], "sex": ["m"]}


def test_repeated_and_absent_names_are_numbered(read):
    cells = read(",score,y,score\n0,7,a,7\n1,8,b,8\n", wanted=["score", "y"])
    assert list(cells) == ["Unnamed: 0", "score", "y", "score.1"]


@pytest.mark.parametrize(
    ("content", "keywords", "message"),
    [
        ("", {}, "is empty"),
        ("\ufeff\n \n,,\n", {}, "is empty"),
        ("a,b\n", {}, "no rows"),
        (CLEAN, {"wanted": ["lable"]}, "Did you mean label"),
        (CLEAN, {"wanted": ["yes"]}, "Choose from: name, label, note"),
        (CLEAN, {"wanted": ["label", "LABEL"]}, "the same column"),
        ("1,a\n2,b\n", {"wanted": ["y"]}, "looks like data"),
        ("y,y\n1,2\n", {"wanted": ["y"]}, "columns 1 and 2 are both named"),
        (CLEAN + "dee,no\n", {}, "line 5 has 2 cell"),
        (CLEAN + "dee,no,1,5\n", {}, "line 5 has 4 cell"),
        (CLEAN.replace("NA", '"NA'), {}, "line 2: a cell opens a quote"),
        (CLEAN.replace("NA", '"NA').replace("null", '"null'), {}, "line 2: a cell opens a quote"),
        (CLEAN + '""""\n', {}, "line 5 has 1 cell"),
        (CLEAN + 'dee,"n,\no",1,,5', {}, "line 5 has 5 cell"),
        ("1,2\n3,4\n", {"names": ["a", "b", "c"]}, "line 1 has 2 cell"),
        ("a,b\né,1\n".encode("cp1252"), {}, "not UTF-8"),
        (CLEAN.encode("utf-16"), {}, "not UTF-8"),
        ("1:2\n3:4\n", {"names": ["a", "b"]}, "line 1 has 1 cell"),
        (b"\x1f\x8b\x08", {}, "Unpack it"),
    ],
)
def test_a_doubtful_file_gets_a_message_with_the_cause(read, content, keywords, message):
    with pytest.raises(UserError, match=message):
        read(content, **keywords)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_line_numbers_carry_over_blocks(read, monkeypatch, end):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 16)
    with pytest.raises(UserError, match="line 33 has 1 cell"):
        read(("Title\na,b\n" + '1,2\n3,"x\ny"\n' * 10 + "5\n").replace("\n", end))


def test_an_open_quote_is_refused_without_reading_to_the_end(read, monkeypatch):
    for size in ("_SAMPLE_CHARACTERS", "_BLOCK_CHARACTERS", "_LONGEST_LINE"):
        monkeypatch.setattr(delimited, size, 50)
    with pytest.raises(UserError, match="line 3: a cell opens a quote"):
        read(b'a,b\n1,2\n3,"x\n' + b"4,5\n" * 50_000 + b"\xff")


def test_padding_goes_but_spaces_within_quotes_stay(read):
    assert read('a, b\n1,  " x, ""y"", z"\n 2, w,\n') == {"a": ["1", "2"], "b": [' x, "y", z', "w"]}


@pytest.mark.parametrize("limit", ["MOST_CELLS", "MOST_COLUMNS"])
def test_a_table_past_a_limit_is_refused(read, monkeypatch, limit):
    monkeypatch.setattr(reading, limit, 2)
    with pytest.raises(UserError, match="more than 2 c"):
        read(CLEAN)


def test_the_header_comes_without_reading_the_rows(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN + "broken\n")
    with open_table(tmp_path / "t.csv") as table:
        assert table.names == list(CELLS)


@pytest.mark.parametrize(
    ("file", "count"),
    [
        ("adult/adult.data", 32561),
        ("adult/adult.test", 16281),
        ("compas/compas-scores-two-years.csv", 7214),
        ("civilcomments/jigsaw_gender_subset.csv", 3000),
    ],
)
def test_real_tables_match_pythons_reader(real_data, file, count):
    path, is_adult = real_data(file.partition("/")[0]) / file, file.startswith("adult")
    frame = read_table(path, names=list("abcdefghijklmno") if is_adult else None)
    with path.open(newline="", encoding="utf-8") as text:
        rows = [row for row in csv.reader(text, skipinitialspace=is_adult) if len(row) > 1]
    assert len(frame) == count
    assert frame.to_numpy().tolist() == rows[not is_adult :]


@pytest.mark.parametrize("first", ["yes,,", ",a,", "7,,"])
def test_a_first_record_with_one_filled_cell_is_no_title(read, caplog, first):
    cells = read(f"{first}\nno,a,1\nyes,b,2\n", names=["y", "site", "k"])
    assert [column[0] for column in cells.values()] == first.split(",")
    assert not caplog.text


@pytest.mark.parametrize("top", ["Survey\n", "May survey,,\n", "Survey,,\ny,site,k\n"])
def test_a_title_above_named_columns_is_mentioned(read, caplog, top):
    assert read(f"{top}no,a,1\nyes,b,2\n", names=["y", "site", "k"])["y"] == ["no", "yes"]
    assert "skipped 1 row(s)" in caplog.text


@pytest.mark.parametrize("text", ['B1 3 x\nB2 24 "y z"\n', '  B1   3 x \r\n  B2  24 "y z" \r\n'])
def test_spaces_separate_the_columns_that_are_asked_for(read, text):
    cells = {"code": ["B1", "B2"], "months": ["3", "24"], "kind": ["x", "y z"]}
    assert read(text, names=list(cells)) == cells
    assert read(f"code  months kind \n{text}", wanted=["kind"]) == cells
    with pytest.raises(UserError, match="line 3 has 2 cell"):
        read(f"{text}B3  x\n", names=list(cells))


@pytest.mark.parametrize("keywords", [{}, {"wanted": ["full name"]}, {"names": ["full name"]}])
def test_one_column_keeps_its_spaces(read, keywords):
    assert read("full name\nAnn Lee\n", **keywords) == {"full name": ["Ann Lee"]}


@pytest.mark.parametrize(
    ("rows", "is_doubtful"),
    [
        ("1.234;0,5\n35;2", True),
        ("1.200;x\n35;y", True),
        ("1.234;0.5\n35;2", False),
        ("1.200;x\n35.000;y", False),
        ("1.234;0,5\n1.234,5;2", False),
        ("1.234;0,5\n0.5;2", False),
    ],
)
def test_a_point_that_may_mark_thousands_is_mentioned(read, caplog, rows, is_doubtful):
    read(f"count;other\n{rows}\n")
    assert ("'count', the point of" in caplog.text) == is_doubtful
