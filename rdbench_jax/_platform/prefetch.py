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


def _ahead(read: Callable[[int], Item], count: int, threads: int) -> Generator[Item, None, None]:
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Item]] = deque()
        for position in range(count):
            ahead.append(pool.submit(read, position))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def prefetch(
    read: Callable[[int], Item], count: int, streamed: bool
) -> contextlib.AbstractContextManager[Iterator[Item]]:
    """read(0) to read(count - 1). Streamed files are decoded on all cores; arrays need only one."""
    threads = min(usable_cores(), _MOST_THREADS) if streamed else 1
    return contextlib.closing(_ahead(read, count, threads))
