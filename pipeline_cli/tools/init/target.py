"""Sets a draft's target, adds the steps that make it fit to learn, and drops the fields that give it away."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from pipeline_cli.core.diagnostics import notices, refusal
from pipeline_cli.core.kinds import PATH, VALUE
from pipeline_cli.core.wording import counted, quoted
from pipeline_cli.io.tables.columns import factorize, is_missing
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.supervision.identifiers import why_identifier
from pipeline_cli.learning.supervision.leaks import find_leaks
from pipeline_cli.steps.expressions.parse import field_term, finite_test, presence_test
from pipeline_cli.steps.fields.multi_hot import WRITTEN_LIST

# Integers with more values than this are amounts.
_MOST_INTEGER_CLASSES = 20
_PLURAL_NAMES = re.compile(r"(tags|labels|genres|topics|categories|keywords|attributes)$", re.IGNORECASE)
# Ways in which one file spells another's classes, each as an expression and as its effect.
_RESPELLINGS: dict[str, Callable[[str], str]] = {
    "replace({}, '.', '')": lambda text: text.replace(".", ""),
    "lower({})": str.lower,
}


def add_target(draft: SpecDraft, table: Table, target: str) -> tuple[np.ndarray, bool]:
    """Returns the rows that have a target, and whether it is a class."""
    field, column, rows = table.fields[target], table.columns[target], np.arange(table.length)
    draft.train = {"target": target, **draft.train}
    if field.kind == PATH and len(table.path_fields) > 1:
        return rows, False
    if field.shape:
        _add_list_target(draft, table, target)
        return rows, False
    if field.is_text and _add_written_tags(draft, table, target):
        return rows, False
    is_bad = is_missing(column, rows)
    if field.is_float and np.isinf(column.take(rows)).any():
        is_bad = ~np.isfinite(column.take(rows))
        comment = f"{counted(int(is_bad.sum()), 'record')} with an infinite target, or none"
        draft.add_step({"filter": finite_test(target)}, comment)
    elif is_bad.any():
        test = presence_test(target, is_text=field.is_text)
        draft.add_step({"filter": test}, f"{counted(int(is_bad.sum()), 'record')} with no target")
    values = factorize(column, rows[~is_bad])[1]
    is_class = field.dtype in ("string", "bool") or (
        len(values) <= _MOST_INTEGER_CLASSES and all(float(v).is_integer() for v in values)
    )
    if field.is_integer or (field.is_float and is_class):
        draft.train["task"] = "classification" if is_class else "regression"
    if field.is_text and table.splits:
        trained = factorize(column, table.splits["train"])[1]
        _respell(draft, target, set(map(str, trained)) - {""}, set(map(str, values)))
    return rows[~is_bad], is_class


def _add_written_tags(draft: SpecDraft, table: Table, target: str) -> bool:
    """Makes the task multilabel if the target's text is lists of tags. Returns whether it is."""
    values = factorize(table.columns[target], np.arange(table.length))[1]
    cells = [str(value).strip() for value in values if value != ""]
    # A point outside quotes belongs to a list of numbers.
    if cells and all(WRITTEN_LIST.fullmatch(cell) and "." not in re.sub(r"'.*?'", "", cell) for cell in cells):
        draft.train["task"] = "multilabel"
        return True
    if separator := _separator(target, cells):
        draft.train |= {"task": "multilabel", "separator": separator}
        return True
    return False


def _add_list_target(draft: SpecDraft, table: Table, target: str) -> None:
    field = table.fields[target]
    if field.kind != VALUE or (not field.is_static and (field.is_float or len(field.sizes) > 1)):
        hint = "Leave --target out: `dataset()` gives it to a model of your own."
        raise refusal("invalid-value", f"'{target}' is {field}, which `pipe run` cannot learn", hint=hint)
    is_amounts = field.is_static and not field.is_text and table.all_values(target).max() > 1
    draft.train["task"] = "regression" if field.is_float or is_amounts else "multilabel"


def _separator(name: str, cells: Sequence[str]) -> str | None:
    """If the values are a few tags in many mixtures, and not classes whose names have several words."""
    has_plural_name = bool(_PLURAL_NAMES.search(name))
    for separator in "|;, ":
        parts = [[tag.strip() for tag in cell.split(separator) if tag.strip()] for cell in cells]
        tags = {tag for cell in parts for tag in cell}
        is_few = len(tags) < len(cells) * (1 if has_plural_name or separator in "|;" else 0.6)
        if any(len(cell) > 1 for cell in parts) and (is_few or (has_plural_name and separator != " ")):
            return separator
    return None


def _respell(draft: SpecDraft, target: str, trained: set[str], everywhere: set[str]) -> None:
    if not (unseen := everywhere - trained):
        return
    for expression, respelt in _RESPELLINGS.items():
        classes = set(map(respelt, trained))
        if len(classes) == len(trained) and classes >= set(map(respelt, unseen)):
            step = {"map": {"fields": {target: expression.format(field_term(target))}}}
            draft.add_step(step, f"train spells {quoted(min(unseen))} in another way")
            return


def leave_out_leaks(
    draft: SpecDraft, table: Table, target: str, rows: np.ndarray, claimed: list[str], *, is_class: bool
) -> None:
    """`claimed` are the columns that a layout reads. They are no identifiers, even if all their values differ."""
    fields = [
        name for name, field in table.fields.items() if field.kind == VALUE and name not in (target, *draft.dropped)
    ]
    trained = table.splits["train"] if table.splits else rows
    singles = {name: table.columns[name] for name in fields if table.fields[name].shape == ()}
    for name, column in list(singles.items()):
        if name not in claimed and (why := why_identifier(table, name, column, trained, is_alone=len(fields) == 1)):
            draft.train_comments.append(f"'{name}' is no feature, since {why}.")
            del singles[name]
    left = {name for name in fields if name in singles or table.fields[name].shape != ()}
    for leak in find_leaks(target, table.columns[target], singles, rows, is_class=is_class):
        if left > set(leak.features):
            left -= set(leak.features)
            draft.add_step({"drop": list(leak.features)}, f"a leak: {leak.reason}")
            notices.warning("warning[target-leak]: %s. So a `drop` leaves that out: check it.", leak.reason)
        else:
            draft.train_comments.append(f"Scores may flatter: {leak.reason}, and there is no other feature.")
