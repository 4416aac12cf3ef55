"""The progress bar that every long computation shows."""

import sys

from tqdm import tqdm

from rdbench_jax._platform import hosts


def progress_bar(title: str, start: int, total: int, unit: str) -> tqdm:
    return tqdm(
        desc=title,
        initial=start,
        total=total,
        unit=unit,
        # A log file gets a line now and then, not ten a second.
        mininterval=0.2 if sys.stderr.isatty() else 30,
        miniters=1,
        disable=not hosts.is_primary(),
    )
