"""Checks a spec as far as it can be checked, and gathers all that is found."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from pipeline_cli.compiler.plan.error_limit import ErrorLimit
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.rules import RULES
from pipeline_cli.compiler.rules.data import mixed_rates
from pipeline_cli.compiler.rules.resources import missing_sound_library
from pipeline_cli.compiler.rules.rule import Rule, RuleContext
from pipeline_cli.compiler.rules.warning_codes import AUDIT_WARNINGS, OTHER_WARNINGS, SOURCE_WARNINGS
from pipeline_cli.compiler.spec.loading import Spec, default_spec, load_spec
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError, notices
from pipeline_cli.core.wording import alternatives
from pipeline_cli.learning.rules.search import check_search_space, check_tuned_score
from pipeline_cli.learning.supervision.supervision import Supervision, supervise
from pipeline_cli.modalities.time.rules import ON_SERIES, window_split


@dataclass
class CheckedSpec:
    """`planner` is None if the spec or its source could not be read."""

    planner: Planner | None = None
    supervision: Supervision | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)


def build(
    path: Spec | str | os.PathLike[str] | None,
    overrides: Sequence[str],
    *,
    with_data: bool = True,
    tolerant: bool = False,
) -> CheckedSpec:
    """Everything but the rules. With `tolerant`, bad records stay in the table's faults, whatever the spec allows."""
    checked = CheckedSpec()
    try:
        spec = path if isinstance(path, Spec) else load_spec(path or default_spec(), overrides, with_data=with_data)
        checked.diagnostics += [*spec.diagnostics, *_unknown_codes(spec)]
        try:
            planner = Planner.open(spec, with_data=with_data, tolerant=tolerant)
            if not tolerant:
                ErrorLimit(spec.document, planner.table).check_source()
            checked.planner = planner
        except PipeError as error:
            # The steps can still be checked against what the spec says of its source.
            checked.diagnostics += error.diagnostics
            planner = Planner.open(spec, with_data=False)
        for split in planner.rows:
            planner.plan(split)
        # No command and no program may go on past these, but an audit lists the rates.
        rules = [window_split, missing_sound_library]
        if not tolerant:
            rules.append(mixed_rates)
        checked.diagnostics += [*planner.errors, *lint(planner, None, rules)]
        checked.supervision = supervise(planner)
    except PipeError as error:
        checked.diagnostics += error.diagnostics
    checked.diagnostics = list(dict.fromkeys(checked.diagnostics))
    return checked


def lint(planner: Planner, supervision: Supervision | None, rules: Iterable[Rule] = RULES) -> list[Diagnostic]:
    has_data = all(rows is not None for rows in planner.rows.values())
    context = RuleContext(planner, None if planner.errors else supervision)
    found = [diagnostic for rule in rules if has_data or not rule.needs_data for diagnostic in rule.check(context)]
    return unsilenced(found, planner.spec)


def warn_of_series(planner: Planner, plan: Plan) -> None:
    """For a run's new data."""
    context = RuleContext(planner, None, plan)
    for found in unsilenced((it for rule in ON_SERIES for it in rule.check(context)), planner.spec):
        notices.warning("warning[%s]: %s", found.code, replace(found, hint=None))


def unsilenced(diagnostics: Iterable[Diagnostic], spec: Spec) -> list[Diagnostic]:
    return [found for found in diagnostics if found.severity == "error" or found.code not in spec.document.ignore]


def validate(path: Spec | str | None, overrides: Sequence[str], *, with_data: bool) -> CheckedSpec:
    checked = build(path, overrides, with_data=with_data)
    if planner := checked.planner:
        spec = planner.spec
        warnings = [remark for remark in planner.table.remarks if remark.severity == "warning"]
        checked.diagnostics += [*unsilenced(warnings, spec), *lint(planner, checked.supervision), *planner.errors]
        checked.diagnostics += [*check_search_space(spec, overrides), *check_tuned_score(spec, checked.supervision)]
        if not with_data:
            codes = ", ".join(dict.fromkeys(rule.code for rule in RULES if rule.needs_data))
            message = f"without the data, these were not checked: files, column names and types, counts, {codes}"
            checked.diagnostics.append(spec.locate(SpecError("not-checked", message, at=("source",)), "note"))
    distinct = dict.fromkeys(checked.diagnostics)
    checked.diagnostics = sorted(
        distinct, key=lambda it: (it.excerpt is None, it.file or "", it.line or 0, it.column or 0)
    )
    return checked


def _unknown_codes(spec: Spec) -> Iterator[Diagnostic]:
    own = [rule.code for rule in RULES if rule.severity == "warning"]
    codes = sorted({*own, *SOURCE_WARNINGS, *AUDIT_WARNINGS, *OTHER_WARNINGS})
    # Specs may name `not-on-service`, which only a run can find.
    errors = {"not-on-service", *(rule.code for rule in RULES)}
    for number, code in enumerate(spec.document.ignore):
        if code not in codes and code not in errors:
            message, hint = f"'{code}' is not a warning's code", alternatives(code, codes, "warnings")
            yield spec.locate(SpecError("invalid-value", message, hint, ("ignore", number)))
