"""Every benchmark by its name, and the command line that chooses among them."""

import argparse
import subprocess
import sys
from collections.abc import Sequence

from benchmarks import commands, features, frozen_pass, streaming, stress_scale, training
from benchmarks.timing import Unavailable

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        training.lff,
        training.did,
        training.bfr,
        training.resnet18,
        training.resnet20,
        training.resnet50,
        frozen_pass.frozen_resnet18,
        frozen_pass.frozen_dinov2,
        streaming.decoding,
        streaming.streaming,
        features.centroids,
        features.stress,
        commands.cmnist,
        commands.quickstart,
        commands.frozen_run,
        commands.frozen_again,
        commands.frozen_sweep,
        stress_scale.stress_scale,
    )
}


def parse_arguments(module: str, description: str | None) -> tuple[list[str], int]:
    """The benchmarks' names, and the number of rounds."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    explanation = "how often each side is timed: at least 2, and 7 by default. Slow ones take fewer"
    parser.add_argument("--rounds", type=int, default=7, help=explanation)
    arguments = parser.parse_intermixed_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]!r}. Choose from {', '.join(BENCHMARKS)}.")
    if arguments.rounds < 2:
        parser.error("--rounds must be at least 2.")
    return arguments.names or list(BENCHMARKS), arguments.rounds


def run_here(name: str, rounds: int) -> None:
    try:
        BENCHMARKS[name](rounds)
    except Unavailable as reason:
        print(f"\n{name} is left out, since {reason}.")


def run_apart(names: Sequence[str], rounds: int) -> list[str]:
    """Returns those that failed. Each gets a process, as JAX fixes its devices at its first use."""
    command = [sys.executable, "-m", "benchmarks", f"--rounds={rounds}"]
    return [name for name in names if subprocess.run([*command, name]).returncode]
