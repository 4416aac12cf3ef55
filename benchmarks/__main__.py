"""Runs the benchmarks: python -m benchmarks [NAME ...]. Use a quiet machine."""

import argparse
import subprocess
import sys

import jax

from benchmarks import features, streaming, training

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        streaming.streaming,
        streaming.decoding,
        training.lff,
        training.resnet18,
        training.resnet20,
        training.bfr,
        training.did,
        features.centroids,
        features.stress,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(BENCHMARKS)}; all by default")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    if not set(arguments.names) <= set(BENCHMARKS) or arguments.rounds < 2:
        parser.error(f"choose from {', '.join(BENCHMARKS)}, with at least 2 rounds")
    # The PyTorch loops run on the CPU.
    jax.config.update("jax_platforms", "cpu")
    if len(arguments.names) == 1:
        BENCHMARKS[arguments.names[0]](arguments.rounds)
        return
    # A process for each, because JAX's number of devices is fixed at its first use.
    for name in arguments.names or BENCHMARKS:
        command = [sys.executable, "-m", "benchmarks", name, f"--rounds={arguments.rounds}"]
        subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
