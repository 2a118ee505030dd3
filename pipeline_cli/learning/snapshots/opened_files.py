"""Lists the files that a spec's steps open, as against those that its source reads."""

from __future__ import annotations

from pipeline_cli.compiler.passes.store_prefix import opened_fields
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.kinds import PATH
from pipeline_cli.steps.decode import path_of


def opened_files(planner: Planner) -> dict[str, str]:
    """Each with the step's `root`, or with "" where the source gave the whole path."""
    files: dict[str, str] = {}
    nodes = [node for split in planner.rows for node in planner.plan(split).nodes]
    for node in nodes:
        root = node.traits.opens_from or ""
        for name in opened_fields(node):
            if name in node.before.index:
                paths = node.before.index[name]().take(node.before.fit_rows).ravel()
                is_whole = node.before.schema.fields[name].kind == PATH
                files |= dict.fromkeys((path_of(root, path) for path in paths), "" if is_whole else root)
    return files
