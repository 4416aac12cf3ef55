"""Peak memory and time of a whole streamed run, with ten times the images."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image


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
