"""Finds what would stop `pipe tune` from working: keys that no trial could set, and scores that would not compare."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pipeline_cli.compiler.spec.loading import Spec, inline_yaml, load_spec
from pipeline_cli.compiler.spec.training import Train
from pipeline_cli.compiler.spec.tuning import Range, Tune
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError
from pipeline_cli.core.wording import alternatives
from pipeline_cli.learning.supervision.supervision import Supervision
from pipeline_cli.learning.tasks.base import score_names


def as_overrides(values: Mapping[str, Any]) -> list[str]:
    """A key comes after those that hold it, which would replace it."""
    return [f"{key}={inline_yaml(values[key])}" for key in sorted(values, key=lambda key: key.count("."))]


def tuned_score(tune: Tune, train: Train) -> str:
    watched = train.early_stopping.metric if train.early_stopping else "loss"
    return (tune.metric or watched).removeprefix("val_")


def check_tuned_score(spec: Spec, supervision: Supervision | None) -> Iterator[Diagnostic]:
    tune, train = spec.document.tune, spec.document.train
    if not (tune and train):
        return
    score = tuned_score(tune, train)
    if tune.metric and supervision:
        names = ["loss", *score_names(supervision.tasks)]
        if score not in names:
            hint = alternatives(score, names, "scores") + " Add others under `train.metrics`."
            yield spec.locate(SpecError("invalid-value", f"there is no score '{score}'", hint, ("tune", "metric")))
    key = next((key for key in tune.space if key.endswith((".loss", ".loss_weight"))), None)
    if score == "loss" and key:
        hint = "Name another score as `tune.metric`."
        yield spec.locate(SpecError("invalid-value", "different losses do not compare", hint, ("tune", "space", key)))


def check_search_space(spec: Spec, overrides: Sequence[str]) -> Iterator[Diagnostic]:
    """A key may need a value of another, as `units` needs an mlp. Where only some values fail, their trials do."""
    tune = spec.document.tune
    if tune is None or any(found.severity == "error" for found in spec.diagnostics):
        return
    space = {key: [it.low, it.high] if isinstance(it, Range) else it for key, it in tune.space.items()}
    for key, values in space.items():
        others = [{}, *({other: value} for other in space if other != key for value in space[other])]
        tries = ([*overrides, *as_overrides(other | {key: value})] for other in others for value in values)
        faults = (_first_fault(spec.path, it) for it in tries)
        if (first := next(faults)) and all(faults):
            message = f"the search cannot set '{key}': {first.message}"
            yield spec.tree.find(("tune", "space", key), key=True).diagnostic(first.code, message, first.hint)
        elif _is_meant_as_fractions(spec.path, overrides, key, tune.space[key]):
            message, hint = "this range has only its two ends", f"For those between, write {values[1]}.0 as `high`."
            yield spec.locate(SpecError("invalid-value", message, hint, ("tune", "space", key)))


def _is_meant_as_fractions(path: str, overrides: Sequence[str], key: str, dimension: list[Any] | Range) -> bool:
    if not (isinstance(dimension, Range) and dimension.is_whole and dimension.high - dimension.low == 1):
        return False
    return _first_fault(path, [*overrides, f"{key}={dimension.low + 0.5}"]) is None


def _first_fault(path: str, overrides: Sequence[str]) -> Diagnostic | None:
    try:
        found = load_spec(path, overrides, with_data=False).diagnostics
    except PipeError as error:
        found = error.diagnostics
    return next((it for it in found if it.severity == "error"), None)
