"""One self-contained HTML page, from sections of text, tables and plots. It needs no JAX.

Every string is given unescaped, and stays text wherever it is shown.

>>> counts = Table(["Value", "Examples"], [["<b>", "12"]])
>>> bars = plot(lambda figure: figure.subplots().bar(["$5 to $9"], [12]), "Examples by price")
>>> "&lt;b&gt;" in render_page("Audit", [Section("Counts", ["A paragraph.", counts, bars])])
True
"""

import base64
import io
import re
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rdbench_jax._core import escape
from rdbench_jax._core.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    # The browser draws the text, so it has fonts for every script.
    "svg.fonttype": "none",
    "svg.hashsalt": "rdbench_jax",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e5e5e5",
    "legend.frameon": False,
}
_NARROW = 48  # characters in a row
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

_TEMPLATE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{{ title }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1e21; background: #fff;
  max-width: 80rem; margin: 0 auto; padding: 1.5rem 1rem 4rem; }
h1, h2, p, figcaption, nav { overflow-wrap: anywhere; }
h1 { font-size: 1.7rem; margin-bottom: .4rem; }
h2 { font-size: 1.25rem; margin-top: 2.4rem; padding-bottom: .2rem; border-bottom: 1px solid #ddd; }
p, figcaption { max-width: 50rem; }
nav { display: flex; flex-wrap: wrap; gap: .1rem 1.2rem; }
a { color: #0072b2; }
.note { border-left: 4px solid #e69f00; background: #fff8e8; padding: .5rem .8rem; }
.verdict { border-left: 6px solid #0072b2; background: #eef6fb; padding: .3rem 1.1rem;
  margin: 1rem 0; max-width: 50rem; font-size: 1.1rem; }
.verdict + .verdict { margin-top: -1rem; padding-top: 0; display: flow-root; }
.verdict + .verdict p { margin-top: 0; }
.verdict p { margin: .7rem 0; }
.verdict pre { background: #fff; border: 1px solid #c9dde9; padding: .6rem .8rem; margin: .7rem 0;
  font-size: .85rem; white-space: pre-wrap; overflow-wrap: anywhere; user-select: all; }
figure { margin: 1.2rem 0 2.2rem; }
figure div { overflow-x: auto; }
figcaption { color: #444; font-size: .9rem; margin-bottom: .5rem; }
img { max-width: 100%; height: auto; }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums; }
th, td { padding: .3rem .5rem; text-align: right; border-bottom: 1px solid #e5e5e5; }
th { border-bottom: 2px solid #888; vertical-align: bottom; }
td { vertical-align: top; }
td span { white-space: nowrap; }
.text { text-align: left; }
.bars { display: grid; grid-template-columns: fit-content(40%) 1fr; gap: .6rem .8rem;
  align-items: center; max-width: 50rem; font-size: .9rem; overflow-wrap: anywhere; }
.bars p { margin: 0; display: flex; align-items: center; gap: .4rem; white-space: nowrap; }
.bars i { display: inline-block; flex: none; height: .9rem; background: #a9b0b7; }
.bars p:last-child i { background: #0072b2; }
.bars .key i { width: .9rem; }
@media (max-width: 48rem) {
  .wide thead { display: none; }
  .wide, .wide tbody, .wide tr { display: block; }
  .wide tr { padding: .5rem 0; border-bottom: 2px solid #888; }
  .wide td { display: flex; justify-content: space-between; gap: 1rem; text-align: right; }
  .wide td:empty { display: none; }
  .wide td::before { content: attr(data-title); color: #444; text-align: left; }
}
dl { color: #444; font-size: .85rem; columns: 24rem; column-gap: 2rem; margin: .6rem 0 1.6rem; }
dl div { break-inside: avoid; padding-bottom: .3rem; }
dt, dd { display: inline; margin: 0; }
dt { font-weight: 600; }
tbody tr:hover { background: #f3f7fa; }
</style>
</head>
<body>
<h1>{{ title }}</h1>
{% if sections | length > 2 %}
<nav>
{% for section in sections %}
<a href="#section-{{ loop.index }}">{{ section.title }}</a>
{% endfor %}
</nav>
{% endif %}
{% macro row(cells, tag, table) %}
<tr>
{%- for cell in cells %}
<{{ tag }}{% if loop.index <= table.text_columns %} class="text"{% endif %}
{%- if tag == "td" and is_wide(table) %} data-title="{{ table.headers[loop.index0] }}"{% endif %}>
{%- if tag == "td" and loop.index > table.text_columns and cell %}<div>
{%- for part in parts(cell) %}<span>{{ part }}</span>{{ "" if loop.last else " " }}{% endfor -%}
</div>{% else %}{{ cell }}{% endif %}</{{ tag }}>
{%- endfor %}
</tr>
{% endmacro %}
{% for section in sections %}
<h2 id="section-{{ loop.index }}">{{ section.title }}</h2>
{% for block in section.blocks %}
{% if block is string %}
<p>{{ block }}</p>
{% elif block.meanings is defined %}
<dl>
{% for term, meaning in block.meanings %}
<div><dt>{{ term }}:</dt> <dd>{{ meaning }}</dd></div>
{% endfor %}
</dl>
{% elif block.command is defined %}
<div class="verdict">
<p>{{ block.text }}</p>
{% if block.command %}
<pre><code>{{ block.command }}</code></pre>
{% endif %}
</div>
{% elif block.text is defined %}
<p class="note">{{ block.text }}</p>
{% else %}
<figure>{% if block.caption %}<figcaption>{{ block.caption }}</figcaption>{% endif %}<div>
{% if block.source is defined %}
<img src="{{ block.source }}" alt="{{ block.caption }}">
{% elif block.series is defined %}
<div class="bars">
<span></span><div class="key">
{% for name in block.series %}<p><i></i>{{ name }}</p>{% endfor %}
</div>
{% for label, shares in block.rows %}
<span>{{ label }}</span><div>
{% for share in shares %}
<p><i style="width: {{ "%.1f" | format(70 * share) }}%"></i>{{ "%.1f" | format(100 * share) }}%</p>
{% endfor %}
</div>
{% endfor %}
</div>
{% else %}
<table{% if is_wide(block) %} class="wide"{% endif %}>
<thead>{{ row(block.headers, "th", block) }}</thead>
<tbody>
{% for cells in block.rows %}{{ row(cells, "td", block) }}{% endfor %}
</tbody>
</table>
{% endif %}
</div></figure>
{% endif %}
{% endfor %}
{% endfor %}
</body>
</html>
"""


class Plot(NamedTuple):
    """A finished picture, which `plot` makes."""

    source: str  # a data: URL
    caption: str


class Bars(NamedTuple):
    """Shares from 0 to 1 as bars, which fit any width of screen. The last series stands out."""

    series: Sequence[str]
    rows: Sequence[tuple[str, Sequence[float]]]  # a label, and a share for each series
    caption: str


class Note(NamedTuple):
    """A paragraph that stands out, for a warning."""

    text: str


class Terms(NamedTuple):
    """A glossary, in small print."""

    meanings: Sequence[tuple[str, str]]  # each term, and what it means


class Verdict(NamedTuple):
    """A prominent box that opens a page: the finding in plain words, and what to run next.

    Several in a row form one box, each as a paragraph.
    """

    text: str
    command: str = ""  # one line, whose words the caller has quoted for the shell


Block = str | Note | Terms | Verdict | Table | Plot | Bars


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


def plot(
    draw: "Callable[[Figure], object]", caption: str, size: tuple[float, float] = (7.0, 3.2)
) -> Plot:
    """Calls `draw` at once on an empty figure of `size` inches, with mathtext off.

    Give `legend` its handles and labels: left to itself it drops labels that start with "_".
    """
    import matplotlib.style
    from matplotlib import rcsetup, ticker
    from matplotlib.figure import Figure

    style = {**_STYLE, "axes.prop_cycle": rcsetup.cycler(color=COLORS)}
    picture = io.StringIO()
    with matplotlib.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(figsize=size, layout="constrained")
        draw(figure)
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            # A log scale's own labels are mathtext.
            if isinstance(axis.get_major_formatter(), ticker.LogFormatterMathtext):
                axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
                axis.set_minor_formatter(ticker.LogFormatter())
        figure.savefig(picture, format="svg", metadata={"Date": None})
    svg = _NOT_XML.sub("\ufffd", picture.getvalue()).encode(errors="replace")
    return Plot(f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}", caption)


def _is_wide(table: Table) -> bool:
    """Whether a phone must show each row as a list."""
    return len(table.headers) > 4 or any(len("".join(row)) > _NARROW for row in table.rows[:1])


def render_page(title: str, sections: Sequence[Section]) -> str:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: escape.terminal(value) if type(value) is str else value,
    )
    # A figure's cell may break only before its interval or its p-value.
    parts = re.compile(r" (?=\[|p [<=])").split
    helpers = {"parts": parts, "is_wide": _is_wide}
    return environment.from_string(_TEMPLATE).render(title=title, sections=sections, **helpers)
