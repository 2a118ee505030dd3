"""Describes the records on which a step failed, and keeps a log of those that were skipped."""

from __future__ import annotations

import threading
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.compiler.plan.error_limit import ErrorLimit
from pipeline_cli.core.diagnostics import Diagnostic, PipeError
from pipeline_cli.io.tables.table import Table
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import POSITION_MASK
from pipeline_cli.steps.kernels import RecordError


@dataclass(frozen=True)
class RecordFailure:
    """What a step raised, and for which record."""

    node: Node
    key: int
    cause: Exception
    # Whether the step was given a whole batch, of which the key is the first record's.
    in_batch: bool = False
    # For a step of a mix's part, where the part's records begin in the mix's table.
    first: int = 0

    @property
    def identity(self) -> int:
        return self.first + self.node.after.identity(self.key & POSITION_MASK)

    @property
    def position(self) -> int:
        """In the source: the record's own, or that of the record from which it was made."""
        return self.identity & POSITION_MASK

    def _which_child(self) -> str:
        own = self.key & POSITION_MASK
        made = [expansion for expansion in self.node.after.expansions if expansion.first <= own]
        return f" on part {made[-1].origins(np.array([own]))[1][0] + 1} of this record" if made else ""

    def diagnostic(self, table: Table) -> Diagnostic:
        cause = self.cause if isinstance(self.cause, RecordError) else RecordError(str(self.cause))
        if cause.code is None:
            where = " in the batch that starts here" if self.in_batch else self._which_child()
            return table.fault(self.position, "bad-record", f"'{self.node.step.name}' failed{where}: {cause.message}")
        hint = cause.hint
        if cause.code == "unreadable-file" and not self.node.scope.skip_errors:
            hint = "`pipe audit` finds all bad files; `on_error: skip` leaves them out."
        found = table.fault(self.position, cause.code, cause.message, hint)
        return replace(found, file=cause.file, line=None, message=cause.message) if cause.file else found


class EarlierFailure(RecordError):
    """What a reader raises: an earlier step has failed on a record that a kernel asked for."""

    def __init__(self, failure: RecordFailure) -> None:
        super().__init__(str(failure.cause))
        self.failure = failure

    def shifted(self, first: int) -> RecordError:
        return EarlierFailure(replace(self.failure, first=first))


class ErrorLog:
    """The records that `on_error: skip` has left out, in any epoch and on any thread."""

    def __init__(self, limit: ErrorLimit) -> None:
        # By position, or by `Flow.identity`: the id of the step that failed, and the cause.
        self.skipped: dict[int, tuple[str, Diagnostic]] = {}
        self._limit, self._lock = limit, threading.Lock()

    def skip(self, position: int, step: str, diagnostic: Diagnostic) -> None:
        """Reports the record once. Raises PipeError past `max_errors`."""
        with self._lock:
            is_new = position not in self.skipped
            self.skipped.setdefault(position, (step, diagnostic))
            self._limit.check(len(self.skipped), diagnostic)
            if is_new:
                self._limit.announce(diagnostic)

    def skip_failed(self, failure: RecordFailure) -> None:
        self.skip(failure.identity, failure.node.id, failure.diagnostic(self._limit.table))

    def error_for(self, failure: RecordFailure) -> PipeError:
        return PipeError(failure.diagnostic(self._limit.table))


class PartLog(ErrorLog):
    """The log of passes over one part of a mix, by the part's own positions. `max_errors` holds for the whole mix."""

    def __init__(self, whole: ErrorLog, first: int) -> None:
        super().__init__(whole._limit)
        self._whole, self._first = whole, first

    def skip(self, position: int, step: str, diagnostic: Diagnostic) -> None:
        self.skipped.setdefault(position, (step, diagnostic))
        self._whole.skip(self._first + position, step, diagnostic)

    def skip_failed(self, failure: RecordFailure) -> None:
        self.skip(failure.identity, failure.node.id, self.error_for(failure).diagnostics[0])

    def error_for(self, failure: RecordFailure) -> PipeError:
        return self._whole.error_for(replace(failure, first=self._first))
