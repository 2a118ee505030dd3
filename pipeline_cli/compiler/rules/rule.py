"""A rule is a function that reads a spec's plans and says what will go wrong. This declares and applies rules.

A plugin lists its rules in `RULES`. None may import TensorFlow or the user's code.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner, step_keys
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.loading import Spec
from pipeline_cli.core.diagnostics import Diagnostic, Severity, SpecError
from pipeline_cli.core.edits import Edit, KeyPath
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.steps.base import Node

# When a rule is applied besides in `validate`: whenever a spec is opened, when it is opened to be run and not
# audited, in an audit, before examples are made for a model, or on the new data of a prediction.
Occasion = Literal["open", "load", "audit", "examples", "new data"]


@dataclass(frozen=True)
class RuleContext:
    """What a rule looks at: a spec and the plans of its splits."""

    planner: Planner
    # Learning's `Supervision`, with the features and targets, if the spec has a sound `train` section.
    supervision: Any = None
    # A plan to check in the place of those of the spec's splits.
    only_plan: Plan | None = None

    @property
    def document(self) -> Document:
        return self.planner.spec.document

    @functools.cached_property
    def plans(self) -> dict[str, Plan]:
        if self.only_plan:
            return {self.only_plan.split: self.only_plan}
        return {split: self.planner.plan(split) for split in self.planner.rows}

    @functools.cached_property
    def prepared_plans(self) -> dict[str, Plan]:
        """With the steps that `train` adds, if there are any."""
        if self.supervision is None:
            return self.plans
        return {split: self.supervision.plan(self.planner, split) for split in self.plans}

    def error(self, at: Node | KeyPath, message: str, hint: str, fix: Edit | None = None) -> SpecError:
        """What a rule yields for a step or a key. A step that another has added is found at that one."""
        if isinstance(at, Node):
            step = at.step if at.number is None or at.step.outer_keys else self.document.transforms[at.number]
            at = step_keys(step, at.number)
        return SpecError("", message, hint, at, fix)

    def nodes(self) -> Iterator[tuple[Plan, int, Node]]:
        """Every node of every split, with its plan and its place there."""
        return ((plan, place, node) for plan in self.plans.values() for place, node in enumerate(plan.nodes))


# It yields a SpecError for a place in the spec, or a Diagnostic for one in the data. Both get the rule's code.
Finder = Callable[[RuleContext], Iterable[SpecError | Diagnostic]]


@dataclass(frozen=True)
class Rule:
    """One check of a spec, made with `@rule`."""

    code: str
    severity: Severity
    needs_data: bool
    also_on: tuple[Occasion, ...]
    find: Finder

    def check(self, context: RuleContext) -> list[Diagnostic]:
        """One diagnostic for each place, however many splits go through it."""
        by_place: dict[object, Diagnostic] = {}
        for found in self.find(context):
            if isinstance(found, SpecError):
                by_place.setdefault(found.at, context.planner.spec.locate(found))
            else:
                by_place[found] = found
        return [replace(found, code=self.code, severity=self.severity) for found in by_place.values()]


registered_rules = ExtensionPoint[Rule]("rules")


def rule(
    code: str, severity: Severity, *, needs_data: bool = False, also_on: Iterable[Occasion] = ()
) -> Callable[[Finder], Rule]:
    """Makes a function a rule. Its docstring is the rule's entry in the reference."""
    return lambda find: Rule(code, severity, needs_data, tuple(also_on), find)


def check_rules(
    context: RuleContext, occasion: Occasion | None = None, rules: Iterable[Rule] = registered_rules
) -> list[Diagnostic]:
    """What the rules of that occasion find, or with none all rules, less the warnings that the spec ignores."""
    has_data = all(rows is not None for rows in context.planner.rows.values())
    if context.planner.errors:
        context = replace(context, supervision=None)
    due = [rule for rule in rules if (has_data or not rule.needs_data) and occasion in (None, *rule.also_on)]
    found = [it for rule in due for it in rule.check(context)]
    if not context.only_plan:
        # Each part of a mix is checked as a spec of its own. A small one may well have no record in some split.
        parts = [RuleContext(part) for part in context.planner.parts.values()]
        found += [it for part in parts for rule in due if rule.code != "empty-dataset" for it in rule.check(part)]
    return unsilenced(dict.fromkeys(found), context.planner.spec)


def unsilenced(diagnostics: Iterable[Diagnostic], spec: Spec) -> list[Diagnostic]:
    return [found for found in diagnostics if found.severity == "error" or found.code not in spec.document.ignore]


def elements_text(node: Node, noun: str = "records") -> str:
    """The elements that reach the node, with their number if it is known."""
    size = node.before.count.size
    return f"the {noun}" if size is None or node.before.length is None else f"the {size:,} {noun}"
