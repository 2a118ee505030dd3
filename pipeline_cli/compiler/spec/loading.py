"""Reads a spec's file or dict into a validated document, finds the line of a key in it, and writes values as YAML."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from pipeline_cli.compiler.spec.compose import compose
from pipeline_cli.compiler.spec.dicts import DICT_NAME
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.substitution import escape_variables
from pipeline_cli.compiler.spec.tree import Item, resolve_scalar
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, Severity, SpecError, raise_errors, refusal
from pipeline_cli.core.options import GivenFunction, errors_under
from pipeline_cli.core.variables import Reference, references_in
from pipeline_cli.sources.base import Source
from pipeline_cli.sources.mix import edit_in_part, keys_in_part
from pipeline_cli.steps.base import Scope, Step
from pipeline_cli.steps.flow import Flow

_DEFAULT_NAMES = ("pipe.yaml", "config.yaml")


@dataclass(frozen=True)
class Spec:
    """A spec that has been read: its validated values in `document`, and where each was written in `tree`."""

    path: str
    document: Document
    tree: Item
    # Errors here mean that `document` is only what could be saved of the file.
    diagnostics: Sequence[Diagnostic] = ()
    # If `document` has the source and the steps of one part of a mix, its name.
    part: str | None = None

    def locate(self, error: SpecError, severity: Severity = "error") -> Diagnostic:
        """The error with the file, the line and the text of its key."""
        names_step = len(error.at) == 3 and error.at[0] == "transforms"
        at, fix = error.at, error.fix
        if self.part is not None:
            at, fix = keys_in_part(self.part, at), edit_in_part(self.part, fix)
        place = self.tree.find(at, key=names_step or "class_weight" in at)
        return replace(place.diagnostic(error.code, error.message, error.hint, severity), fix=fix)

    def refusal(self, error: SpecError) -> PipeError:
        return PipeError(self.locate(error))


class _UnreadableStep(Step):
    """Holds the place of a step with errors, so that the rest of the spec can still be checked."""

    name = "?"

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return flow.opaque().thinned()


def default_spec() -> str:
    if named := os.environ.get("PIPE_CONFIG"):
        return named
    for name in _DEFAULT_NAMES:
        if os.path.isfile(name):
            return name
    hint = "Name one, set PIPE_CONFIG, or write one with `pipe init DATA`."
    raise refusal("no-spec", "there is no pipe.yaml or config.yaml in this folder", hint=hint)


def load_spec(
    spec: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] = (),
    *,
    with_data: bool = True,
    data: Any = None,
) -> Spec:
    """Raises PipeError only if nothing more can be checked. `data` is a program's objects, in the source's place."""
    given = spec if isinstance(spec, Mapping) else os.path.abspath(os.path.expanduser(spec))
    path = given if isinstance(given, str) else DICT_NAME
    tree, diagnostics = compose(given, overrides, with_data=with_data, replaces_source=data is not None)
    values = {key: value for key, value in tree.data().items() if value is not None}
    values.setdefault("name", Path(path).stem)
    has_unset = any(found.code == "unset-variable" and found.severity == "error" for found in diagnostics)
    try:
        if data is not None:
            values["source"] = _source_of(data, values.get("source", {}))
        document = Document.model_validate(values)
    except ValidationError as failure:
        errors = failure.errors()
        diagnostics += dict.fromkeys(_located(tree, error) for error in errors)
        if has_unset or any(error["loc"][0] == "source" for error in errors):
            raise PipeError(*diagnostics) from None
        document = Document.model_validate(_without_faulty_parts(values, [error["loc"] for error in errors]))
    if has_unset:
        raise_errors(diagnostics)
    return Spec(path, document, tree, diagnostics)


def _source_of(data: Any, options: Any) -> Source:
    # This imports pyarrow, which `validate` does without.
    from pipeline_cli.sources.objects.source import Data

    try:
        return Data.of(data, options)
    except ValidationError as failure:
        raise errors_under("source", failure) from None


def _located(tree: Item, error: Any) -> Diagnostic:
    context = error["ctx"]
    place = tree.find(error["loc"], key=context["code"] in ("unknown-key", "unknown-step"))
    fix = context["fix"] and context["fix"].under(*error["loc"])
    return replace(place.diagnostic(context["code"], context["message"], context["hint"]), fix=fix)


def _without_faulty_parts(data: dict[str, Any], faults: list[tuple[Any, ...]]) -> dict[str, Any]:
    steps = {at[1] for at in faults if at[0] == "transforms" and len(at) > 1}
    kept = {key: value for key, value in data.items() if key not in {at[0] for at in faults}}
    if steps:
        kept["transforms"] = [_UnreadableStep() if n in steps else step for n, step in enumerate(data["transforms"])]
    elif "transforms" in data and "transforms" not in kept:
        kept["transforms"] = [_UnreadableStep()]
    return kept


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        style = None if isinstance(resolve_scalar(text), str) and "${" not in text else "'"
        if "::" in text or "##" in text:
            # Only in double quotes can a printed spec escape what a CI service would take for a command.
            style = '"'
        return self.represent_scalar("tag:yaml.org,2002:str", escape_variables(text), style)

    def represent_reference(self, reference: Reference) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", str(reference), "'" if reference.is_quoted else None)

    def represent_data(self, data: Any) -> yaml.Node:
        node = super().represent_data(data)
        # Inside brackets a reference would need quotes, which would turn a number into text.
        if isinstance(node, yaml.CollectionNode) and references_in(data):
            node.flow_style = False
        return node


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(GivenFunction, _Dumper.represent_text)
_Dumper.add_representer(Reference, _Dumper.represent_reference)


def to_yaml(data: Any, **style: Any) -> str:
    """YAML that `load_spec` reads back to the same values."""
    style = {"default_flow_style": None, "width": 100, **style}
    return str(yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, **style))


def inline_yaml(value: Any) -> str:
    """The value on one line, as it could stand inside brackets or after `--set KEY=`."""
    return to_yaml([value], default_flow_style=True, width=10**6).strip()[1:-1]


def resolved(document: Document) -> dict[str, Any]:
    """The spec with every default filled in, and every path absolute."""
    return document.model_dump(exclude_none=True)
