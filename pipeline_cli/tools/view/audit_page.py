"""The page that runs an audit when it is asked to, and shows each problem with its records."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic, raise_errors
from pipeline_cli.learning.audits import AuditContext, Problem
from pipeline_cli.learning.checking import build
from pipeline_cli.learning.reports import embedding
from pipeline_cli.learning.reports.previews import shortened
from pipeline_cli.tools.audit import report
from pipeline_cli.tools.view.cards import Card, source_cards
from pipeline_cli.tools.view.jobs import Progress
from pipeline_cli.tools.view.pages import Page, Visit

_SHOWN_OF_EACH = 4  # problems of each code, on the page that has all codes
_PAGE_SIZE = 12  # problems of one code; as pairs, they take as long to draw as a page of records
_CONTEXT = 160  # characters on each side of a shared passage


@dataclass(frozen=True)
class _Audit:
    """What an audit found."""

    # By code, with errors first.
    problems: dict[str, list[Diagnostic]]
    summary: dict[str, Any]
    # By position, the number of the record's split.
    splits: np.ndarray


@dataclass(frozen=True)
class _Exhibit:
    """One of a problem's records."""

    card: Card
    name: str
    split: str
    # Where the problem is a shared passage: the text before it, the passage, and the text after it.
    excerpt: list[str] | None


def _draw(visit: Visit) -> Markup:
    # The address names the version that was to be audited, so saving the spec does not read all the data again.
    if visit.query.get("of") == visit.version.name:
        visit.version.wants_audit = True
    if not visit.version.wants_audit:
        return visit.render("audit.html.j2", audit=None)
    planner = visit.engine.planner
    audit = visit.once("audit", lambda progress: _audited(planner, progress))
    code = visit.query.get("code")
    if code in audit.problems:
        last = (len(audit.problems[code]) - 1) // _PAGE_SIZE + 1
        start = (min(max(visit.number("page"), 1), last) - 1) * _PAGE_SIZE
        chosen = {code: audit.problems[code][start : start + _PAGE_SIZE]}
    else:
        code, start, chosen = None, 0, {name: it[:_SHOWN_OF_EACH] for name, it in audit.problems.items()}
    groups = {name: [(it, _exhibits(visit, audit, it)) for it in problems] for name, problems in chosen.items()}
    return visit.render(
        "audit.html.j2",
        audit=audit,
        verdict=report.verdict([it for problems in audit.problems.values() for it in problems]),
        lines=list(report.summary_lines(audit.summary)),
        groups=groups,
        code=code,
        start=start,
        page=start // _PAGE_SIZE + 1,
    )


def _audited(viewed: Planner, progress: Progress) -> _Audit:
    """With a planner of its own, so that other pages need not wait for it."""
    progress("Reading the source")
    checked = build(viewed.spec, (), tolerant=True)
    raise_errors(checked.diagnostics)
    assert checked.planner is not None

    def reading(done: int, total: int) -> None:
        progress(*(("Reading files", done, total) if done < total else ("Comparing records", 0, 0)))

    progress("Checking records")
    problems, summary = report.audit(checked.planner, reading)
    by_code = defaultdict(list)
    for problem in sorted(problems, key=lambda it: ("error", "warning", "note").index(it.severity)):
        by_code[problem.code].append(problem)
    return _Audit(dict(by_code), summary, AuditContext(checked.planner).splits)


def _exhibits(visit: Visit, audit: _Audit, problem: Diagnostic) -> list[_Exhibit]:
    if not isinstance(problem, Problem):
        return []
    visit.progress("Drawing the problems")
    planner, exhibits = visit.engine.planner, []
    for position in problem.records:
        split = list(planner.rows)[audit.splits[position]]
        name = AuditContext(planner).record_name(position).rpartition("/")[2]
        cards = source_cards(visit, split, [position])
        exhibits += [_Exhibit(card, name, split, _excerpt(card, problem.passage)) for card in cards]
    return exhibits


def _excerpt(card: Card, passage: str) -> list[str] | None:
    """A passage is shared whatever its case and its spacing, and may lie far into a long text."""
    if not (words := re.findall(r"\w+", passage)):
        return None
    # A conversation is kept as JSON, which writes a line break as \n.
    pattern = re.compile(r"(?:\\n|\W)*".join(map(re.escape, words)) + r"\w{0,40}", re.IGNORECASE)
    for value in (card.shown.record or {}).values():
        if isinstance(value, bytes) and (found := pattern.search(value.decode(errors="replace"))):
            text, (start, end) = found.string, found.span()
            before = ("..." if start > _CONTEXT else "") + text[max(0, start - _CONTEXT) : start]
            # A passage that was cut may go on, so the text after it is not shown as if it differed.
            after = text[end:] if len(passage) < Problem.LONGEST_PASSAGE else "..."
            parts = before, found[0], shortened(after, _CONTEXT)
            return [embedding.text(part, 2 * Problem.LONGEST_PASSAGE) for part in parts]
    return None


PAGE = Page("/audit", "Audit", _draw)
