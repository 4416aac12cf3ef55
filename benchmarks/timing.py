"""Times contenders in turn, so that a noisy machine slows them alike."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter

Contender = Callable[[], float]  # does the work once, and returns its seconds


class Unavailable(Exception):
    """A benchmark can't run on this machine, for the reason given."""


def stopwatch(work: Callable[[], object], repeats: int = 1) -> Contender:
    def contender() -> float:
        start = perf_counter()
        for _ in range(repeats):
            work()
        return (perf_counter() - start) / repeats

    return contender


def spread(values: Sequence[float]) -> str:
    low, median, high = statistics.quantiles(values, n=4, method="inclusive")
    return f"{median:.2f} [{low:.2f}, {high:.2f}]"


def compare(title: str, contenders: Mapping[str, Contender], rounds: int) -> None:
    """Prints medians with quartiles, and the first contender's time over each other one's."""
    warm_up = {name: stopwatch(contender)() for name, contender in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    walls: dict[str, list[float]] = {name: [] for name in contenders}
    for index in range(rounds):
        for name in list(contenders)[:: -1 if index % 2 else 1]:
            start = perf_counter()
            times[name].append(contenders[name]())
            walls[name].append(perf_counter() - start)

    print(f"\n{title}: median [quartiles] of {rounds} rounds")
    first, *_ = contenders
    for name, seconds in times.items():
        compilation = max(0, warm_up[name] - statistics.median(walls[name]))
        line = f"  {name}: {spread([1000 * s for s in seconds])} ms, warm-up {compilation:.1f} s"
        if name != first:
            ratios = [ours / theirs for ours, theirs in zip(times[first], seconds, strict=True)]
            line += f"; {first} over this: {spread(ratios)}"
        print(line, flush=True)
