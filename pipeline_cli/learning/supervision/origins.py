"""Traces a model's features back to the fields that its user knows."""

from __future__ import annotations

from collections.abc import Iterable

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.kinds import BYTES, PATH


def features_by_origin(plan: Plan, features: Iterable[str]) -> dict[str, list[str]]:
    """By field, the features that are made of it alone, as a date's parts and a text's tokens are.

    A feature that is made of several fields, or of a file, or by a function, stands for itself.
    """
    # For each field that a step has set, the field that it stands for.
    origins: dict[str, str] = {}
    for node in plan.nodes:
        lineage, fields, made = node.step.lineage(node), node.before.schema.fields, {}
        for name in node.written():
            reads = lineage.get(name, frozenset())
            sources = {origins.get(read, read) for read in reads}
            is_of_file = any(read in fields and fields[read].kind in (PATH, BYTES) for read in reads)
            made[name] = sources.pop() if len(sources) == 1 and not is_of_file else name
        # A field that is renamed goes by its new name from here on.
        renamed = {
            old: name for name, old in made.items() if old in node.traits.removes and old in lineage.get(name, ())
        }
        origins = {name: renamed.get(origin, origin) for name, origin in (origins | made).items()}
    found: dict[str, list[str]] = {}
    for name in features:
        found.setdefault(origins.get(name, name), []).append(name)
    return found
