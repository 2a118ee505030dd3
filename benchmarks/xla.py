"""The training step with and without XLA, for each kind of built-in model."""

import functools
import json
import subprocess
import sys
from pathlib import Path

from timing import in_turns, scratch_folder, speedup

CONFIGS = Path(__file__).parents[1] / "configs"


def seconds_per_record(spec: Path, xla: bool) -> float:
    command = [sys.executable, "-m", "pipeline_cli", "bench", spec, "--set", f"runtime.xla={xla}", "--format", "json"]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return 1 / report["model"]["records_per_second"]


if __name__ == "__main__":
    with scratch_folder():
        for name in ("penguins", "shapes", "segmentation", "text", "audio", "forecast"):
            timer = functools.partial(seconds_per_record, CONFIGS / f"{name}.yaml")
            times = in_turns({"plain": functools.partial(timer, False), "xla": functools.partial(timer, True)})
            print(f"{name:14}{speedup(times['plain'], times['xla'])}", flush=True)
