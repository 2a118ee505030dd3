"""`pipe schema` prints the JSON Schema of a spec."""

from __future__ import annotations

from pipeline_cli.cli.rendering.terminal import print_json


def schema() -> None:
    """Print the JSON Schema of a spec, for editors."""
    from pipeline_cli.compiler.spec.json_schema import spec_schema

    print_json(spec_schema())
