"""The check of an audit that finds records with the same content in two splits, or under two labels."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.fields import comparable
from pipeline_cli.core.kinds import CONSTANT
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.tables.columns import Column, Text, factorize
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.audits import AuditCheck, AuditContext, Problem
from pipeline_cli.learning.supervision.classes import label_fields
from pipeline_cli.steps.blocks import POSITION_MASK
from pipeline_cli.steps.randomness import hashed

# So many equal rows of a table are named, and the rest are counted.
_ROWS_LISTED = 20
# So much of a column is hashed at once, which bounds the memory.
_CHUNK_BYTES = 2**26
# Odd, and with no pattern in its bits, so that the order of the fields counts.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Duplicates(AuditCheck):
    """Compares the records' first files, or else their rows."""

    rank = 60

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        planner, digests, splits = audit.planner, audit.digests, audit.splits
        table, names, label = planner.table, list(planner.rows), next(label_fields(planner), None)
        are_files = bool(digests or table.path_fields)
        if are_files:
            kept = sorted(identity for identity in digests if splits[identity & POSITION_MASK] >= 0)
            rows, content = np.array(kept, np.int64) & POSITION_MASK, np.array([digests[it] for it in kept], np.uint64)
        else:
            rows = np.flatnonzero(splits >= 0)
            content = _row_hashes(table, rows, label)
        labels = _classes(table.columns[label], rows) if label in table.columns and label else np.zeros(len(rows), int)
        # Every file is named, but a table may well have thousands of equal rows.
        what, most = ("content", None) if are_files else ("values", _ROWS_LISTED)
        leaks = _clashes(content if are_files else content + labels.astype(np.uint64), splits[rows])
        for first, other in leaks[:most].tolist():
            a, b = int(rows[first]), int(rows[other])
            message = (
                f"this {names[splits[b]]} record has the same {what} as {audit.record_name(a)} in {names[splits[a]]}"
            )
            if names[splits[a]] == "train":
                message += "; the step `dedupe` leaves such copies out of train"
            yield Problem.of(table.fault(b, "split-leak", message), b, a, severity="error" if are_files else "warning")
        yield from _unlisted(planner, "split-leak", len(leaks) - len(leaks[:most]), "are also in an earlier split")
        conflicts = _clashes(content, labels)
        for first, other in conflicts[:most].tolist():
            a, b = int(rows[first]), int(rows[other])
            theirs, ours = (quoted(table.value(str(label), position)) for position in (a, b))
            message = (
                f"this is labelled {ours}, but {audit.record_name(a)} has the same {what} and is labelled {theirs}"
            )
            yield Problem.of(table.fault(b, "conflicting-labels", message), b, a, severity="warning")
        unlisted = len(conflicts) - len(conflicts[:most])
        yield from _unlisted(planner, "conflicting-labels", unlisted, "have a twin with another label")


def _classes(column: Column, rows: np.ndarray) -> np.ndarray:
    indices, values = factorize(column, rows)
    firsts: dict[object, int] = {}
    return np.array([firsts.setdefault(comparable(value), index) for index, value in enumerate(values)], int)[indices]


def _clashes(content: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Pairs of indices: the first record with some content, and each with the same content in another group."""
    order = np.lexsort((groups, content))
    is_new = np.concatenate([[True], content[order][1:] != content[order][:-1]])[: len(order)]
    firsts = order[np.maximum.accumulate(np.where(is_new, np.arange(len(order)), 0))]
    pairs = np.stack([firsts, order], axis=1)[groups[firsts] != groups[order]]
    return pairs[np.argsort(pairs[:, 1])]


def _unlisted(planner: Planner, code: str, count: int, claim: str) -> Iterator[Diagnostic]:
    if count:
        yield Diagnostic(code, f"{count:,} more rows {claim}", planner.spec.path, severity="warning")


def _row_hashes(table: Table, rows: np.ndarray, label: str | None) -> np.ndarray:
    hashes = np.zeros(len(rows), np.uint64)
    names = [name for name, field in table.fields.items() if name != label and field.kind != CONSTANT]
    for name in names:
        if name not in table.columns:
            hashes = hashes * _MIXER ^ table.hashes(name, rows)
            continue
        step = max(1, _CHUNK_BYTES * table.length // max(table.columns[name].nbytes, 1))
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            hashes[part] = hashes[part] * _MIXER ^ _value_hashes(table.columns[name], rows[part])
    # With no field but the label, no two records are known to be the same.
    return hashes if names else np.arange(len(rows), dtype=np.uint64) << np.uint64(24)


def _value_hashes(column: Column, rows: np.ndarray) -> np.ndarray:
    """They last only for this process, so they need not pay for SHA-256 as those of `tables.hashing` do."""
    values = column.take(rows)
    if values.ndim > 1:
        joined = (repr(value.tolist()).encode() if isinstance(column, Text) else value.tobytes() for value in values)
        return np.array([hash(value) for value in joined], np.int64).view(np.uint64)
    if isinstance(column, Text):
        return np.fromiter(map(hash, values), np.int64, len(values)).view(np.uint64)
    return hashed(values.view(f"u{values.itemsize}"), 0)
