"""How near `dedupe` grows with the number of texts: python benchmarks/dedupe.py [COUNT ...]

Each count runs in a process of its own on an empty store, and is timed by its CPU, so that other work matters little.
"""

import json
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from timing import empty_store, scratch_folder, spread, write_spec

import pipeline_cli

WORDS = 60  # in each text
VOCABULARY = 50_000
COPY_EVERY = 10  # so many texts hold one copy of the text before it, with another last word
ROUNDS = 3  # a round of a million texts takes most of a minute


def write_texts(path: Path, count: int, *, all_alike: bool) -> int:
    """Returns how many should be left."""
    generator, vocabulary = np.random.default_rng(0), np.array([f"w{number}" for number in range(VOCABULARY)], object)
    words: list[str] = []
    with path.open("w") as file:
        for number in range(count):
            if number == 0 or not (all_alike or number % COPY_EVERY == COPY_EVERY - 1):
                words = vocabulary[generator.integers(0, VOCABULARY, WORDS - 1)].tolist()
            file.write(json.dumps({"text": f"{' '.join(words)} n{number}"}) + "\n")
    return 1 if all_alike else count - count // COPY_EVERY


def measure(spec: Path) -> tuple[int, float, float, float]:
    """The records left, the CPU seconds of the first count and of a later one, and the peak memory in MB."""
    times = []
    for _ in range(2):
        pipeline = pipeline_cli.load(spec)
        start = time.process_time()
        left = pipeline.count().records
        times.append(time.process_time() - start)
    return left, times[0], times[1], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main() -> None:
    counts = [int(it) for it in sys.argv[1:]] or [100_000, 1_000_000]
    print("| texts | copies | left | expected | CPU µs a text | stored, s | peak MB |\n|--:|---|--:|--:|--:|--:|--:|")
    for all_alike in (False, True):
        for count in counts:
            with scratch_folder() as folder:
                expected = write_texts(folder / "texts.jsonl", count, all_alike=all_alike)
                spec = write_spec(folder / "pipe.yaml", "jsonl", folder / "texts.jsonl", {"dedupe": {"near": 0.8}})
                rounds = []
                for _ in range(ROUNDS):
                    empty_store()
                    with ProcessPoolExecutor(1, get_context("spawn")) as process:
                        rounds.append(process.submit(measure, spec).result())
            left, first, later, peak = zip(*rounds, strict=True)
            each = spread((seconds / count * 1e6 for seconds in first), ".0f")
            cells = [f"{count:,}", "all" if all_alike else "a tenth", f"{left[0]:,}", f"{expected:,}", each]
            print("|", " | ".join([*cells, f"{max(later):.2f}", f"{max(peak):.0f}"]), "|", flush=True)


if __name__ == "__main__":
    main()
