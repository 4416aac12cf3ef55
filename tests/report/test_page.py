"""Users' text stays text, in every form of output."""

import base64
import csv
import io
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from rdbench_jax._core import escape
from rdbench_jax._core.table import Table
from rdbench_jax.report.page import Note, Section, Terms, Verdict, plot, render_page

HOSTILE = ["<script>alert(1)</script>", '"><img src=x>', r"$\frac{$ and $x^2$", "_a & b_", "猫"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text.append(data)

    def pictures(self):
        """The texts in each plot."""
        sources = (attributes["src"] for tag, attributes in self.tags if tag == "img")
        roots = (ElementTree.fromstring(base64.b64decode(s.partition(",")[2])) for s in sources)
        return [[text.text for text in root.findall(".//{*}text")] for root in roots]


def test_a_page_shows_hostile_names_as_they_are_and_loads_nothing():
    def draw(figure):
        axes = figure.subplots()
        axes.bar([*HOSTILE, "\x1b"], [1, 10, 100, 1, 1, 1])
        axes.set_yscale("log")

    blocks = [*HOSTILE, Note(HOSTILE[0]), Table(HOSTILE, [HOSTILE]), plot(draw, HOSTILE[1])]
    blocks.append(Terms([HOSTILE[:2]]))
    page = Page(render_page(HOSTILE[0], [Section(HOSTILE[1], blocks)]))
    tags = [tag for tag, _ in page.tags]
    assert (tags.count("img"), tags.count("script"), tags.count("link")) == (1, 0, 0)
    assert all(page.text.count(name) >= 3 for name in HOSTILE)
    (texts,) = page.pictures()
    assert {*HOSTILE, "100"} <= {*texts}


def test_a_verdict_and_its_command_stay_text():
    blocks = [Verdict(HOSTILE[0], HOSTILE[1]), Verdict(HOSTILE[3])]
    page = Page(render_page("Title", [Section("Verdict", blocks)]))
    tags = [tag for tag, _ in page.tags]
    assert page.tags.count(("div", {"class": "verdict"})) == 2
    assert (tags.count("code"), tags.count("script"), tags.count("img")) == (1, 0, 0)
    assert {HOSTILE[0], HOSTILE[1], HOSTILE[3]} <= {*page.text}


def test_a_page_needs_no_jax():
    check = "import sys, rdbench_jax.report.page; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_terminal_gets_no_control_characters():
    text = Table(["a\x1b[31m"], [["b\r\nc\u202e\x9b"]]).terminal()
    assert text.replace("\n", "").isprintable()
    assert len(text.splitlines()) == 3


@pytest.mark.parametrize(
    ("cell", "written"),
    [("=1+1", "'=1+1"), (" @x", "' @x"), ("-1+2", "'-1+2"), ("-0.5", "-0.5"), ('a,"b"', 'a,"b"')],
)
def test_csv_holds_no_formula(cell, written):
    assert list(csv.reader(io.StringIO(Table(["h"], [[cell]]).csv()))) == [["h"], [written]]


def test_markdown_keeps_its_cells():
    row = Table(["h", "n"], [["a|b\n<i>*c*</i> _d_ e_f", "1"]]).markdown().splitlines()[2]
    cells = [cell.strip() for cell in re.split(r"(?<!\\)\|", row)]
    assert cells == ["", r"a\|b\\n\<i\>\*c\*\</i\> \_d\_ e_f", "1", ""]


def test_latex_gets_no_commands():
    text = escape.latex(r"[\input{x}] 5% a_b& 1 ± 2")
    assert text == r"{[}\textbackslash{}input\{x\}{]} 5\% a\_b\& 1 $\pm$ 2"
