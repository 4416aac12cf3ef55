"""Runs the benchmarks on JAX's default devices. Use a quiet machine."""

import sys

from benchmarks import suite


def main() -> None:
    names, rounds = suite.parse_arguments("benchmarks", __doc__)
    if len(names) == 1:
        suite.run_here(names[0], rounds)
    elif failed := suite.run_apart(names, rounds):
        sys.exit(f"These benchmarks failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
