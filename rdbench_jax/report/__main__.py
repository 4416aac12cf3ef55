"""Compares finished runs: python -m rdbench_jax.report DIR..."""

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from rdbench_jax._cli import run_command
from rdbench_jax.errors import UserError
from rdbench_jax.report.comparison import Comparison
from rdbench_jax.report.document import sections
from rdbench_jax.report.page import render_page
from rdbench_jax.report.stored import find_runs

_FORMS = {
    "markdown": "the table in Markdown",
    "latex": "the table in LaTeX",
    "csv": "the figures as fractions, at full precision",
    "html": "one self-contained page with the table and plots",
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m rdbench_jax.report",
        description="Prints a table of runs, pooling those that differ only in their seed.",
    )
    parser.add_argument("folders", nargs="+", metavar="DIR", help="runs, sweeps, or their parents")
    for form, content in _FORMS.items():
        parser.add_argument(f"--{form}", metavar="FILE", help=f"write {content}")
    parser.add_argument(
        "--figures", default="", help="the columns, such as test.accuracy,stress.probe_accuracy"
    )
    parser.add_argument(
        "--pivot", action="store_true", help="one figure, in a column for each data set and bias"
    )
    parser.add_argument(
        "--data-dir",
        default=os.environ.get("RDBENCH_DATA_DIR"),
        help="where the page's examples are read (default: $RDBENCH_DATA_DIR, else as in the runs)",
    )
    parser.add_argument("--no-examples", action="store_true", help="keep data off the page")
    return parser


def _check_outputs(paths: Mapping[str, Path]) -> None:
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise UserError("Two of the outputs have the same file. Give each its own.")
    for form, path in paths.items():
        if path.is_dir() or path.suffix in (".json", ".jsonl"):
            raise UserError(f"--{form} can't write to {path}. Name a file such as report.{form}.")


def _run(argv: Sequence[str]) -> None:
    arguments = _parser().parse_intermixed_args(argv)
    named = {form: name for form in _FORMS if (name := getattr(arguments, form))}
    if remote := [name for name in named.values() if "://" in name]:
        raise UserError(f"A report is written to a local file, not to {remote[0]}.")
    paths = {form: Path(name).expanduser() for form, name in named.items()}
    _check_outputs(paths)
    findings = find_runs(arguments.folders)
    if not findings.runs:
        raise UserError("\n".join(["There is no finished run to report.", *findings.notes()]))
    figures = arguments.figures.replace(",", " ").split()
    comparison = Comparison.of(findings, figures, arguments.pivot)
    print(comparison.terminal(), flush=True)
    for form, path in paths.items():
        if form == "html":
            parts = sections(comparison, arguments.data_dir, not arguments.no_examples)
            text = render_page(f"Report on {', '.join(arguments.folders[:3])}", parts)
        else:
            text = getattr(comparison, form)()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n", encoding="utf-8")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(lambda: _run(sys.argv[1:] if argv is None else argv))


if __name__ == "__main__":
    sys.exit(main())
