"""What a plugin adds to the reading and checking of a spec: marked options, rules and warning codes."""

import json
import os
import subprocess

from harness import PIPE

PLUGIN = """
from typing import Annotated

from pipeline_cli.compiler.rules.rule import rule
from pipeline_cli.core.markers import AsWritten, PathOption
from pipeline_cli.core.options import option
from pipeline_cli.core.warning_codes import WarningCodes
from pipeline_cli.steps.base import Step


class Lookup(Step):
    name = "lookup"
    main = "table"
    table: Annotated[str, PathOption()] = option("A file.")
    key: Annotated[str, AsWritten()] = option("A key.", "")


@rule("lookup-used", "warning")
def lookup_used(context):
    for _, _, node in context.nodes():
        yield context.error(node, f"{node.step.table}|{node.step.key}", "A hint.")


STEPS, RULES, WARNING_CODES = [Lookup], [lookup_used], [WarningCodes("other", {"odd-table": "A table is odd."})]
"""


def test_a_plugin_has_path_options_rules_and_warnings(project):
    project.write("site/lookups.py", PLUGIN)
    project.write("site/lookups-1.dist-info/METADATA", "Name: lookups\nVersion: 1\n")
    project.write("site/lookups-1.dist-info/entry_points.txt", "[pipeline_cli.plugins]\nlookups = lookups\n")
    paths = os.pathsep.join([str(project.root / "site"), os.environ.get("PYTHONPATH", "")])

    def validate(rest):
        project.write("specs/pipe.yaml", f"source: {{type: inline, fields: {{x: [1]}}}}\n{rest}")
        command = [*PIPE, "validate", "specs/pipe.yaml", "--format", "json"]
        done = subprocess.run(command, env={**os.environ, "PYTHONPATH": paths}, capture_output=True)
        return json.loads(done.stdout)["diagnostics"]

    found = validate("transforms: [lookup: a.txt, lookup: {table: ../b.txt, key: 007}]")
    assert [it["message"] for it in found] == [f"{project.root}/specs/a.txt|", f"{project.root}/b.txt|007"]
    assert validate("transforms: [lookup: a.txt]\nignore: [lookup-used, odd-table]") == []

    project.write("site/lookups.py", "import absent")
    # It may be the failed plugin's step, so it is not respelt.
    [found] = validate("transforms: [shuffler]")
    assert "The plugin lookups cannot be loaded" in found["hint"] and found["fix"] is None
