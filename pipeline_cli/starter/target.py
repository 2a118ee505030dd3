"""A draft's target, the steps that make it fit to learn, and the fields that it should not be learnt from."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

import numpy as np

from pipeline_cli.diagnostics import counted, quoted, refusal
from pipeline_cli.expressions.parse import field_term, finite_test, presence_test
from pipeline_cli.plan.supervised.identifiers import why_identifier
from pipeline_cli.plan.supervised.leaks import find_leaks
from pipeline_cli.starter.draft import Draft
from pipeline_cli.starter.modelling import free_texts
from pipeline_cli.tables.columns import factorize, is_missing
from pipeline_cli.tables.table import Table
from pipeline_cli.transforms.fields.multi_hot import WRITTEN_LIST

_MOST_INTEGER_CLASSES = 20
_PLURAL_NAMES = re.compile(r"(tags|labels|genres|topics|categories|keywords|attributes)$", re.IGNORECASE)
# Ways in which one file spells another's classes, each as an expression and as its effect.
_RESPELLINGS: dict[str, Callable[[str], str]] = {
    "replace({}, '.', '')": lambda text: text.replace(".", ""),
    "lower({})": str.lower,
}


def add_target(draft: Draft, table: Table, target: str) -> tuple[np.ndarray, bool]:
    """Returns the rows that have a target, and whether it is a class."""
    about, column, rows = table.fields[target], table.columns[target], np.arange(table.length)
    draft.train = {"target": target, **draft.train}
    if about.kind == "path" and len(table.path_fields) > 1:
        return rows, False
    if about.shape:
        _add_list_target(draft, table, target)
        return rows, False
    cells = [str(it).strip() for it in factorize(column, rows)[1] if it != ""] if about.is_text else []
    if cells and all(WRITTEN_LIST.fullmatch(cell) and "." not in re.sub(r"'.*?'", "", cell) for cell in cells):
        draft.train["task"] = "multilabel"
        return rows, False
    if separator := _separator(target, cells):
        draft.train |= {"task": "multilabel", "separator": separator}
        return rows, False
    is_bad = is_missing(column, rows)
    if about.is_float and np.isinf(column.take(rows)).any():
        is_bad = ~np.isfinite(column.take(rows))
        comment = f"{counted(int(is_bad.sum()), 'record')} with an infinite target, or none"
        draft.steps.append(({"filter": finite_test(target)}, comment))
    elif is_bad.any():
        test = presence_test(target, is_text=about.is_text)
        draft.steps.append(({"filter": test}, f"{counted(int(is_bad.sum()), 'record')} with no target"))
    values = factorize(column, rows[~is_bad])[1]
    is_class = about.dtype in ("string", "bool") or (
        len(values) <= _MOST_INTEGER_CLASSES and all(float(v).is_integer() for v in values)
    )
    if about.is_integer or (about.is_float and is_class):
        draft.train["task"] = "classification" if is_class else "regression"
    if about.is_text and table.splits:
        trained = factorize(column, table.splits["train"])[1]
        _respell(draft, target, set(map(str, trained)) - {""}, set(map(str, values)))
    return rows[~is_bad], is_class


def _add_list_target(draft: Draft, table: Table, target: str) -> None:
    about = table.fields[target]
    if about.kind != "value" or (not about.is_static and (about.is_float or len(about.sizes) > 1)):
        hint = "Leave --target out: `dataset()` gives it to a model of your own."
        raise refusal("invalid-value", f"'{target}' is {about}, which `pipe run` cannot learn", hint=hint)
    is_amounts = about.is_static and not about.is_text and table.columns[target].take(np.arange(table.length)).max() > 1
    draft.train["task"] = "regression" if about.is_float or is_amounts else "multilabel"


def _separator(name: str, cells: Sequence[str]) -> str | None:
    """If the values are a few tags in many mixtures, and not classes whose names have several words."""
    for separator in "|;, ":
        parts = [[tag.strip() for tag in cell.split(separator) if tag.strip()] for cell in cells]
        tags, is_named_so = {tag for cell in parts for tag in cell}, bool(_PLURAL_NAMES.search(name))
        is_few = len(tags) < len(cells) * (1 if is_named_so or separator in "|;" else 0.6)
        if any(cell[1:] for cell in parts) and (is_few or (is_named_so and separator != " ")):
            return separator
    return None


def _respell(draft: Draft, target: str, trained: set[str], everywhere: set[str]) -> None:
    if not (unseen := everywhere - trained):
        return
    for expression, respelt in _RESPELLINGS.items():
        classes = set(map(respelt, trained))
        if len(classes) == len(trained) and classes >= set(map(respelt, unseen)):
            step = {"map": {"fields": {target: expression.format(field_term(target))}}}
            draft.steps.append((step, f"train spells {quoted(min(unseen))} in another way"))
            return


def leave_out_leaks(draft: Draft, table: Table, target: str, rows: np.ndarray, *, is_class: bool) -> None:
    fields = [
        name for name, about in table.fields.items() if about.kind == "value" and name not in (target, *draft.dropped)
    ]
    trained = table.splits["train"] if table.splits else rows
    singles = {name: table.columns[name] for name in fields if table.fields[name].shape == ()}
    texts = free_texts(table, target)
    for name, column in list(singles.items()):
        if name not in texts and (why := why_identifier(table, name, column, trained, is_alone=len(fields) == 1)):
            draft.cautions.append(f"'{name}' is no feature, since {why}.")
            del singles[name]
    left = {name for name in fields if name in singles or table.fields[name].shape != ()}
    for leak in find_leaks(target, table.columns[target], singles, rows, is_class=is_class):
        if left > set(leak.features):
            left -= set(leak.features)
            draft.steps.append(({"drop": list(leak.features)}, f"a leak: {leak.reason}"))
        else:
            draft.cautions.append(f"Scores may flatter: {leak.reason}, and there is no other feature.")
