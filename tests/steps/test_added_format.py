"""A format that a plugin adds to `decode`, with options of its own."""

import json
import os
import subprocess

import pytest
from harness import PIPE, inline

PLUGIN = """
import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Positive, option
from pipeline_cli.steps.formats.base import FileFormat


class Digits(FileFormat):
    name = "digits"

    one_in: Positive = option("Keep one digit in so many.", 2)

    def result(self, scope):
        return Field("uint8", (None,))

    def codec(self, scope):
        return lambda content: np.frombuffer(content, np.uint8)[:: self.one_in] - ord("0")


class Triple(FileFormat):
    name = "triple"

    def result(self, scope):
        return Field("float32", (3,))

    def codec(self, scope):
        return lambda content: {b"good": [1, 2, 3], b"short": [7]}[content]


FORMATS = [Digits, Triple]
"""


@pytest.fixture
def pipe(project):
    project.write("site/digits.py", PLUGIN)
    project.write("site/digits-1.dist-info/METADATA", "Name: digits\nVersion: 1\n")
    project.write("site/digits-1.dist-info/entry_points.txt", "[pipeline_cli.plugins]\ndigits = digits\n")
    project.write("a.txt", "123456")
    paths = os.pathsep.join([str(project.root / "site"), os.environ.get("PYTHONPATH", "")])

    def run(command, *decodes, files=("a.txt",), **rest):
        project.spec(inline(path=list(files)), *({"decode": options} for options in decodes), **rest)
        done = subprocess.run(
            [*PIPE, command, "--format", "json"], env={**os.environ, "PYTHONPATH": paths}, capture_output=True
        )
        return json.loads(done.stdout)

    return run


def test_a_plugin_adds_a_format_with_its_options(project, pipe):
    [element] = pipe("inspect", "digits", {"format": "digits", "one_in": 3, "into": "few"})["elements"]
    assert (element["data"], element["few"]) == ([1, 3, 5], [1, 4])
    [found] = pipe("validate", {"format": "raw", "one_in": 3})["diagnostics"]
    assert (found["message"], found["hint"]) == ("'one_in' is for the format digits", "Add `format: digits`.")

    project.write("site/digits.py", "import absent")
    [found] = pipe("validate", "digits")["diagnostics"]
    assert found["message"] == "unknown format 'digits'" and "The plugin digits cannot be loaded" in found["hint"]


def test_a_wrong_value_or_a_failure_of_its_codec_is_a_bad_record(project, pipe):
    files = [project.write(name, name).name for name in ("good", "short", "other")]
    elements = pipe("inspect", "triple", files=files, on_error="skip", max_errors=2)["elements"]
    assert [element["data"] for element in elements] == [[1, 2, 3]]
    problems = pipe("audit", "triple", files=files)["problems"]
    assert sorted(found["file"] for found in problems if found["severity"] == "error") == ["other", "short"]
