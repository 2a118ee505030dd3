"""Text from the data is shown, and never obeyed by a terminal or a CI service."""

import io
import json
import logging
import re

import pytest
from harness import CSV, inline

import pipeline_cli
from pipeline_cli.core.diagnostics import notices
from pipeline_cli.learning.predicting.prediction_file import writing_rows

CLASSES = ["::error::x", "  ::stop-commands::y", "a\n::warning::z", "\x1b]0;title\x07", "##[error]x", "##vso[task.x]"]
OBEYED = re.compile(r"^\s*::|##(vso)?\[|[\x07\x1b]", re.MULTILINE)


@pytest.mark.parametrize("command", [["audit"], ["inspect"], ["explain"], ["explain", "--resolved"], ["count"]])
def test_no_command_prints_what_would_be_obeyed(project, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "30")
    names = [*CLASSES, "long enough to be wrapped ::error::x ::error::x ::error::x"]
    project.spec(inline(**{"::error::field": list(range(7)), "y": names}), train={"target": "y"})
    said = project.pipe(*command).output
    assert said and not OBEYED.findall(said)


def test_json_reads_back_as_the_same_text(project):
    project.spec(inline(x=list(range(6)), y=CLASSES), train={"target": "y"})
    said = project.pipe("audit", "--format", "json").stdout
    assert not OBEYED.findall(said) and set(json.loads(said)["classes"]) == set(CLASSES)


@pytest.mark.parametrize(("is_terminal", "expected"), [(True, "1,\\x1b[2Jx\n"), (False, "1,\x1b[2Jx\n")])
def test_predictions_are_escaped_for_a_terminal_alone(monkeypatch, is_terminal, expected):
    output = io.StringIO()
    output.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stdout", output)
    with writing_rows(None, None) as write:
        write([[1, "\x1b[2Jx"]])
    assert output.getvalue() == expected


def test_a_program_gets_errors_and_notices_that_are_safe_to_print(project, caplog):
    project.write("t.csv", "\x1b[2J,b\n1,2\n")
    with pytest.raises(pipeline_cli.PipeError) as raised:
        project.load(CSV, {"drop": "c"})
    with caplog.at_level(logging.INFO):
        notices.info("the class %s", "\x1b[2J 100%")
    assert "\\x1b[2J" in str(raised.value) and caplog.messages == ["the class \\x1b[2J 100%"]
