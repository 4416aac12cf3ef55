"""The RDBench paper's comparison: how biased real tables are, beside the benchmarks."""

import io
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rdbench_jax import metrics, tables
from rdbench_jax._core.notes import collect_notes
from rdbench_jax._core.table import Table
from rdbench_jax.auditing.report import Report, percent
from rdbench_jax.auditing.table import measures
from rdbench_jax.auditing.table.audit import FORMAT_VERSION
from rdbench_jax.auditing.table.measures import Figures
from rdbench_jax.errors import UserError
from rdbench_jax.report.page import COLORS, Block, Note, Section, plot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CELEBA_FOLDERS = ("celeba-labels", "celeba")
_FILES = {
    "Adult": ["adult/adult.data"],
    "COMPAS": ["compas/compas-scores-two-years.csv"],
    **{
        title: [f"{folder}/{stem}.{end}" for folder in _CELEBA_FOLDERS for end in ("txt", "csv")]
        for title, stem in (
            ("CelebA", "list_attr_celeba"),
            ("CelebA's split", "list_eval_partition"),
        )
    },
}
_ADULT_COLUMNS = (
    "age workclass fnlwgt education education-num marital-status occupation relationship race sex "
    "capital-gain capital-loss hours-per-week native-country income"
)
_PAIRS = {
    "Adult": [("income", "sex"), ("income", "race")],
    "COMPAS": [("two_year_recid", "race"), ("score_text", "race")],
    "CelebA": [("Blond_Hair", "Male")],
}
_OFFICIAL_ROWS = {"Adult": 32_561, "COMPAS": 7_214, "CelebA": 162_770}
# The published counts of the training sets, [class, value].
_MULTINLI = [[57498, 11158], [67376, 1521], [66630, 1992]]
_WATERBIRDS = [[3498, 184], [56, 1057]]
_URBANCARS = [[3800, 200], [200, 3800]]
_STYLES = {
    "real": (COLORS[0], "osD^vP"),
    "benchmark": (COLORS[1], "osD^"),
    "RDBench": (COLORS[2], "osD^"),
}
_SIZE = (10.0, 5.2)


def find_tables(data_dir: str | os.PathLike[str] | None = None) -> dict[str, Path]:
    """The files that are there, by title."""
    if not (folder := data_dir or os.environ.get("RDBENCH_DATA_DIR")):
        raise UserError("Give the folder of the data sets with --data-dir or $RDBENCH_DATA_DIR.")
    root, found = Path(folder).expanduser(), {}
    for title, places in _FILES.items():
        if paths := [root / place for place in places if (root / place).is_file()]:
            found[title] = paths[0]
    if not found.keys() & _PAIRS.keys():
        expected = ", ".join(places[0] for places in _FILES.values())
        raise UserError(f"{root} has none of the tables. Put any of these there: {expected}.")
    return found


def _read(title: str, files: Mapping[str, Path]) -> Any:
    wanted = [name for pair in _PAIRS[title] for name in pair]
    if title != "CelebA":
        names = _ADULT_COLUMNS.split() if title == "Adult" else None
        return tables.read_table(files[title], wanted=wanted, names=names)
    frame = tables.read_table(files[title], wanted=["image_id", *wanted])
    split = tables.read_table(files["CelebA's split"], names=["image_id", "partition"])
    training = split["image_id"][tables.numbers(split["partition"]) == 0]
    return frame[frame["image_id"].isin(set(training))]


def _count(path: Path, frame: Any, target: str, attribute: str) -> np.ndarray:
    (labels, classes), (codes, values) = (tables.categories(frame[k]) for k in (target, attribute))
    if len(classes) < 2 or min(labels.min(), codes.min()) < 0:
        raise UserError(f"{path} lacks cells of {target} or {attribute}. Download it again.")
    counts = np.bincount(labels * len(values) + codes, minlength=len(classes) * len(values))
    return counts.reshape(len(classes), -1)


def _real(files: Mapping[str, Path], notes: list[str]) -> Iterator[tuple[str, np.ndarray]]:
    for title, pairs in _PAIRS.items():
        needed = [name for name in _FILES if name.startswith(title)]
        if absent := [_FILES[name][0] for name in needed if name not in files]:
            notes.append(f"{title} is left out: the data folder lacks {' and '.join(absent)}.")
            continue
        frame = _read(title, files)
        if len(frame) != _OFFICIAL_ROWS[title]:
            notes.append(
                f"{title} has {len(frame):,} rows here, not the official {_OFFICIAL_ROWS[title]:,}."
            )
        for target, attribute in pairs:
            yield f"{title}: {target}, {attribute}", _count(files[title], frame, target, attribute)
    yield "MultiNLI: label, negation", np.array(_MULTINLI)


def _describe(name: str, kind: str, counts: np.ndarray, threshold: float) -> Figures:
    magnitudes, _, prevalence, curve = measures.measure_bias(counts, threshold)
    mean = float(magnitudes @ counts.sum(axis=0) / counts.sum())
    listed = ["inf" if np.isinf(value) else value for value in [mean, *magnitudes.tolist()]]
    return {
        "name": name,
        "kind": kind,
        "mean_magnitude": listed[0],
        "magnitudes": listed[1:],
        "prevalence": prevalence,
        "curve": {"thresholds": list(measures.CURVE), "prevalence": curve},
    }


