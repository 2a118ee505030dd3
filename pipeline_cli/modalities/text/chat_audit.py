"""What `pipe audit` checks of conversations: which are bad, how much is learnt, and which hold special tokens."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.engine.bad_records import RecordFailure
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.audits import AuditCheck, AuditContext, TextTable
from pipeline_cli.modalities.text.chats.conversations import Conversation
from pipeline_cli.modalities.text.steps.chat import Chat
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import KEY, Record, elements
from pipeline_cli.steps.kernels import RecordError

# Of each split's conversations with a special token in them, so many are named.
_MOST_NAMED = 1000


@dataclass
class _Findings:
    """What one pass over a split's conversations has shown."""

    part: str | None
    split: str
    lengths: list[np.ndarray] = field(default_factory=list)
    trained: int = 0
    bad: list[Diagnostic] = field(default_factory=list)
    # The first conversations with a special token typed in them, and how many there are.
    typed: list[Diagnostic] = field(default_factory=list)
    typed_count: int = 0
    doubled: Diagnostic | None = None

    def summary(self) -> dict[str, Any]:
        lengths = np.concatenate([np.zeros(0, np.int64), *self.lengths])
        return {
            "part": self.part,
            "split": self.split,
            "count": len(lengths),
            "bad": len(self.bad),
            "special_tokens": self.typed_count,
            "median": int(np.median(lengths)) if len(lengths) else 0,
            "longest": int(lengths.max(initial=0)),
            # A share of the tokens.
            "trained": self.trained / max(int(lengths.sum()), 1),
            "problems": [
                {"file": it.file, "line": it.line, "severity": it.severity, "code": it.code, "message": it.message}
                for it in (*self.bad, *self.typed, self.doubled)
                if it
            ],
        }


class Conversations(AuditCheck):
    """Puts every conversation through `chat`. Names each bad one, and those with a special token typed in them."""

    rank = 41

    def summary(self, audit: AuditContext) -> dict[str, Any]:
        if audit.unreadable and audit.planner.spec.document.on_error == "fail":
            return {}
        planners = [(None, audit.planner), *audit.planner.parts.items()]
        found = [_read(engine, plan, part) for part, it in planners for engine, plan in _plans_to_chat(it)]
        return {"conversations": [findings.summary() for findings in found]} if found else {}

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        return (Diagnostic(**it) for split in audit.summary.get("conversations", ()) for it in split["problems"])

    def lines(self, summary: dict[str, Any]) -> list[str | TextTable]:
        rows = [
            [
                f"{it['split']} of {it['part']}" if it["part"] else it["split"],
                *(f"{it[key]:,}" for key in ("count", "bad", "special_tokens", "median", "longest")),
                f"{it['trained']:.1%}",
            ]
            for it in summary.get("conversations", ())
        ]
        header = ["chat", "conversations", "bad", "with special tokens", "median tokens", "longest", "trained"]
        return ["", TextTable(header, rows)] if rows else []


def _plans_to_chat(planner: Planner) -> Iterator[tuple[Engine, Plan]]:
    """Each split's plan, ending in `chat`. A later step might read the records, and stop at the first bad one."""
    engine = Engine(planner)
    for place, listed in enumerate(planner.steps):
        if isinstance(listed.step, Chat):
            build = functools.partial(planner.plan, steps=planner.steps[: place + 1])
            for split in filter(listed.step.applies_to, planner.rows):
                yield engine, engine.resolved_plan(build, split)


def _read(engine: Engine, plan: Plan, part: str | None) -> _Findings:
    place, node = next((place, it) for place, it in enumerate(plan.nodes) if isinstance(it.step, Chat))
    reader = _Reader(node, plan, _Findings(part, plan.split))
    for block in engine.given_to(node.step, replace(plan, nodes=plan.nodes[:place], result=node.before)):
        reader.read(list(elements([block])))
    return reader.findings


class _Reader:
    """Adds the conversations that reach a `chat` to some findings."""

    def __init__(self, node: Node, plan: Plan, findings: _Findings) -> None:
        assert isinstance(node.step, Chat)
        self._node, self._step, self._table, self.findings = node, node.step, plan.table, findings
        self._encoder = node.step.encoder(node.scope.learned)
        self._start = self._encoder.vocabulary.special.get(node.scope.learned["variables"].get("bos_token"))

    def read(self, records: list[Record]) -> None:
        try:
            conversations = list(map(self._step.conversation, records))
            ids, mask, lengths = self._encoder.encode(conversations)
        except RecordError as error:
            if len(records) == 1:
                self.findings.bad.append(self._at(records[0], error, is_error=not self._node.scope.skip_errors))
            else:
                for record in records:
                    self.read([record])
            return
        self.findings.lengths.append(lengths)
        self.findings.trained += int(mask.sum())
        for record, conversation, start in zip(records, conversations, np.cumsum(lengths) - lengths, strict=True):
            self._look_for_special_tokens(record, conversation)
            if not self.findings.doubled and ids[start : start + 2].tolist() == [self._start] * 2:
                message = "the conversation begins with two start marks, from the template or from its text"
                self.findings.doubled = self._at(record, RecordError(message, "doubled-start"))

    def _look_for_special_tokens(self, record: Record, conversation: Conversation) -> None:
        places = {f"message {number}": message for number, message in enumerate(conversation.messages, 1)}
        for place, value in {**places, "a tool's schema": conversation.tools}.items():
            if typed := self._encoder.vocabulary.special_pattern.search(json.dumps(value, ensure_ascii=False)):
                self.findings.typed_count += 1
                if len(self.findings.typed) < _MOST_NAMED:
                    error = RecordError(f"{place} has the special token {typed[0]} typed in it", "special-token")
                    self.findings.typed.append(self._at(record, error))
                return

    def _at(self, record: Record, error: RecordError, *, is_error: bool = False) -> Diagnostic:
        found = RecordFailure(self._node, int(record[KEY]), error).diagnostic(self._table)
        return replace(found, severity="error" if is_error else "warning")
