"""`pipe serve` under wrk: `/predict` with one row beside the same server's `/health`, and its memory as it goes on.

python benchmarks/serving.py [RUN RECORD]

It needs the program wrk. With no arguments, it trains on the penguins. RECORD is one record for RUN, as JSON.
"""

import contextlib
import json
import re
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil
from timing import in_turns, scratch_folder, speedup

PIPE = [sys.executable, "-m", "pipeline_cli"]
PENGUINS = Path(__file__).parent.parent / "configs/penguins.yaml"
PENGUIN = {
    "island": "Dream",
    "bill_length_mm": 39.5,
    "bill_depth_mm": 17.8,
    "flipper_length_mm": 188,
    "body_mass_g": 3300,
    "sex": "female",
    "year": 2007,
}
CONNECTIONS = 64
SECONDS = 2  # of each turn under wrk
FEWEST_REQUESTS = 100_000  # over which memory is watched


@contextlib.contextmanager
def serving(run: Path, python: str | Path = sys.executable) -> Iterator[tuple[str, psutil.Process]]:
    command = [python, "-m", "pipeline_cli", "serve", run, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1], psutil.Process(server.pid)
        finally:
            server.terminate()


def wrk(url: str, *flags: str, connections: int = CONNECTIONS) -> tuple[int, float]:
    """How many requests were answered, and the seconds for each."""
    command = ["wrk", "-t1", f"-c{connections}", f"-d{SECONDS}s", *flags, url]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report or "Socket errors" in report:
        sys.exit(f"Some requests failed:\n{report}")
    return int(re.search(r"(\d+) requests in", report)[1]), 1 / float(re.search(r"Requests/sec: +(\S+)", report)[1])


def measure(run: Path, record: dict[str, object], script: Path) -> None:
    body = json.dumps({"records": [record]})
    script.write_text(f'wrk.method = "POST"\nwrk.headers["Content-Type"] = "application/json"\nwrk.body = [=[{body}]=]')
    with serving(run) as (url, server):
        counts, megabytes = [], []

        def predict() -> float:
            count, seconds = wrk(f"{url}/predict", f"-s{script}")
            counts.append(count)
            megabytes.append(server.memory_info().rss / 1e6)
            return seconds

        times = in_turns({"/health": lambda: wrk(f"{url}/health")[1], "/predict": predict})
        while sum(counts[1:]) < FEWEST_REQUESTS:
            predict()
        alone = wrk(f"{url}/predict", f"-s{script}", connections=1)[1]
    print(f"| {CONNECTIONS} connections | requests/s | ratio |\n|---|--:|--:|")
    for name, rounds in times.items():
        print(f"| {name} | {1 / statistics.median(rounds):,.0f} | {speedup(times['/health'], rounds)} |")
    print(f"\nA lone request takes {alone * 1000:.2f} ms.")
    print(f"Memory: {megabytes[0]:.1f} MB, and {megabytes[-1]:.1f} MB after {sum(counts[1:]):,} more requests.")


def main() -> None:
    with scratch_folder() as folder:
        if len(sys.argv) > 1:
            run, record = Path(sys.argv[1]), json.loads(sys.argv[2])
        else:
            run, record = folder / "run", PENGUIN
            subprocess.run([*PIPE, "run", PENGUINS, "--output", run], capture_output=True, check=True)
        measure(run, record, folder / "predict.lua")


if __name__ == "__main__":
    main()
