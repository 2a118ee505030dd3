"""What the benchmarks share: a scratch folder, and timings that take turns."""

import contextlib
import json
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

ROUNDS = 7  # a shared machine's speed varies twofold within minutes, so fewer mislead
# Does the work once, and gives the seconds that count.
Timer = Callable[[], float]


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder for data and specs, with a store of its own."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PIPE_CACHE_DIR"] = f"{folder}/cache"
        yield Path(folder)


def empty_store() -> None:
    shutil.rmtree(os.environ["PIPE_CACHE_DIR"], ignore_errors=True)


def write_spec(path: Path, kind: str, data: Path | str, *steps: object, **rest: object) -> Path:
    path.write_text(json.dumps({"source": {"type": kind, "path": str(data)}, "transforms": steps, **rest}))
    return path


def seconds(work: Callable[..., object], *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def drain(dataset: Any) -> None:
    """The consumer is in the graph, so that Python's cost per batch is left out."""
    dataset.reduce(0, lambda count, _: count + 1)


def count(batches: Iterable[Any]) -> int:
    return sum(1 for _ in batches)


def in_turns(timers: Mapping[str, Timer], rounds: int = ROUNDS) -> dict[str, list[float]]:
    """Each timer's seconds in each round. A round calls them all in order, so a slow minute slows them all."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            times[name].append(timer())
    return times


def spread(values: Iterable[float], style: str = ".2f") -> str:
    """The median and the range, as in `1.21 (1.08 to 1.30)`."""
    ordered = sorted(values)
    return f"{statistics.median(ordered):{style}} ({ordered[0]:{style}} to {ordered[-1]:{style}})"


def speedup(baseline: Sequence[float], times: Sequence[float]) -> str:
    """How many times as fast as the baseline, from the ratio within each round."""
    ratios = [theirs / ours for theirs, ours in zip(baseline, times, strict=True)]
    return spread(ratios, ".2f" if statistics.median(ratios) < 10 else ".0f")


def print_table(title: str, records: int, times: Mapping[str, Sequence[float]], baseline: str | None = None) -> None:
    """A Markdown table of each entrant's speed, and of its ratio to the baseline's, which is by default the first."""
    baseline = baseline or next(iter(times))
    print(f"\n| {title} | records/s | ratio |\n|---|--:|--:|")
    for name, rounds in times.items():
        speed, ratio = (
            records / statistics.median(rounds),
            "1" if name == baseline else speedup(times[baseline], rounds),
        )
        print(f"| {name} | {float(f'{speed:.3g}'):,.0f} | {ratio} |", flush=True)
