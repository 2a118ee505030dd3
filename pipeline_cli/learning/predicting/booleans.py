"""Gives the booleans of new data the form that they had in a run's training."""

from __future__ import annotations

import numpy as np

from pipeline_cli.io.tables.columns import Column, Text, to_bytes, to_label
from pipeline_cli.io.tables.markers import FALSE_WORDS, MISSING, TRUE_WORDS, boolean_words
from pipeline_cli.learning.runs.trained import TrainedRun

# What a cell says. The first three index the words that `text_words` gives.
FALSE = 0
TRUE = 1
GAP = 2
OTHER = 3
# PostgreSQL exports booleans as f and t.
_MEANINGS = dict.fromkeys((*FALSE_WORDS, "f"), FALSE) | dict.fromkeys((*TRUE_WORDS, "t"), TRUE)


def meanings(column: Column) -> np.ndarray:
    """For each cell: FALSE, TRUE, GAP or OTHER."""
    if isinstance(column, Text):
        return np.array([meaning_of(str(to_label(word))) for word in column.words()], np.int64)[column.codes]
    values = column.whole()
    return np.select([values == 0, values == 1, values != values], [FALSE, TRUE, GAP], OTHER)


def meaning_of(word: str) -> int:
    """FALSE, TRUE, GAP or OTHER."""
    return GAP if word.strip() in MISSING else _MEANINGS.get(word.strip().lower(), OTHER)


def text_words(run: TrainedRun, name: str) -> tuple[str, str, str] | None:
    """The run's words for false, true and a gap, if this text field holds booleans."""
    field = run.source_fields[name]
    if not field.is_text or field.shape:
        return None
    if field.spelling:
        return (*boolean_words(field.spelling), "")
    # It was read as plain text, so only its classes tell.
    classes = _classes(run, name)
    seen = {word.lower(): word for word in classes if word not in MISSING}
    if not seen or not seen.keys() <= {"false", "true"}:
        return None
    false, true = boolean_words(next(iter(seen.values())))
    return seen.get("false", false), seen.get("true", true), next((word for word in classes if word in MISSING), "")


def respelled(run: TrainedRun, name: str, column: Column, words: tuple[str, str, str]) -> Text:
    """A word that the run has a class for stays, and so does one that is no boolean."""
    if not isinstance(column, Text):
        return Text.coded(meanings(column), [to_bytes(word) for word in words])
    known = _classes(run, name)

    def respell(word: str) -> str:
        meaning = meaning_of(word)
        return word if word in known or meaning == OTHER else words[meaning]

    return Text.coded(column.codes, [to_bytes(respell(str(to_label(word)))) for word in column.words()])


def commoner_value(run: TrainedRun, name: str) -> bool | None:
    """A boolean field's commoner value in training. None if nothing was fitted that would tell."""
    if any(name in (step.adds() or ()) for step in run.spec.document.transforms):
        return None
    for fit in run.fitted_by_field.get(name, ()):
        if isinstance(fit, dict) and "mean" in fit:
            return bool(np.mean(fit["mean"]) > 0.5)
        if isinstance(fit, int | float):
            return fit > 0.5
        if isinstance(fit, list) and len(fit) == 1:
            return bool(fit[0])
    return None


def has_class(run: TrainedRun, name: str, word: str) -> bool:
    return word in _classes(run, name)


def known_words(run: TrainedRun, name: str) -> list[str]:
    """The classes or the tags that the run learnt from a source field, as far as they can be told."""
    for task in run.supervision.tasks:
        if task.field == name and task.has_classes and not _is_rewritten(run, name, by_functions=False):
            return list(task.target.classes)
    tags = (fit["tags"] for fit in run.fitted_by_field.get(name, ()) if isinstance(fit, dict) and "tags" in fit)
    return _classes(run, name) or list(next(tags, []))


def _is_rewritten(run: TrainedRun, name: str, *, by_functions: bool) -> bool:
    """Whether a step puts other values under the field's name. Of a function, that cannot be told."""
    added = (step.adds() for step in run.spec.document.transforms)
    return any(by_functions if names is None else name in names for names in added)


def has_own_gaps(run: TrainedRun, name: str) -> bool:
    """Whether a gap in a source field is still one after the spec's steps."""
    is_filled = any(name in step.fields_for("fill") for step in run.spec.document.transforms)
    return not (is_filled or _is_rewritten(run, name, by_functions=True) or has_class(run, name, ""))


def _classes(run: TrainedRun, name: str) -> list[str]:
    """A source field's classes, unless some step may have put other values under its name."""
    if _is_rewritten(run, name, by_functions=True):
        return []
    lists = (fit for fit in run.fitted_by_field.get(name, ()) if isinstance(fit, list))
    return list(map(str, next(lists, [])))