def _draw(figure: "Figure", comparison: Figures) -> None:
    points, curves = figure.subplots(1, 2, sharey=True)
    handles, rows = [], comparison["data_sets"]
    for kind, (color, markers) in _STYLES.items():
        for row, marker in zip((r for r in rows if r["kind"] == kind), markers, strict=False):
            style = {"color": color, "marker": marker, "fillstyle": "none", "clip_on": False}
            point = float(row["mean_magnitude"]), 100 * row["prevalence"]
            handles += points.plot(*point, linestyle="", markersize=8, label=row["name"], **style)
            shares = 100 * np.array(row["curve"]["prevalence"])
            # A marker on each curve's last drop is enough to tell them apart.
            last = np.flatnonzero(shares)[-1:].tolist()
            curves.plot(measures.CURVE, shares, linewidth=1, alpha=0.8, markevery=last, **style)
    points.set_xscale("symlog", linthresh=0.001, linscale=0.3)
    points.set_xticks([0, 0.01, 0.1, 1, 10], ["0", "0.01", "0.1", "1", "10"])
    points.set(
        xlabel="Mean magnitude over the rows, nats",
        ylabel="Prevalence, %",
        title=f"At the threshold {comparison['threshold']:g}",
        xlim=(-0.0005, 10),
        ylim=(-4, 104),
    )
    curves.set(xscale="log", xlabel="Threshold, nats", title="At every threshold")
    curves.xaxis.set_major_formatter("{x:g}")
    if comparison["threshold"]:
        curves.axvline(comparison["threshold"], color="black", linestyle=":", linewidth=1)
    for axes in (points, curves):
        axes.grid(True, color="#e5e5e5")
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)


def picture(report: Report, file_format: str) -> bytes:
    """The comparison's plot as a png, pdf or svg file."""
    from matplotlib.figure import Figure

    figure, file = Figure(figsize=_SIZE, layout="constrained"), io.BytesIO()
    _draw(figure, report.json)
    figure.savefig(file, format=file_format, dpi=150)
    return file.getvalue()


def _sections(comparison: Figures, has_plot: bool) -> list[Section]:
    rows = [
        [
            row["name"],
            row["kind"],
            *(f"{pick(map(float, row['magnitudes'])):.4f}" for pick in (min, max)),
            f"{float(row['mean_magnitude']):.4f}",
            percent(row["prevalence"]),
            percent(row["curve"]["prevalence"][measures.CURVE.index(1)]),
        ]
        for row in comparison["data_sets"]
    ]
    at = f"At {comparison['threshold']:g}, %"
    headers = ["Data set: class, attribute", "Kind", "Least", "Most", "Mean", at, "At 1, %"]
    blocks: list[Block] = [
        "A value's magnitude is how far the classes among its rows are from those of all rows, in "
        "nats. Prevalence is the share of rows whose value's magnitude is above a threshold. The "
        "table has the least, most and mean magnitude, then prevalence at two thresholds. The "
        "measures are this project's reconstruction of the RDBench paper's.",
        *map(Note, comparison["notes"]),
        Table(headers, rows, text_columns=2),
        "RDBench's names give the magnitude and then the prevalence as low or high: hmlp is high "
        "magnitude, low prevalence. They fit only thresholds between 0.37 and 3.2 nats. Below 0.28 "
        "all three have 100%: hmlp's one strong value takes most of a class, which leaves the "
        "other values short of it. The percentage after Colored MNIST is the share of examples "
        "that have their class's usual value.",
        "Adult, COMPAS and CelebA's training split are counted from your files. The others come "
        "from published counts or from the benchmark's design. The paper is reported to find "
        "prevalences of 8 to 15% in real tables, which these columns and definitions don't give.",
    ]
    if has_plot:
        caption = "Real data is blue, the classic benchmarks orange and RDBench's biases green."
        blocks.append(plot(lambda figure: _draw(figure, comparison), caption, _SIZE))
    else:
        blocks.append("--plot=FILE.png and --html=FILE.html draw it.")
    return [Section("Magnitude against prevalence", blocks)]


def compare_data_sets(
    data_dir: str | os.PathLike[str] | None = None, threshold: float = 0.1
) -> Report:
    """Measures whichever of Adult, COMPAS and CelebA are in `data_dir` or $RDBENCH_DATA_DIR."""
    measures.check_setting("threshold", threshold)
    with collect_notes() as notes:
        real = dict(_real(find_tables(data_dir), notes))
    benchmarks = {
        "Waterbirds: bird, place": _WATERBIRDS,
        "UrbanCars: car, background": _URBANCARS,
        **{
            f"Colored MNIST, CIFAR-10-C: {share:.1%}": metrics.biased_joint(10, 10, 10, share)
            for share in (0.95, 0.995)
        },
    }
    designs = {name: metrics.rdbench_joint(name) for name in metrics.RDBENCH_BIASES}
    kinds: dict[str, Mapping[str, Any]] = {
        "real": real,
        "benchmark": benchmarks,
        "RDBench": designs,
    }
    comparison = {
        "format_version": FORMAT_VERSION,
        "threshold": threshold,
        "notes": notes,
        "data_sets": [
            _describe(name, kind, np.asarray(counts, float), threshold)
            for kind, members in kinds.items()
            for name, counts in members.items()
        ],
    }
    outline = _sections(comparison, has_plot=False)
    title = "How biased are real data and the benchmarks?"
    return Report(title, comparison, outline, lambda: _sections(comparison, has_plot=True))
