"""Flattens a spec into the keys of `--set`, with nothing that depends on where it lies."""

from __future__ import annotations

import json
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.functions import users_of_code
from pipeline_cli.core.markers import PathOption, marker_of
from pipeline_cli.core.options import Options
from pipeline_cli.core.variables import references_in
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.sources.base import Source
from pipeline_cli.steps.base import Step
from pipeline_cli.steps.computed.user_code import code_fingerprint

# These say where and how fast the work is done, or what is said of it, so a run or a search goes on under others.
NEUTRAL_KEYS = frozenset({
    "ignore", "runtime.cluster_timeout", "runtime.device", "runtime.service", "runtime.service_timeout",
    "runtime.store", "runtime.strategy", "runtime.xla", "train.mlflow",
})  # fmt: skip
# These say only what a run is called and who hears of it, so no lock or comparison has them.
_UNLISTED_KEYS = ("name", "train.mlflow")


class CodeUser(Protocol):
    """The options of a source, a step or a model that has a `user_function`."""

    function: str
    folder: str | None
    args: dict[str, Any]


def code_users(document: Document) -> list[CodeUser]:
    """A run's copies of their code go by their places in this list, so the steps and the model stay first."""
    model = document.train.model if document.train else None
    return [user for _, user in users_of_code([document.transforms, model, document.source])]


def settings(document: Document, *, with_defaults: bool = False) -> dict[str, Any]:
    """Without the defaults, an option that a later release adds is no change."""
    found: dict[str, Any] = {}
    for key, value, is_default in _of_options(document, ""):
        if key not in _UNLISTED_KEYS and (with_defaults or not is_default):
            found[key] = _as_json(value)
    for user in code_users(document):
        found[f"code of {user.function}"] = code_fingerprint(user.function, user.folder)[:16]
    return found


def _as_json(value: Any) -> Any:
    """Strict JSON has no infinity, so that is text. A reference to a variable stays one."""
    if references_in(value):
        return value
    return json.loads(json.dumps(value, default=str), parse_constant=str)


def _of_options(options: Options, prefix: str) -> Iterator[tuple[str, Any, bool]]:
    """Each key with its value, and whether that is the default."""
    for name, declared in type(options).model_fields.items():
        value, path = getattr(options, name), marker_of(declared, PathOption)
        # Files are compared by their content, so their folders may move.
        if value is None or (path and not path.is_published):
            continue
        if isinstance(options, Document) and name == "transforms":
            yield from _of_steps(options)
        elif isinstance(options, Source) and name in options.data_options:
            yield prefix + name, digest(value)[:16], False
        elif path and path.is_published and isinstance(value, str) and os.path.isabs(value):
            yield prefix + name, os.path.basename(value), False
        elif isinstance(value, Options) and declared.default is None:
            # To be there at all is a setting, which its main option shows.
            main = f"{prefix}{name}.{value.main}"
            for key, inner, is_default in _of_options(value, f"{prefix}{name}."):
                yield key, inner, is_default and key != main
        else:
            yield from _of_value(value, prefix + name, value == declared.default)


def _of_steps(document: Document) -> Iterator[tuple[str, Any, bool]]:
    """A step goes by its name where it can, so that adding another does not rename it."""
    names = [step.name for step in document.transforms]
    yield "transforms", names, not names
    counts = Counter(names)
    for number, step in enumerate(document.transforms):
        key = step.name if counts[step.name] == 1 else f"{number}.{step.name}"
        prefix = f"transforms.{key}."
        defaults = _defaults_for_pretrained_network(step) if document.has_backbone else {}
        for option, value, is_default in _of_options(step, prefix):
            name = option.removeprefix(prefix)
            yield option, value, value == defaults[name] if name in defaults else is_default


def _defaults_for_pretrained_network(step: Step) -> dict[str, Any]:
    """Those that differ from the step's usual ones."""
    adapted = type(step).model_construct(_fields_set=set(), **vars(step)).for_pretrained_network()
    return {name: getattr(adapted, name) for name in adapted.model_fields_set}


def _of_value(value: Any, key: str, is_default: bool) -> Iterator[tuple[str, Any, bool]]:
    if isinstance(value, list) and value and isinstance(value[0], Step):
        yield key, [step.name for step in value], False
    if (
        isinstance(value, list)
        and not key.startswith("tune.")
        and any(isinstance(item, Options | dict) for item in value)
    ):
        value = dict(enumerate(value))
    if isinstance(value, Options):
        yield from _of_options(value, f"{key}.")
    elif isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _of_value(item, f"{key}.{name}", is_default)
    else:
        yield key, value, is_default


def differing(*specs: Mapping[str, Any]) -> list[str]:
    keys = dict.fromkeys(key for spec in specs for key in spec)
    found = [key for key in keys if any(spec.get(key) != specs[0].get(key) for spec in specs)]
    sections = {name: number for number, name in enumerate(Document.model_fields)}
    return sorted(found, key=lambda key: sections.get(key.partition(".")[0], len(sections)))


def beside_variables(values: list[Any]) -> list[Any]:
    """One setting's values in several specs, to be shown. Where one names a variable, another may be that secret."""
    if not any("${" in str(value) for value in values):
        return values
    return [value if value is None or "${" in str(value) else "a value that is not shown" for value in values]


def setting_text(value: Any) -> str:
    if value is None:
        return "not set"
    if isinstance(value, list):
        return f"[{', '.join(map(setting_text, value))}]"
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)
