"""What a rule is, what it is given, and what it finds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner, step_keys
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.diagnostics import Diagnostic, KeyPath, Severity, SpecError
from pipeline_cli.learning.supervision.supervision import Supervision
from pipeline_cli.steps.base import Node


@dataclass(frozen=True)
class RuleContext:
    """What a rule looks at."""

    planner: Planner
    supervision: Supervision | None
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

    def keys_of(self, node: Node) -> KeyPath:
        """A step that another has added is found at that one."""
        return step_keys(node.step if node.number is None else self.document.transforms[node.number], node.number)

    def nodes(self) -> Iterator[tuple[Plan, int, Node]]:
        """Every node of every split, with its plan and its place there."""
        return ((plan, place, node) for plan in self.plans.values() for place, node in enumerate(plan.nodes))


@dataclass(frozen=True)
class Finding:
    at: KeyPath | Node
    message: str
    hint: str


@dataclass(frozen=True)
class Rule:
    code: str
    severity: Severity
    needs_data: bool
    find: Callable[[RuleContext], Iterable[Finding | Diagnostic]]

    def check(self, context: RuleContext) -> list[Diagnostic]:
        """One diagnostic for each place, however many splits go through it."""
        found: dict[object, Diagnostic] = {}
        for finding in self.find(context):
            if isinstance(finding, Diagnostic):
                found[finding] = replace(finding, code=self.code, severity=self.severity)
                continue
            at = context.keys_of(finding.at) if isinstance(finding.at, Node) else finding.at
            error = SpecError(self.code, finding.message, finding.hint, at)
            found.setdefault(at, context.planner.spec.locate(error, self.severity))
        return list(found.values())


def rule(
    code: str, severity: Severity, *, needs_data: bool = False
) -> Callable[[Callable[[RuleContext], Iterable[Finding | Diagnostic]]], Rule]:
    """The function's docstring is the rule's entry in the reference."""
    return lambda find: Rule(code, severity, needs_data, find)


def elements_text(node: Node, noun: str = "records") -> str:
    """The elements that reach the node, with their number if it is known."""
    size = node.before.count.size
    return f"the {noun}" if size is None or node.before.length is None else f"the {size:,} {noun}"
