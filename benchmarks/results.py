"""Writes the tables of docs/results.md and the README, and its plot, from stored results."""

import argparse
import contextlib
import io
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from rdbench_jax.experiment import RunResults
from rdbench_jax.report.__main__ import main as report

_CHECKOUT = Path(__file__).parents[1]
PAGES = (_CHECKOUT / "README.md", _CHECKOUT / "docs/results.md")

_ALL, _WORST = "test.accuracy", "test.worst_group_accuracy"
_FRESH, _BALANCED = "stress.worst_group_accuracy", "stress.class_balanced_worst_group_accuracy"
_PROBES = "stress.probe_accuracy", "stress.mlp_probe_accuracy"

_SEEDS, _NO_STRESS = "--config.sweep.seed=0,1,2", "--noconfig.stress.enabled"
_RESNET = f"--config=waterbirds_bfr:scale=frozen,model=resnet50 {_SEEDS} {_NO_STRESS}"
_REPAIRS = "erm,group_dro,group_dro+bfr,erm+erase,group_dro+guess,erm+erase+guess"
_TASKS = {"Pets": "dogs_cats_bfr", "Smiles": "celeba_smiling_bfr", "Smiles, twice": "celeba_mb_bfr"}
# CelebA's class, attribute, bias and correlation
_PAIRS = (
    ("Young", "Male", "hmhp", 0.95),
    ("Black_Hair", "Male", "hmhp", 0.9),
    ("Bangs", "Male", "hmhp", 0.8),
    ("Wearing_Earrings", "Male", "natural", 0),
    ("Mouth_Slightly_Open", "Young", "hmhp", 0.95),
    ("Black_Hair", "Young", "unbiased", 0),
    ("Eyeglasses", "Male", "unbiased", 0),
    ("Male", "Smiling", "unbiased", 0),
)
# The labels that it trains with, and then two figures that this script can't repeat: that of its
# authors' code on our features, and the published one.
_ON_WATERBIRDS = {
    "erm": ("None", "60.0 ± 1.4", "72.6"),
    "lff": ("None", "69.3 ± 0.7", "78.0"),
    "jtt": ("None", "70.2 ± 3.3", "86.7"),
    "afr": ("None", "62.5 ± 2.2", "90.4"),
    "xrm": ("None", "85.4 ± 0.8", "88.1"),
    "group_dro+guess": ("None", "", ""),
    "dfr": ("Validation", "88.7 ± 0.8", "92.9"),
    "group_dro": ("Training", "88.9 ± 0.7", "91.4"),
}
_NAMES = {
    "cmnist": "Colored MNIST",
    "cifar10c": "Corrupted CIFAR-10",
    "bar": "BAR",
    "nico": "NICO",
    "waterbirds": "Waterbirds",
    "celeba": "Blond",
    "urbancars": "UrbanCars",
    "watermark": "Watermark",
    "multinli": "MultiNLI",
    "civilcomments": "CivilComments",
}

# Each sweep's folder, with its arguments to rdbench_jax.main.
SWEEPS = {
    "resnet50": f"{_RESNET} --config.sweep.method={','.join(_ON_WATERBIRDS)}",
    "head_only": f"{_RESNET} --config.sweep.method=erm,lff,jtt,afr,group_dro "
    "--config.adapter.units=0",
    "biasflow": "--config=biasflow_paper:scale=frozen",
    "rdbench": "--config=rdbench_paper:scale=frozen --config.sweep.seed=0",
    **{
        name: f"--config={name}:scale=frozen {_SEEDS} --config.sweep.method={_REPAIRS}"
        for name in _TASKS.values()
    },
    **{
        f"{target}-{attribute}": f"--config=celeba_bfr:scale=frozen,bias={bias} {_NO_STRESS} "
        f"--config.data.target={target} --config.data.attribute={attribute} "
        "--config.stress.cross_targets= --config.sweep.method=erm,group_dro+guess,group_dro"
        + (f" --config.data.correlation={correlation}" if correlation else "")
        for target, attribute, bias, correlation in _PAIRS
    },
    "leaderboard": "--config=leaderboard:scale=frozen",
    "with_labels": "--config=leaderboard:scale=frozen --config.sweep.rule=val_worst_group",
}

