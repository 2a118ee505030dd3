"""Finds the fields that are not known yet when a prediction is made. They may be targets, and never features."""

from __future__ import annotations

from pipeline_cli.compiler.plan.plan import Plan


def future_fields(plan: Plan) -> set[str]:
    """Those that a step takes from later records, and all that is computed from them."""
    futures: set[str] = set()
    for node in plan.nodes:
        if futures:
            lineage = node.step.lineage(node)
            futures = (futures - lineage.keys()) | {name for name, reads in lineage.items() if reads & futures}
        futures.update(node.step.futures)
    return futures
