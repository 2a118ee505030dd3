"""TensorFlow's start-up noise is hidden, whichever path is the first to import it."""

import subprocess
import sys

import pytest
from harness import FIXTURES, HOLD_OUT, PENGUINS, numbers

# The process ends where the import begins, which spares the seconds that it would take.
WATCH = """
import os, sys, pipeline_cli
class Watch:
    def find_spec(self, name, *_):
        if name == "tensorflow" and sys._getframe(1).f_back.f_code.co_name != "find_spec":
            os._exit(42 if os.path.samestat(os.fstat(2), os.stat(os.devnull)) else 43)
sys.meta_path.insert(0, Watch())
def pipe(*arguments):
    from pipeline_cli.cli import app
    app(arguments)
"""
RUN = str(FIXTURES / "v2/run")
PATHS = {
    "dataset": "pipeline_cli.load().dataset()",
    "load_run": f"pipeline_cli.load_run({RUN!r}).predict('pets.csv')",
    "function": "list(pipeline_cli.load('function.yaml').loader())",
    "service": "pipeline_cli.load(overrides=['runtime.service=grpc://localhost:1']).loader()",
    "run": "pipe('run', 'trains.yaml')",
    "tune": "pipe('tune', 'trains.yaml', '--set', 'tune.space={train.epochs: [1, 2]}')",
    "bench": "pipe('bench')",
    "evaluate": f"pipe('evaluate', {RUN!r})",
    "export": f"pipe('export', {RUN!r}, '--output', 'exported')",
}


@pytest.mark.parametrize("path", PATHS)
def test_standard_error_is_silenced_as_tensorflow_loads(project, path):
    project.write("steps.py", "def same(record):\n    return record\n")
    project.spec(numbers(4), {"map": {"function": "steps:same"}}, file="function.yaml")
    project.spec(PENGUINS, split=HOLD_OUT, train={"target": "species"}, file="trains.yaml")
    project.spec(numbers(4), {"map": {"fields": {"y": "x * x"}}})
    done = subprocess.run([sys.executable, "-c", WATCH + PATHS[path]], capture_output=True, text=True, timeout=120)
    assert done.returncode == 42, done.stderr
