"""Reads batches ahead of their use, in order."""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")

_MOST_THREADS = 32


def usable_cores() -> int:
    """Under Slurm or in a container, these are fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _through_grain(read: Callable[[int], Item], count: int) -> Generator[Item, None, None]:
    import grain

    threads = min(usable_cores(), _MOST_THREADS)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=threads + 1)
    with contextlib.closing(
        iter(grain.MapDataset.range(count).map(read).to_iter_dataset(options))
    ) as items:
        yield from items


def _one_ahead(read: Callable[[int], Item], count: int) -> Generator[Item, None, None]:
    with ThreadPoolExecutor(1) as pool:
        ahead: deque[Future[Item]] = deque()
        for position in range(count):
            ahead.append(pool.submit(read, position))
            if len(ahead) > 1:
                yield ahead.popleft().result()
        yield from (last.result() for last in ahead)


def prefetch(
    read: Callable[[int], Item], count: int, streamed: bool
) -> contextlib.AbstractContextManager[Iterator[Item]]:
    """read(0) to read(count - 1). Streamed files are decoded on all cores; arrays need only one."""
    return contextlib.closing((_through_grain if streamed and count else _one_ahead)(read, count))
