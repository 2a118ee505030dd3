"""Recognises what is often saved in place of data: a sign-in page, a server's error, or a pointer of Git LFS."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.io.locations.access import is_file, open_file
from pipeline_cli.io.locations.failures import ignoring_bad_data

_DOWNLOAD = "A server may have sent a sign-in or error page in its place. Use the address of the file itself."
_USE_JSON = "If it holds the records, and no error from a server, read it with `type: json`."
# A header such as <TITLE>,<DATE> is no markup.
_TAGS = r"<(html|head|body|title|meta|link|script|style|div|table|h1|p|br|center|a)(\s[^>]*|/)?>(?![,;\t|])"
_LEAD = r"\ufeff?\s*(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*"
# Each with its pattern, what it is, and what to do.
_KINDS = [
    (rf"{_LEAD}(<!doctype\s+html|<html\b(?!>[,;\t|])|{_TAGS})", "a web page (HTML)", _DOWNLOAD),
    (rf"{_LEAD}<Error>\s*<", "a server's error message in XML", _DOWNLOAD),
    (
        r"version https://(git-lfs|hawser)\.github\.com/spec/",
        "a Git LFS pointer",
        "Fetch the file with `git lfs pull`.",
    ),
    (r"(\.\./)*(\.git)?/annex/objects/", "a git-annex pointer", "Fetch the file with `git annex get`."),
]
_XML = (r"\ufeff?\s*<\?xml\s", "an XML document or web page", _DOWNLOAD)
# An object that has a line to itself, or several.
_JSON = (r'\ufeff?[\s\[]*\{(\s*\n\s*"[^"\n]*"\s*:|\s*"[^"\n]*"\s*:[^\n]*\}[\], ]*(\n|$))', "JSON", _USE_JSON)
# The characters at the start of a file that tell what it is.
START_LENGTH = 4096
# More files with faults than this are not shown.
_FILES_SEARCHED = 25


def stand_in(start: str, file: str, *, is_csv: bool = False) -> Diagnostic | None:
    """The error for a file whose text starts so, if that is no data."""
    kinds = _KINDS if file.lower().endswith(".xml") else [*_KINDS, _XML]
    for pattern, what, hint in [*kinds, _JSON] if is_csv else kinds:
        if re.match(pattern, start[:START_LENGTH], re.IGNORECASE | re.DOTALL):
            return Diagnostic(
                "not-data", f"this file is {what}, and not the data that was expected", file, hint=hint, ends_file=True
            )
    return None


def with_stand_ins_named(faults: Sequence[Diagnostic]) -> list[Diagnostic]:
    """With one error in place of all the faults of each file that is no data. Good files cost nothing this way."""
    files = list(dict.fromkeys(fault.file for fault in faults if fault.file))[:_FILES_SEARCHED]
    causes = {file: cause for file in files if (cause := _cause(file))}
    if not causes:
        return list(faults)
    return list(dict.fromkeys(causes.get(fault.file or "", fault) for fault in faults))


def _cause(file: str) -> Diagnostic | None:
    with ignoring_bad_data():
        if is_file(file):
            with open_file(file) as stream:
                return stand_in(stream.read(START_LENGTH).decode(errors="replace"), file)
    return None
