"""The limit on how many bad records a spec lets pass."""

from __future__ import annotations

from dataclasses import dataclass

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, notices
from pipeline_cli.core.fields import UNBOUNDED
from pipeline_cli.core.wording import counted
from pipeline_cli.io.tables.table import Table


@dataclass(frozen=True)
class ErrorLimit:
    """Holds the number of records that were left out to the spec's `on_error` and `max_errors`."""

    document: Document
    table: Table

    def check_source(self) -> None:
        """Raises PipeError unless the records that the source could not read may be left out."""
        if faults := self.table.faults:
            if self.document.on_error == "fail":
                raise PipeError(*faults[:20])
            self.check(0, faults[0])

    def check(self, skipped_since: int, example: Diagnostic) -> None:
        records, bad = self.table.length + len(self.table.faults), len(self.table.faults) + skipped_since
        if isinstance(self.document.max_errors, str):
            # Towards a share, a lost file counts for all of its records.
            records, bad = records + self.table.lost, bad + self.table.lost
        allowed = self.document.errors_allowed(records)
        if bad > allowed:
            message = (
                f"{counted(bad, 'bad record')} among {records:,} is more than the {allowed:,} "
                f"that `max_errors: {self.document.max_errors}` allows"
            )
            hint = "`pipe audit` lists them all. Mend them, or raise `max_errors`."
            if records >= UNBOUNDED:
                message = "a file cannot be read to its end, and nothing tells what share of the records is lost"
                hint = "Mend it, or give `max_errors` a count, such as 1, to go on with what was read."
            raise PipeError(example, Diagnostic("too-many-errors", message, hint=hint))

    @staticmethod
    def announce(fault: Diagnostic) -> None:
        part = "the rest from " if fault.ends_file and fault.line else ""
        notices.warning("Skipped %s%s: %s", part, fault.where or "a record", fault.message)
