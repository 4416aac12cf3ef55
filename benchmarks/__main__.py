"""Runs the benchmarks: python -m benchmarks [NAME ...]. Use a quiet machine."""

import argparse

import jax

from benchmarks import features, streaming, training
from rdbench_jax.training import devices

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        streaming.streaming,  # first, because a child's peak memory includes its parent's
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
    print(f"jax {jax.__version__} on {devices.describe()}")
    for name, benchmark in BENCHMARKS.items():
        if name in arguments.names or not arguments.names:
            benchmark(arguments.rounds)


if __name__ == "__main__":
    main()
