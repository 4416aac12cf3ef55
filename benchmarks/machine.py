"""Describes this machine, runs the tests that depend on its devices, and times the benchmarks."""

import importlib.metadata
import importlib.util
import multiprocessing
import os
import platform
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import jax

from benchmarks import suite
from rdbench_jax import __version__
from rdbench_jax._platform import devices
from rdbench_jax._platform.prefetch import usable_cores

_PACKAGES = ("jax", "jaxlib", "flax", "optax", "torch")
_SETTINGS = ("JAX_", "XLA_", "CUDA_VISIBLE_DEVICES")


def _describe() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    own = f", each with {free / 2**30:.1f} GiB for JAX" if (free := devices.free_bytes()) else ""
    installed = filter(importlib.util.find_spec, _PACKAGES)
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in installed)
    settings = [
        f"{name}={value}" for name, value in os.environ.items() if name.startswith(_SETTINGS)
    ]
    return (
        f"Devices: {devices.describe()} ({jax.devices()[0].device_kind}){own}\n"
        f"Host: {platform.platform()}, {usable_cores()} cores, {memory:.0f} GiB\n"
        f"Versions: rdbench_jax {__version__}, Python {platform.python_version()}, {versions}\n"
        f"Settings: {' '.join(sorted(settings)) or 'none'}"
    )


def main() -> None:
    names, rounds = suite.parse_arguments("benchmarks.machine", __doc__)
    if not importlib.util.find_spec("pytest"):
        sys.exit('The tests need their tools. Install them with: pip install ".[test]"')
    # This process never starts JAX, which would take the accelerators from the others.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        description = pool.submit(_describe).result()
    print(f"{description}\n", flush=True)
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "device", "--own-devices", "tests"]
    # Without an accelerator, the command line trains ResNets on two CPU devices.
    environment = {"JAX_NUM_CPU_DEVICES": "2"} | os.environ
    checkout = Path(__file__).parents[1]
    have_passed = not subprocess.run(tests, cwd=checkout, env=environment).returncode
    failed = suite.run_apart(names, rounds)
    print(f"\n{description}")
    print(
        f"Tests: {'passed, but see above for any that were skipped' if have_passed else 'FAILED'}"
    )
    if failed:
        print(f"Benchmarks: FAILED in {', '.join(failed)}")
    else:
        print("Benchmarks: none failed, but see above for any that were left out")
    sys.exit(not have_passed or bool(failed))


if __name__ == "__main__":
    main()
