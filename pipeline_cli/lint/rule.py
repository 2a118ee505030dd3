from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from pipeline_cli.diagnostics import Diagnostic, KeyPath, Mistake, Severity
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.planner import Planner, step_keys
from pipeline_cli.plan.supervised.supervision import Supervision
from pipeline_cli.spec.document import Document
from pipeline_cli.transforms.base import Node


@dataclass(frozen=True)
class Subject:
    """What a rule looks at."""

    planner: Planner
    supervision: Supervision | None
    # In the place of the spec's own.
    given: Plan | None = None

    @property
    def document(self) -> Document:
        return self.planner.spec.document

    @functools.cached_property
    def plans(self) -> dict[str, Plan]:
        if self.given:
            return {self.given.split: self.given}
        return {split: self.planner.plan(split) for split in self.planner.rows}

    def keys_of(self, node: Node) -> KeyPath:
        """A step that another has added is found at that one."""
        return step_keys(node.step if node.number is None else self.document.transforms[node.number], node.number)

    def nodes(self) -> Iterator[tuple[Plan, int, Node]]:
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
    find: Callable[[Subject], Iterable[Finding | Diagnostic]]

    def check(self, subject: Subject) -> list[Diagnostic]:
        """One diagnostic for each place, however many splits go through it."""
        found: dict[object, Diagnostic] = {}
        for finding in self.find(subject):
            if isinstance(finding, Diagnostic):
                found[finding] = replace(finding, code=self.code, severity=self.severity)
                continue
            at = subject.keys_of(finding.at) if isinstance(finding.at, Node) else finding.at
            mistake = Mistake(self.code, finding.message, finding.hint, at)
            found.setdefault(at, subject.planner.spec.locate(mistake, self.severity))
        return list(found.values())


def rule(
    code: str, severity: Severity, *, needs_data: bool = False
) -> Callable[[Callable[[Subject], Iterable[Finding | Diagnostic]]], Rule]:
    """The function's docstring is the rule's entry in the reference."""
    return lambda find: Rule(code, severity, needs_data, find)


def how_many(node: Node, noun: str = "records") -> str:
    """The elements that reach the node, with their number if it is known."""
    size = node.before.count.size
    return f"the {noun}" if size is None or node.before.length is None else f"the {size:,} {noun}"
