"""Checks a spec as far as it can be checked, and gathers all that is found."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from pipeline_cli.compiler.plan.error_limit import ErrorLimit
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.rules.rule import Rule, RuleContext, check_rules, registered_rules, unsilenced
from pipeline_cli.compiler.spec.functions import users_of_code
from pipeline_cli.compiler.spec.loading import Spec, default_spec, load_spec
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError
from pipeline_cli.core.warning_codes import registered_warning_codes
from pipeline_cli.core.wording import alternatives
from pipeline_cli.learning.rules.search import check_search_space, check_tuned_score
from pipeline_cli.learning.supervision.supervision import Supervision, supervise
from pipeline_cli.sources.base import Source


@dataclass
class CheckedSpec:
    """A spec's plans with all that was found wrong. `planner` is None if the spec or its source could not be read."""

    planner: Planner | None = None
    supervision: Supervision | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)
    # Whether the data was left unopened because its source is code that was not to be run.
    is_withheld: bool = False


def build(
    path: Spec | str | os.PathLike[str] | None,
    overrides: Sequence[str],
    *,
    with_data: bool = True,
    tolerant: bool = False,
    trust_code: bool = True,
) -> CheckedSpec:
    """Everything but the rules. With `tolerant`, bad records stay in the table's faults, whatever the spec allows.

    Without `trust_code`, the data is left unopened if that would call a function of the spec's.
    """
    checked = CheckedSpec()
    try:
        spec = path if isinstance(path, Spec) else load_spec(path or default_spec(), overrides, with_data=with_data)
        checked.diagnostics += [*spec.diagnostics, *_unknown_codes(spec)]
        calls_code = any(isinstance(user, Source) for _, user in users_of_code(spec.document.source))
        checked.is_withheld = with_data and calls_code and not trust_code
        try:
            planner = Planner.open(spec, with_data=with_data and not checked.is_withheld, tolerant=tolerant)
            if not tolerant:
                ErrorLimit(spec.document, planner.table).check_source()
            checked.planner = planner
        except PipeError as error:
            # The steps can still be checked against what the spec says of its source.
            checked.diagnostics += error.diagnostics
            planner = Planner.open(spec, with_data=False)
        for split in planner.rows:
            planner.plan(split)
        context = RuleContext(planner)
        checked.diagnostics += [*planner.errors, *check_rules(context, "open")]
        if not tolerant:
            checked.diagnostics += check_rules(context, "load")
        checked.supervision = supervise(planner)
    except PipeError as error:
        checked.diagnostics += error.diagnostics
    checked.diagnostics = list(dict.fromkeys(checked.diagnostics))
    return checked


def validate(
    path: Spec | str | None, overrides: Sequence[str], *, with_data: bool, trust_code: bool = True
) -> CheckedSpec:
    """`build` and then all rules, with the diagnostics in the order of their places."""
    checked = build(path, overrides, with_data=with_data, trust_code=trust_code)
    if planner := checked.planner:
        spec = planner.spec
        checked.diagnostics += _findings(planner, checked.supervision)
        checked.diagnostics += [*check_search_space(spec, overrides), *check_tuned_score(spec, checked.supervision)]
        if not with_data or checked.is_withheld:
            codes = ", ".join(dict.fromkeys(rule.code for rule in registered_rules if rule.needs_data))
            message = f"without the data, these were not checked: files, column names and types, counts, {codes}"
            hint = "The source is Python code, which only `--trust-code` runs." if checked.is_withheld else None
            checked.diagnostics.append(spec.locate(SpecError("not-checked", message, hint, ("source",)), "note"))
    distinct = dict.fromkeys(checked.diagnostics)
    checked.diagnostics = sorted(
        distinct, key=lambda it: (it.excerpt is None, it.file or "", it.line or 0, it.column or 0)
    )
    return checked


def validate_open(planner: Planner, rules: Iterable[Rule] = registered_rules) -> CheckedSpec:
    """The rules, for a spec whose data `build` has opened without an error."""
    supervision = supervise(planner)
    return CheckedSpec(planner, supervision, list(dict.fromkeys(_findings(planner, supervision, rules))))


def _findings(
    planner: Planner, supervision: Supervision | None, rules: Iterable[Rule] = registered_rules
) -> list[Diagnostic]:
    warnings = [remark for remark in planner.table.remarks if remark.severity == "warning"]
    found = check_rules(RuleContext(planner, supervision), rules=rules)
    return [*unsilenced(warnings, planner.spec), *found, *planner.errors]


def _unknown_codes(spec: Spec) -> Iterator[Diagnostic]:
    if not spec.document.ignore:
        return
    own = [rule.code for rule in registered_rules if rule.severity == "warning"]
    codes = sorted({*own, *(code for declared in registered_warning_codes for code in declared.meanings)})
    # Specs may name `not-on-service`, which only a run can find.
    errors = {"not-on-service", *(rule.code for rule in registered_rules)}
    for number, code in enumerate(spec.document.ignore):
        if code not in codes and code not in errors:
            message, hint = f"'{code}' is not a warning's code", alternatives(code, codes, "warnings")
            yield spec.locate(SpecError("invalid-value", message, hint, ("ignore", number)))
