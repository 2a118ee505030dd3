"""Formats diagnostics for people, for programs, for GitHub and for code scanning."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from pipeline_cli.cli.rendering.terminal import say, say_parts
from pipeline_cli.compiler.spec.fixes import texts_around
from pipeline_cli.core.diagnostics import Diagnostic, shown_path
from pipeline_cli.core.edits import Edit
from pipeline_cli.core.installation import own_version
from pipeline_cli.core.redaction import redacted
from pipeline_cli.core.safe_text import printable

_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
_EXCERPT_WIDTH = 100


def print_diagnostics(diagnostics: Iterable[Diagnostic], *, error: bool) -> None:
    for found in diagnostics:
        style, margin = _STYLES[found.severity], " " * len(str(found.line or ""))
        say_parts([(f"{found.severity}[{found.code}]", style), (f": {found.message}", "bold")], error=error)
        if found.file:
            say_parts([(f"{margin}--> ", "blue"), (found.where, None)], error=error)
        if found.excerpt is not None and found.column:
            text, caret = _excerpt(found.excerpt, found.column - 1, found.width)
            say(f"{margin} |", "blue", error=error)
            say_parts([(f"{found.line} | ", "blue"), (text, None)], error=error)
            say_parts([(f"{margin} | ", "blue"), (caret, style)], error=error)
        if found.hint:
            say_parts([(f"{margin} = ", "blue"), (found.hint, None)], error=error)
        say(error=error)


def _excerpt(line: str, start: int, width: int) -> tuple[str, str]:
    from rich.cells import cell_len

    first = max(0, start - _EXCERPT_WIDTH // 2) if len(line) > _EXCERPT_WIDTH else 0
    shown = line[first : first + _EXCERPT_WIDTH].rstrip()
    before, marked = shown[: start - first], shown[start - first :][:width]
    return shown, " " * cell_len(printable(before)) + "^" * max(1, cell_len(printable(marked)))


def as_json(diagnostics: Iterable[Diagnostic], *, ok: bool) -> dict[str, Any]:
    return {"ok": ok, "diagnostics": list(map(diagnostic_as_json, diagnostics))}


def diagnostic_as_json(found: Diagnostic) -> dict[str, Any]:
    plain = {key: getattr(found, key) for key in ("line", "column", "severity", "code", "message", "hint")}
    fix = None
    if (edit := found.fix) and edit.file:
        fix = {"file": shown_path(edit.file), "action": edit.action, "path": edit.at, "value": edit.value}
        fix["sure"] = edit.is_sure
    return {"file": found.file and shown_path(found.file), **plain, "fix": fix}


def _with_hint(found: Diagnostic) -> str:
    return f"{found.message}\n{found.hint}" if found.hint else found.message


def as_github(found: Diagnostic) -> str:
    def escaped(value: object, also: str = "") -> str:
        return printable("".join(f"%{ord(it):02X}" if it in f"%\r\n{also}" else it for it in str(value)))

    place = {
        "file": found.file and shown_path(found.file),
        "line": found.line,
        "col": found.column,
        "title": found.code,
    }
    properties = ",".join(f"{key}={escaped(value, ':,')}" for key, value in place.items() if value)
    return f"::{'notice' if found.severity == 'note' else found.severity} {properties}::{escaped(_with_hint(found))}"


def as_sarif(diagnostics: Sequence[Diagnostic]) -> dict[str, Any]:
    def result(found: Diagnostic) -> dict[str, Any]:
        entry: dict[str, Any] = {"ruleId": found.code, "level": found.severity, "message": {"text": _with_hint(found)}}
        if found.file:
            region = {"region": {"startLine": found.line, "startColumn": found.column or 1}} if found.line else {}
            entry["locations"] = [{"physicalLocation": {"artifactLocation": _artifact(found.file), **region}}]
        if found.fix and (fixes := _sarif_fixes(found.fix)):
            entry["fixes"] = fixes
        return entry

    rules = [{"id": code} for code in sorted({found.code for found in diagnostics})]
    driver = {"name": "pipe", "version": own_version(), "rules": rules}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": list(map(result, diagnostics))}],
    }


def _artifact(file: str) -> dict[str, str]:
    path = PurePath(shown_path(file))
    return {"uri": path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="surrogateescape")}


def _sarif_fixes(edit: Edit) -> list[dict[str, Any]]:
    """The edit as one replacement of whole lines. A region with no columns leaves out its last line end."""
    if not (texts := texts_around(edit)):
        return []
    old, new = (text.removeprefix("\ufeff").split("\n") for text in texts)
    first = 1
    for end in (0, -1):
        while min(len(old), len(new)) > 1 and old[end] == new[end]:
            del old[end], new[end]
            if end == 0:
                first += 1
    inserted = "\n".join(new).removesuffix("\r")
    if redacted(inserted) != inserted:
        return []
    region = {"startLine": first, "endLine": first + len(old) - 1}
    replacement = {"deletedRegion": region, "insertedContent": {"text": inserted}}
    change = {"artifactLocation": _artifact(str(edit.file)), "replacements": [replacement]}
    return [{"description": {"text": str(edit)}, "artifactChanges": [change], "properties": {"sure": edit.is_sure}}]
