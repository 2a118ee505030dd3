"""Opens and decodes every file that a spec would, and those that it only lists."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic, shown_path
from pipeline_cli.core.threads import thread_count
from pipeline_cli.core.wording import counted
from pipeline_cli.io.locations.access import is_file, is_folder
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.audits import (
    AuditContext,
    FileCheck,
    Inspection,
    OpenedFile,
    RecordFile,
    content_hash,
    registered_audit_checks,
)
from pipeline_cli.steps.blocks import POSITION_MASK
from pipeline_cli.steps.formats.base import all_formats, format_of
from pipeline_cli.tools.audit.file_fields import file_fields, not_checked

# So many files are handed to the threads between two reports of progress.
_FILES_AT_ONCE = 256


def read_files(planner: Planner, progress: Callable[[int, int], None]) -> AuditContext:
    """`progress` is given the files done, and their total."""
    fields, unchecked = file_fields(planner)
    audit, done, total = AuditContext(planner, unchecked=unchecked), 0, sum(len(it.flow.fit_rows) for it in fields)
    checks = {name: it for it in registered_audit_checks if isinstance(it, FileCheck) for name in it.formats}
    undecoded: Counter[tuple[str, str]] = Counter()
    with ThreadPoolExecutor(thread_count()) as threads:
        for files in fields:
            step, flow, format, bad = files.step, files.flow, files.step.file_format, {}
            name, inputs = step.output if files.is_decoded else step.field, step.inputs_to_read(flow, flow.fit_rows)
            while part := list(itertools.islice(inputs, _FILES_AT_ONCE)):
                batch = [RecordFile(*it, format, files.scope, flow, files.is_decoded) for it in part]
                results = threads.map(_inspect, batch, itertools.repeat(checks))
                for (own, source), found in zip(part, results, strict=True):
                    # After `explode`, one of the source's records may have many files.
                    identity = files.first + flow.identity(own)
                    position = identity & POSITION_MASK
                    if found.facts is not None:
                        path = source if isinstance(source, str) else None
                        audit.opened[type(found.facts)].append(OpenedFile(name, position, path, found.facts, identity))
                    if found.digest is not None:
                        audit.digests.setdefault(identity, found.digest)
                    if found.undecoded:
                        undecoded[step.field, found.undecoded] += 1
                    if found.error:
                        bad[own] = _fault(planner.table, position, source, found.error)
                done += len(part)
                progress(done, total)
            audit.unreadable += bad.values()
            if files.is_exact and not flow.expansions and step.can_be_audited(flow):
                step.save_bad_records(planner.store, planner.table, flow, bad)
    for (name, reason), count in undecoded.items():
        message = f"{counted(count, 'file')} of '{name}' could be read but not decoded, since {reason}"
        audit.unchecked.append(not_checked(planner, message))
    return audit


def _inspect(file: RecordFile, checks: dict[str, FileCheck]) -> Inspection:
    """Has the check for the file's format decode it, or else the format itself."""
    try:
        if not file.is_decoded:
            content = file.read()
            format = format_of(file.source if isinstance(file.source, str) else "", content)
            if format is None:
                return Inspection(content_hash(content), undecoded=None if _is_text(content) else _why_undecoded())
            file = file._replace(format=format(field=file.format.field), content=content)
        if check := checks.get(file.format.name):
            return check.inspect(file)
        content = file.read()
        file.format.reader(file.scope, whole=True)(content, {}, 0, None)
        return Inspection(content_hash(content))
    except (ValueError, TypeError, EOFError) as error:
        return Inspection(error=str(error))


def _why_undecoded() -> str:
    media = "".join(f"{format.noun}s, " for format in all_formats() if format.is_media)
    return f"they are no {media}arrays or UTF-8 text"


def _is_text(content: bytes) -> bool:
    with contextlib.suppress(UnicodeDecodeError):
        return "\0" not in content.decode()
    return False


def _fault(table: Table, position: int, source: str | bytes, cause: str) -> Diagnostic:
    if isinstance(source, bytes):
        return table.fault(position, "unreadable-file", cause)
    fault = Diagnostic("unreadable-file", cause, source)
    if table.origins and not is_file(source):
        file, row = table.origins.find(position)
        source = "named here" if is_folder(source or ".") else source
        return replace(
            fault, code="missing-file", message=f"there is no file {shown_path(source)}", file=file, line=row
        )
    return fault