Rows = Iterator[Sequence[str]]
Read = Callable[..., pd.DataFrame]


def _read(folder: Path, figures: Iterable[str], *flags: str) -> pd.DataFrame:
    """The report's CSV, by method."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        out = Path(scratch, "table.csv")
        if report([str(folder), f"--csv={out}", f"--figures={','.join(figures)}", *flags]):
            sys.exit(f"{folder} has no results. --train makes them.")
        return pd.read_csv(out, index_col="method")


def _mean(row: pd.Series, figure: str) -> str:
    return f"{100 * row[f'{figure}.mean']:.1f}"


def _spread(row: pd.Series, figure: str) -> str:
    return f"{_mean(row, figure)} ± {100 * row[f'{figure}.std']:.1f}"


def _headline(read: Read) -> Rows:
    ours = read("resnet50", [_WORST])
    yield "Method", "Attribute labels", "Ours, frozen", "Published, mostly tuned"
    for method in ("erm", "group_dro+guess", "xrm", "dfr", "group_dro"):
        labels, _, published = _ON_WATERBIRDS[method]
        yield f"`{method}`", labels, _mean(ours.loc[method], _WORST), published


def _waterbirds(read: Read) -> Rows:
    ours, heads = (read(name, [_WORST]) for name in ("resnet50", "head_only"))
    yield "Method", "Labels", "Ours", "Head only", "Authors' code", "Published"
    for method, (labels, *theirs) in _ON_WATERBIRDS.items():
        head = _spread(heads.loc[method], _WORST) if method in heads.index else ""
        yield f"`{method}`", labels, _spread(ours.loc[method], _WORST), head, *theirs


def _heads(task: str, runs: pd.DataFrame, methods: str, fresh: str) -> Rows:
    for method in methods.split(","):
        row = runs.loc[method]
        heads = _mean(row, _ALL), _spread(row, _WORST), _spread(row, fresh)
        yield task, f"`{method}`", *heads, "; ".join(_mean(row, probe) for probe in _PROBES)
        task = ""


_HEADS = "Task", "Method", "All", "Worst group", "Fresh head", "Probes"


def _biasflow(read: Read) -> Rows:
    yield _HEADS
    runs = read("biasflow", [_ALL, _WORST, _FRESH, *_PROBES])
    for data in (name for name in _NAMES if name in runs.data.values):
        methods = "erm,erm+bfr,group_dro,group_dro+bfr"
        yield from _heads(_NAMES[data], runs[runs.data == data], methods, _FRESH)


def _repairs(read: Read) -> Rows:
    yield _HEADS
    for task, name in _TASKS.items():
        yield from _heads(
            task, read(name, [_ALL, _WORST, _BALANCED, *_PROBES]), _REPAIRS, _BALANCED
        )


def _rdbench(read: Read) -> Rows:
    bases, runs = ("lff", "disent", "bel", "bed"), read("rdbench", [_ALL])
    yield "Data", "`erm`", *(f"`{base}`" for base in bases)
    for data, name in _NAMES.items():
        for bias, own in runs[runs.data == data].groupby("bias"):
            pairs = ([_mean(own.loc[m], _ALL) for m in (base, f"{base}+did")] for base in bases)
            title = name if bias == "natural" else f"{name}, `{bias}`"
            yield title, _mean(own.loc["erm"], _ALL), *map(" → ".join, pairs)


def _guesses(read: Read) -> Rows:
    methods = "erm", "group_dro+guess", "group_dro"
    yield "Class, attribute, bias", *(f"`{method}`" for method in methods)
    for target, attribute, bias, correlation in _PAIRS:
        runs = read(f"{target}-{attribute}", [_WORST])
        title = f"`{target}`, `{attribute}`, {f'{correlation:.0%}' if correlation else bias}"
        yield title, *(_mean(runs.loc[method], _WORST) for method in methods)


def _leaderboard(read: Read) -> Rows:
    runs = read("leaderboard", [_ALL, _WORST, _BALANCED], "--baseline=erm")
    # The biases tell the two tasks on CelebA apart.
    tasks = {"Pets": "dogs_and_cats hmhp", "Smiles": "celeba hmhp"}
    tasks |= {"Blond": "celeba natural", "Birds": "waterbirds natural"}
    runs["task"] = runs.data + " " + runs.bias
    means = runs.groupby("method").mean(numeric_only=True)
    tuned = read("with_labels", [_WORST]).groupby("method").mean(numeric_only=True)
    uses = runs.group_labels_used.groupby("method").first()
    blocks = uses.str.extract(r"\b(training|retraining)\b")[0].fillna("none")
    titles = {"none": "No labels", "retraining": "Validation", "training": "Training"}

    yield "Method", *tasks, "Mean", "*Tuned with labels*", "All", "Fresh head"
    for block, title in titles.items():
        yield f"**{title}**", *[""] * (len(tasks) + 4)
        for method, mean in means[blocks == block].sort_values(f"{_WORST}.mean")[::-1].iterrows():
            by_task = (runs.loc[method].set_index("task").loc[task] for task in tasks.values())
            worst = [_mean(row, _WORST) + "\\*" * int(row[f"{_WORST}.p"] < 0.05) for row in by_task]
            labelled = f"*{_mean(tuned.loc[method], _WORST)}*" if block == "none" else ""
            others = _mean(mean, _ALL), _mean(mean, _BALANCED)
            yield f"`{method}`", *worst, _mean(mean, _WORST), labelled, *others


class Table(NamedTuple):
    rows: Callable[[Read], Rows]
    sweeps: Sequence[str]


TABLES: Mapping[str, Table] = {
    "headline": Table(_headline, ["resnet50"]),
    "waterbirds": Table(_waterbirds, ["resnet50", "head_only"]),
    "biasflow": Table(_biasflow, ["biasflow"]),
    "rdbench": Table(_rdbench, ["rdbench"]),
    "repairs": Table(_repairs, [*_TASKS.values()]),
    "guesses": Table(_guesses, [f"{target}-{attribute}" for target, attribute, *_ in _PAIRS]),
    "leaderboard": Table(_leaderboard, ["leaderboard", "with_labels"]),
}


def fill(page: str, name: str, rows: Rows) -> str:
    """The page with a new table under the comment `<!-- table: NAME -->`, if it has one."""
    header, *body = rows
    lines = ["| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *body)]
    table = "".join(f"\n{line}" for line in lines).replace("  ", " ")
    return re.sub(rf"(<!-- table: {name} -->)(\n(\n\|.*)+)?", lambda m: f"{m[1]}\n{table}", page)


def _draw(folder: Path) -> None:
    figure = Figure((10, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    for axes, method in ((left, "erm"), (right, "group_dro+bfr")):
        (path,) = folder.glob(f"biasflow/waterbirds_bfr-{method}-*-seed0/results.json")
        RunResults(json.loads(path.read_text())).plot(ax=axes)
        axes.set(title=method, xlim=(0.5, 1.01), ylabel="")
    left.get_legend().remove()
    right.tick_params(labelleft=False)
    figure.savefig(_CHECKOUT / "docs/waterbirds.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.results", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder for each sweep")
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; all by default")
    parser.add_argument("--train", action="store_true", help="first runs what their sweeps lack")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.tables) - TABLES.keys():
        parser.error(f"there is no table {min(unknown)!r}. Choose from {', '.join(TABLES)}.")
    folder = arguments.folder
    for name in arguments.tables or TABLES:
        for sweep in TABLES[name].sweeps if arguments.train else ():
            flags = *SWEEPS[sweep].split(), f"--workdir={folder / sweep}"
            print("python -m rdbench_jax.main", *flags, flush=True)
            subprocess.run([sys.executable, "-m", "rdbench_jax.main", *flags], check=True)
        rows = list(TABLES[name].rows(lambda sweep, *more: _read(folder / sweep, *more)))
        for page in PAGES:
            page.write_text(fill(page.read_text("utf-8"), name, iter(rows)), "utf-8")
        if name == "biasflow":
            _draw(folder)


if __name__ == "__main__":
    main()
