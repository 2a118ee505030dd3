"""Keys of `tune` that no trial could set."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pipeline_cli.diagnostics import Diagnostic, PipeError
from pipeline_cli.spec.loading import Spec, load_spec, to_yaml
from pipeline_cli.spec.tuning import Range


def as_overrides(values: Mapping[str, Any]) -> list[str]:
    """A key comes after those that hold it, which would replace it."""
    written = {key: to_yaml([it], default_flow_style=True, width=10**6).strip()[1:-1] for key, it in values.items()}
    return [f"{key}={written[key]}" for key in sorted(written, key=lambda key: key.count("."))]


def unfit_search(spec: Spec, overrides: Sequence[str]) -> Iterator[Diagnostic]:
    """A key may need a value of another, as `units` needs an mlp. Where only some values fail, their trials do."""
    if (tune := spec.document.tune) is None or any(found.severity == "error" for found in spec.diagnostics):
        return
    space = {key: [it.low, it.high] if isinstance(it, Range) else it for key, it in tune.space.items()}
    for key, values in space.items():
        others = [{}, *({other: value} for other in space if other != key for value in space[other])]
        tries = ([*overrides, *as_overrides(other | {key: value})] for other in others for value in values)
        faults = (_first_fault(spec.path, it) for it in tries)
        if (first := next(faults)) and all(faults):
            message = f"the search cannot set '{key}': {first.message}"
            yield spec.tree.find(("tune", "space", key), key=True).diagnostic(first.code, message, first.hint)


def _first_fault(path: str, overrides: Sequence[str]) -> Diagnostic | None:
    try:
        found = load_spec(path, overrides, with_data=False).diagnostics
    except PipeError as error:
        found = error.diagnostics
    return next((it for it in found if it.severity == "error"), None)
