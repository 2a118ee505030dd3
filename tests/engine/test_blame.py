"""A failure names the record that caused it, whatever other records have failed meanwhile."""

import os

import pytest
import tensorflow as tf
from harness import PHOTOS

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
