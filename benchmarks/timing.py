"""What the benchmarks share."""

import contextlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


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
