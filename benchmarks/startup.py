"""Times `pipe serve` on the slim distribution from its start to its first answer, and measures its memory.

It trains and exports a model of a table here, and serves it with the Python of another environment, which has
`pipeline-cli-slim[onnxruntime,serve]`. The baseline is importing TensorFlow here.
"""

import argparse
import contextlib
import http.client
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from serving import PENGUIN, PENGUINS, PIPE, serving
from timing import ROUNDS, in_turns, scratch_folder, seconds, speedup, spread

ROOT = Path(__file__).parents[1]


@contextlib.contextmanager
def connected(python: Path, run: Path) -> Iterator[tuple[psutil.Process, http.client.HTTPConnection]]:
    with (
        serving(run, python) as (url, server),
        contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection,
    ):
        yield server, connection


def ask(connection: http.client.HTTPConnection) -> None:
    connection.request(
        "POST", "/predict", json.dumps({"records": [PENGUIN]}).encode(), {"Content-Type": "application/json"}
    )
    reply = json.load(connection.getresponse())
    assert "predictions" in reply, reply


def first_answer(python: Path, run: Path) -> float:
    start = time.perf_counter()
    with connected(python, run) as (_, connection):
        ask(connection)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slim", type=Path, default=ROOT / ".venv-slim/bin/python", help="as `make slim` makes it")
    parser.add_argument("--run", type=Path, help="an exported run of configs/penguins.yaml, to save making one")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--requests", type=int, default=5000, help="after which memory is measured again")
    options = parser.parse_args()
    with scratch_folder() as folder:
        run = options.run or folder / "run"
        if not options.run:
            for words in (["run", PENGUINS, "--output", run], ["export", run, "--format=onnx"]):
                subprocess.run([*PIPE, *words], check=True, capture_output=True)
        importing = [sys.executable, "-c", "import tensorflow"]
        timers = {
            "import": lambda: seconds(lambda: subprocess.run(importing, check=True, capture_output=True)),
            "answer": lambda: first_answer(options.slim, run),
        }
        times = in_turns(timers, options.rounds)
        print(f"Importing TensorFlow: {spread(times['import'])} s")
        print(f"From start to first answer: {spread(times['answer'])} s, {speedup(*times.values())} times as fast")
        with connected(options.slim, run) as (server, connection):
            for number in range(1, options.requests + 1):
                ask(connection)
                if number in (1, options.requests // 2, options.requests):
                    print(f"Resident after request {number:,}: {server.memory_info().rss / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
