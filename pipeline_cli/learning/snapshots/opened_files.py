"""Lists the files that a spec's steps open."""

from __future__ import annotations

from pipeline_cli.compiler.passes.store_prefix import opened_fields
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.kinds import PATH
from pipeline_cli.engine.engine import Engine
from pipeline_cli.steps.decode import path_of


def opened_files(planner: Planner) -> dict[str, str]:
    """The files that a spec's steps open, each with the step's `root`, or "" if the source gave the whole path."""
    # The list must not depend on whether a run has looked for the repeats yet.
    Engine(planner).find_repeats()
    files: dict[str, str] = {}
    plans = [planner.plan(split) for split in planner.rows]
    nodes = [node for plan in plans for own in (*plan.parts.values(), plan) for node in own.nodes]
    for node in nodes:
        root = node.traits.opens_from or ""
        for name in opened_fields(node):
            if name in node.before.index:
                paths = node.before.index[name]().take(node.before.fit_rows).ravel()
                is_whole = node.before.schema.fields[name].kind == PATH
                files |= dict.fromkeys((path_of(root, path) for path in paths), "" if is_whole else root)
    return files
