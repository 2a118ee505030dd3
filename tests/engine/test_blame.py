"""A failure names the record that caused it, whatever other records have failed meanwhile."""

import os
import subprocess

import pytest
import tensorflow as tf
from harness import CSV, PHOTOS, PIPE

from pipeline_cli import PipeError
from pipeline_cli.adapters.tensorflow.failures import explaining, remember
from pipeline_cli.core.diagnostics import refusal


def test_of_many_bad_files_the_first_is_named(project):
    for number in range(40):
        project.image(f"{number}.png") if number < 11 else project.write(f"{number}.png", "")
    project.spec({"type": "files", "path": "*.png"}, "decode")
    assert [it["file"] for it in project.json("run", status=1)["diagnostics"]] == ["11.png"]


def test_a_file_whose_name_is_not_utf8_is_named(project):
    project.write(os.fsdecode(b"photos/a/caf\xe9.png"), "")
    project.spec(PHOTOS, "decode")
    [found] = project.json("run", status=1)["diagnostics"]
    assert (found["code"], found["file"][:12]) == ("unreadable-file", "photos/a/caf")


@pytest.mark.parametrize(
    ("text", "code", "file"), [("out of memory", "runtime-error", None), ("11.png: empty", "bad-record", "11.png")]
)
def test_an_earlier_error_is_not_taken_for_the_cause(text, code, file):
    for other in ("1.png", "11.png", "2.png"):
        remember(refusal("bad-record", "empty", other))
    with pytest.raises(PipeError) as raised, explaining():
        raise tf.errors.UnknownError(None, None, text)
    assert [(it.code, it.file) for it in raised.value.diagnostics] == [(code, file)]


PLUGIN = """from pipeline_cli.steps.array_step import ArrayStep
from pipeline_cli.steps.kernels import BlockKernel
class ByRecord(ArrayStep):
    name = "by_record"
    def apply(self, value):
        return {1: 1}[int(value)]
class ByBlock(ByRecord):
    name = "by_block"
    def kernel(self, node, seed):
        return BlockKernel(lambda block, _: {"x": block["x"] if block["x"].max() < 2 else [][0]})
class Bare(ByRecord):
    name = "bare"
    def kernel(self, node, seed):
        return lambda block: block
STEPS = [ByRecord, ByBlock, Bare]
"""


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("by_record", ["t.csv:3", "'by_record' failed: KeyError: 2 (site/buggy.py, line 6)"]),
        ("by_block", ["t.csv:3", "IndexError: list index out of range (site/buggy.py, line 10)"]),
        ("bare", ["pipe.yaml:", "should return a RecordKernel or a BlockKernel, but returned a function"]),
    ],
)
def test_a_bug_in_a_plugins_kernel_is_named(project, monkeypatch, step, said):
    project.write("site/buggy-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: buggy\nVersion: 1\n")
    project.write("site/buggy-1.dist-info/entry_points.txt", "[pipeline_cli.plugins]\nbuggy = buggy\n")
    monkeypatch.setenv("PYTHONPATH", str(project.write("site/buggy.py", PLUGIN).parent), os.pathsep)
    project.write("t.csv", "x\n1\n2\n")
    project.spec(CSV, {step: "x"})
    done = subprocess.run([*PIPE, "inspect"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert all(part in done.stderr for part in said), done.stderr
