"""Tells specs, even broken ones, from the YAML files of other tools."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterable
from typing import Any

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.training import Train
from pipeline_cli.compiler.spec.tree import parse_yaml
from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.sources.base import registered_sources
from pipeline_cli.steps.base import registered_steps

_TOP_KEY = re.compile(r"""^\{?["']?([\w-]+)["']?[ \t]*(?::|[{\[]|$)""", re.MULTILINE)
_OWN_NAME = re.compile(r"(.*\.)?pipe\.ya?ml")


def is_yaml(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml")) and os.path.isfile(path)


def is_spec(path: str) -> bool:
    try:
        with open(path, encoding="utf-8-sig", errors="ignore") as file:
            # A spec that was saved as UTF-16 must be found, to be refused.
            text = file.read(limits.SPEC_BYTES).replace("\0", "")
    except OSError:
        return True
    try:
        data = parse_yaml(text, path, "")[0].data()
    except PipeError:
        data = None
    written = list(data) if isinstance(data, dict) else _TOP_KEY.findall(text)
    meant = {key: _nearest(key, Document.model_fields) for key in written}
    foreign = [key for key in meant if meant[key] is None]
    # One foreign key may be the source, under a name of the writer's own.
    is_mostly_ours = len(foreign) <= max(1, len(meant) / 2) and "defaults" not in foreign
    if is_mostly_ours and _OWN_NAME.fullmatch(os.path.basename(path)):
        return True
    if not isinstance(data, dict):
        types = "|".join(map(re.escape, registered_sources.by_name))
        has_source = "source" in meant.values() and re.search(rf"""\btype["']?:\s*["']?({types})\b""", text)
        has_target = "train" in meant and re.search(r"\btarget\b", text)
        has_section = has_target or {"source", "transforms", "extends"} & set(meant)
        return bool(has_source or (is_mostly_ours and has_section))
    if any(_is_source(data[key]) for key in meant if meant[key] == "source"):
        return True
    if not foreign and {"source", "extends"} & set(meant):
        return True
    is_mostly_ours |= _is_source(data)
    return is_mostly_ours and any(_is_section(meant[key], value) for key, value in data.items())


def _nearest(word: object, names: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(str(word).lower(), list(names), 1, 0.75)), None)


def _is_source(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_source, value))
    return isinstance(value, dict) and value.get("type") in list(registered_sources.by_name)


def _is_section(key: str | None, value: Any) -> bool:
    """Whether the value is what a spec, and hardly any other file, has under the key."""
    if key == "source":
        return isinstance(value, dict) and (
            "path" in value or bool(_nearest(value.get("type"), registered_sources.by_name))
        )
    if key == "extends":
        return isinstance(value, str) and value.lower().endswith((".yaml", ".yml"))
    if key == "train" and isinstance(value, dict):
        return "target" in value and sum(name in Train.model_fields for name in value) > len(value) / 2
    if key == "transforms" and isinstance(value, list):
        names = [next(iter(step), None) if isinstance(step, dict) else step for step in value]
        return sum(name in list(registered_steps.by_name) for name in names) >= max(1, len(names) / 2)
    return False
