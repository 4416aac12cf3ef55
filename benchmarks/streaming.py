"""Streamed photographs: how fast they are decoded, and what a whole run takes."""

import collections
import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image

from benchmarks.our_loop import write_jpegs
from benchmarks.timing import compare, stopwatch
from rdbench_jax._platform.prefetch import prefetch, usable_cores
from rdbench_jax.data.images.decoding import ImageFiles
from rdbench_jax.data.images.pixels import Framing, decode_files

_BATCH = 128


def _write_faces(folder: Path, count: int) -> None:
    (folder / "img_align_celeba").mkdir(parents=True)
    rng, names = np.random.default_rng(0), [f"{index:06}.jpg" for index in range(count)]
    for name in names:
        blobs = Image.fromarray(rng.integers(0, 256, (12, 10, 3), np.uint8))
        blobs.resize((178, 218)).save(folder / "img_align_celeba" / name)
    signs = rng.choice([-1, 1], (count, 2))
    rows = "".join(f"{name} {y} {s}\n" for name, (y, s) in zip(names, signs, strict=True))
    (folder / "list_attr_celeba.txt").write_text(f"{count}\nBlond_Hair Male\n{rows}")
    parts = "".join(f"{name} {max(index % 10 - 7, 0)}\n" for index, name in enumerate(names))
    (folder / "list_eval_partition.txt").write_text(parts)


def streaming(rounds: int) -> None:
    print("\nOne streamed epoch of the MLP at 128 px with its stress test, once each")
    for count in (2_000, 20_000):
        with tempfile.TemporaryDirectory() as folder:
            _write_faces(Path(folder) / "celeba", count)
            command = [
                *(sys.executable, "-m", "rdbench_jax.main", f"--workdir={folder}/run"),
                "--config=celeba_bfr:scale=small,model=mlp",
                f"--config.data.dir={folder}",
                "--config.data.image_size=128",
                "--config.data.memory_limit_mb=0",
                "--config.train.eval_batch_size=128",
                f"--config.train.steps={count * 8 // 1280}",
            ]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            start = perf_counter()
            run = subprocess.Popen(command, env=os.environ | {"RDBENCH_CACHE_DIR": folder}, **quiet)
            _, status, usage = os.wait4(run.pid, 0)
            if status:
                raise subprocess.CalledProcessError(status, command)
            seconds = perf_counter() - start
            print(f"  {count:,} images: {seconds:.0f} s, {usage.ru_maxrss / 1024:.0f} MB")


def _decoding(title: str, width: int, height: int, rounds: int) -> None:
    batches = 4 * usable_cores()
    with tempfile.TemporaryDirectory() as folder:
        paths = write_jpegs(Path(folder), _BATCH, width, height)
        files, kilobytes = ImageFiles(paths, Framing(224)), os.path.getsize(paths[0]) // 1000

        def seconds_an_image(read: Callable[[int], object]) -> float:
            def stream() -> None:
                with prefetch(read, batches, streamed=True) as decoded:
                    collections.deque(decoded, maxlen=0)

            return stopwatch(stream)() * usable_cores() / (batches * _BATCH)

        readers = {
            "worker processes": lambda _: files[np.arange(_BATCH)],
            "threads": lambda _: decode_files(paths, Framing(224, 1.0, True)),
        }
        compare(
            f"{title}, {kilobytes} kB, to 224 px: an image on each of {usable_cores()} cores",
            {name: functools.partial(seconds_an_image, read) for name, read in readers.items()},
            rounds,
        )


def decoding(rounds: int) -> None:
    _decoding("JPEGs of CelebA's 178 x 218", 178, 218, rounds)
    _decoding("JPEGs of ImageNet's usual 500 x 375", 500, 375, rounds)
