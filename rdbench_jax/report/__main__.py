"""Compares finished runs: python -m rdbench_jax.report DIR..."""

import argparse
import logging
import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from rdbench_jax._core import escape
from rdbench_jax._platform import command
from rdbench_jax._platform.outputs import check_outputs, write_outputs
from rdbench_jax.errors import UserError
from rdbench_jax.report.comparison import Comparison
from rdbench_jax.report.document import sections
from rdbench_jax.report.latex import latex
from rdbench_jax.report.names import without_folders
from rdbench_jax.report.page import Verdict, render_page
from rdbench_jax.runs.finding import find_runs
from rdbench_jax.runs.provenance import files_read

__all__ = ["main"]

_FORMS = {
    "markdown": "the table in Markdown",
    "latex": "the table in LaTeX",
    "csv": "the figures as fractions, at full precision",
    "html": "one self-contained page with the table and plots",
}

_log = logging.getLogger("rdbench_jax")


def _parser() -> argparse.ArgumentParser:
    parser = command.make_parser(
        "report", "Prints a table of runs, pooling those that differ only in their seed."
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
        "--baseline", metavar="METHOD", help="test each row's differences from this method"
    )
    parser.add_argument(
        "--data-dir",
        default=os.environ.get("RDBENCH_DATA_DIR"),
        help="where the page's examples are, if the data has moved (default: $RDBENCH_DATA_DIR)",
    )
    parser.add_argument(
        "--examples",
        action=argparse.BooleanOptionalAction,
        help="show training examples on the page, beside DiD's versions of them (default: no)",
    )
    return parser


def _next_step(comparison: Comparison, arguments: argparse.Namespace) -> Verdict:
    """It fills the first gap in the evidence: predictions, a rival, a test, and then the table."""
    against, methods = comparison.against, [row.config.method for row in comparison.rows]
    if against and against.remedy:
        return Verdict("Next, write the predictions that some runs lack:", against.remedy)
    if len(set(methods)) == 1:
        return Verdict("Next, train other methods on this data, with --config.sweep.method.")
    if against:
        purpose, flags = (
            "write the table for a paper",
            [f"--baseline={against.method}", "--latex=table.tex"],
        )
    else:
        purpose = "test whether the differences are beyond chance"
        flags = [
            f"--baseline={'erm' if 'erm' in methods else methods[0]}",
            f"--html={arguments.html}",
        ]
    if arguments.figures:
        flags.append(f"--figures={arguments.figures}")
    flags += [f"--{flag}" for flag in ("pivot", "examples") if getattr(arguments, flag)]
    folders = map(os.path.expanduser, arguments.folders)
    return Verdict(
        f"Next, {purpose}:", shlex.join(["python", "-m", "rdbench_jax.report", *folders, *flags])
    )


def _page(comparison: Comparison, arguments: argparse.Namespace) -> str:
    step = _next_step(comparison, arguments)
    if without_folders(step.command) != step.command:  # The page may be passed on.
        _log.info(f"{escape.terminal(step.text)}\n  {escape.terminal(step.command)}")
        step = Verdict(
            "The command to run next has local paths, so it was printed in the terminal."
        )
    parts = sections(comparison, step, arguments.data_dir, bool(arguments.examples))
    return render_page(without_folders(f"Report on {', '.join(arguments.folders[:3])}"), parts)


def _run(argv: Sequence[str]) -> None:
    arguments = _parser().parse_intermixed_args(argv)
    paths = {form: Path(name).expanduser() for form in _FORMS if (name := getattr(arguments, form))}
    findings = find_runs(arguments.folders, with_erm=arguments.baseline == "erm")
    inputs = [
        file for config in findings.configs for file in files_read(config, arguments.data_dir)
    ]
    check_outputs(list(paths.values()), list(dict.fromkeys(inputs)))
    if not findings.runs:
        raise UserError("\n".join(["There is no finished run to report.", *findings.notes()]))
    figures = arguments.figures.replace(",", " ").split()
    comparison = Comparison.of(findings, figures, arguments.pivot)
    if arguments.baseline is not None:
        comparison = comparison.with_baseline(arguments.baseline, arguments.folders)
    writers: dict[str, Callable[[Comparison], str]] = {
        "markdown": Comparison.markdown,
        "latex": latex,
        "csv": Comparison.csv,
        "html": lambda comparison: _page(comparison, arguments),
    }
    write_outputs({path: f"{writers[form](comparison)}\n".encode() for form, path in paths.items()})
    command.show(comparison.terminal())


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command with these arguments, or the process's own, and returns its exit status."""
    return command.run(_run, argv)


if __name__ == "__main__":
    command.launch(main)
