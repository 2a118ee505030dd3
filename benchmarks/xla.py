"""The training step with and without XLA, for each kind of built-in model."""

import json
import subprocess
import sys
from pathlib import Path

from timing import scratch_folder

CONFIGS = Path(__file__).parents[1] / "configs"


def records_per_second(spec: Path, xla: bool) -> float:
    command = [sys.executable, "-m", "pipeline_cli", "bench", spec, "--set", f"runtime.xla={xla}", "--format", "json"]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["model"]["records_per_second"]


if __name__ == "__main__":
    with scratch_folder():
        for name in ("penguins", "shapes", "segmentation", "text", "audio", "forecast"):
            plain, compiled = (records_per_second(CONFIGS / f"{name}.yaml", xla) for xla in (False, True))
            print(f"{name:14}{plain:10,.0f} records/s, with XLA{compiled:10,.0f}{compiled / plain:7.2f}x")
