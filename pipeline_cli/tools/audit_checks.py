"""The checks of `pipe audit` that suit any kind of data, as the registry finds them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.rules.rule import RuleContext, check_rules, unsilenced
from pipeline_cli.core.diagnostics import Diagnostic, SpecError, shown_path
from pipeline_cli.core.wording import counted, listing, quoted
from pipeline_cli.io.tables.columns import is_missing
from pipeline_cli.learning.audits import AuditCheck, AuditContext, TextTable, registered_audit_checks
from pipeline_cli.learning.supervision.classes import class_balance, label_fields
from pipeline_cli.learning.supervision.leaks import find_leaks
from pipeline_cli.learning.supervision.supervision import supervise, unprepared
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.sources.mix import MixedTable
from pipeline_cli.tools.audit.duplicates import Duplicates

# So many of each are printed. The JSON has them all.
_CLASSES_LISTED = 40
_FILES_LISTED = 10


class Records(AuditCheck):
    """Counts the records of each split and class, and the gaps in each field. Lists the records that cannot be read."""

    rank = 10

    def summary(self, audit: AuditContext) -> dict[str, Any]:
        planner, table = audit.planner, audit.planner.table
        gaps: Counter[str] = Counter()
        # A part of a mix has no gaps in a field that only other parts have.
        for part in table.parts.values() if isinstance(table, MixedTable) else [table]:
            for name, field in part.fields.items():
                if field.shape == ():
                    gaps[name] += int(is_missing(part.columns[name], np.arange(part.length)).sum())
        return {
            "records": {split: len(planner.plan(split, ()).rows) for split in planner.rows},
            "classes": class_balance(planner, next(label_fields(planner), None)),
            "missing": {name: count for name, count in gaps.items() if count},
        }

    def problems(self, audit: AuditContext) -> list[Diagnostic]:
        table = audit.planner.table
        return [*table.faults, *(table.scan().faults if table.scan else ()), *audit.unreadable]

    def lines(self, summary: dict[str, Any]) -> Iterator[str | TextTable]:
        records, classes = summary["records"], list(summary["classes"].items())
        rows = [[name, *(f"{count:,}" for count in counts.values())] for name, counts in classes[:_CLASSES_LISTED]]
        if len(classes) > _CLASSES_LISTED:
            rows.append([f"({len(classes) - _CLASSES_LISTED:,} more)", *[""] * len(records)])
        # The classes are counted after the steps, which may leave records out or make several of one.
        totals = {split: sum(counts[split] for _, counts in classes) for split in records} if classes else records
        rows.append(["all records", *(f"{count:,}" for count in totals.values())])
        if totals != records:
            rows.append(["before the steps", *(f"{count:,}" for count in records.values())])
        yield TextTable(["class" if classes else "", *records], rows)
        if missing := summary["missing"]:
            total = sum(records.values())
            rows = [[name, f"{count:,}", f"{count / total:.1%}"] for name, count in missing.items()]
            yield from ("", TextTable(["field", "missing", "share"], rows))


class SourceWarnings(AuditCheck):
    """Lists the warnings of reading the source, and the files that it leaves out."""

    rank = 50

    def summary(self, audit: AuditContext) -> dict[str, Any]:
        return {"left_out": [shown_path(file) for file in audit.planner.spec.document.source.left_out()]}

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        for remark in unsilenced(audit.planner.table.remarks, audit.planner.spec):
            # Shared files and absent classes have checks of their own.
            if remark.severity == "warning" and remark.code not in ("split-leak", "class-absent"):
                yield from next(filter(None, (check.restate(remark) for check in registered_audit_checks)), [remark])

    def lines(self, summary: dict[str, Any]) -> Iterator[str]:
        if left_out := summary["left_out"]:
            yield from ("", f"The source leaves out {counted(len(left_out), 'file')}:")
            yield from (f"  {file}" for file in left_out[:_FILES_LISTED])
            if len(left_out) > _FILES_LISTED:
                yield f"  ... and {len(left_out) - _FILES_LISTED:,} more; --format json lists them all."


class AbsentClasses(AuditCheck):
    """Warns of a split that lacks a class."""

    rank = 70

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        for split in audit.planner.rows:
            if absent := [quoted(name) for name, counts in audit.summary["classes"].items() if not counts[split]]:
                message = f"{split} has no record whose '{next(label_fields(audit.planner))}' is {listing(absent)}"
                hint = "Stratify the split, or mend the labels."
                yield Diagnostic("class-absent", message, audit.planner.spec.path, hint=hint, severity="warning")


class Rules(AuditCheck):
    """Runs those rules of `validate` that are about the data, and ask to be run in an audit."""

    rank = 90

    def problems(self, audit: AuditContext) -> list[Diagnostic]:
        return check_rules(RuleContext(audit.planner), "audit")


class TargetLeaks(AuditCheck):
    """Finds the features that give away a target that is one class or a number."""

    rank = 80

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        if supervision := supervise(audit.planner):
            for task in supervision.tasks:
                if task.has_one_class or not task.has_classes:
                    yield from _leaks_of(audit.planner, task, supervision.features)


def _leaks_of(planner: Planner, task: Task, features: Sequence[str]) -> Iterator[Diagnostic]:
    plan, target = planner.plan("train"), task.field
    flows = {name: unprepared(plan, name) for name in (*features, target)}
    columns = {
        name: flow.index[name]()
        for name, flow in flows.items()
        if name in flow.index and flow.schema.fields[name].shape == ()
    }
    if (column := columns.pop(target, None)) is None:
        return
    rows = np.concatenate([planner.plan(split).source_rows for split in planner.rows])
    for leak in find_leaks(target, column, columns, rows, is_class=task.has_one_class):
        message = f"{leak.reason}, so scores will flatter unless that is known at prediction too"
        yield planner.spec.locate(SpecError("target-leak", message, at=("train", "target")), "warning")


AUDIT_CHECKS = [Records(), SourceWarnings(), Duplicates(), AbsentClasses(), TargetLeaks(), Rules()]
