"""Expands a spec's variables, and makes each path absolute from the folder of the file that holds it.

It goes through the tree beside the models' options, whose marks (see `core.markers`) say which are paths.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from pipeline_cli.compiler.spec.models import Model, registered_models
from pipeline_cli.compiler.spec.tree import Item, resolve_scalar
from pipeline_cli.core.database_urls import SQLITE, sqlite_file, without_passwords
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.markers import AsWritten, DatabaseUrl, PathOption, marker_of
from pipeline_cli.core.options import Options
from pipeline_cli.core.redaction import note_variable
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.core.variables import Reference
from pipeline_cli.io.locations import addresses
from pipeline_cli.io.locations.signatures import PASSWORD_HINT, has_password
from pipeline_cli.sources.base import Source, registered_sources
from pipeline_cli.steps.base import Step, registered_steps

_VARIABLE = re.compile(r"\$(\$)?\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_PLAIN_PATH = PathOption()


def escape_variables(text: str) -> str:
    return _VARIABLE.sub(lambda match: "$" + match[0], text)


@dataclass
class Substitution:
    """Rewrites trees, and gathers the errors. Without data, an unset variable in a path is only noted."""

    with_data: bool
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def expand_variables(self, item: Item, in_path: bool = False, in_args: bool = False) -> Item:
        """Among a function's `args`, a value with a variable becomes a Reference, and elsewhere what it stands for."""
        if isinstance(item.value, dict):
            has_function = "function" in item.value
            expanded = {
                key: self.expand_variables(inner, in_path, in_args or (has_function and key == "args"))
                for key, inner in item.value.items()
            }
            return replace(item, value=expanded)
        if isinstance(item.value, list):
            return replace(item, value=[self.expand_variables(inner, in_path, in_args) for inner in item.value])
        if not isinstance(item.value, str) or "${" not in item.value:
            return item
        unset: list[Diagnostic] = []

        def expand(match: re.Match[str]) -> str:
            is_escaped, name, default = match.groups()
            if is_escaped:
                return match[0][1:]
            note_variable(os.environ.get(name, ""), name, is_hidden=in_args)
            if (value := os.environ.get(name) or default) is not None:
                return value
            hint = f"Set it, or give a default as in ${{{name}:-value}}."
            message = f"the variable {name} is {'empty' if name in os.environ else 'not set'}"
            unset.append(item.place.diagnostic("unset-variable", message, hint))
            return match[0]

        text = _VARIABLE.sub(expand, item.value)
        is_tolerated = (in_path or in_args) and not self.with_data
        self.diagnostics += [replace(found, severity="note") if is_tolerated else found for found in unset]
        # Without quotes, its type follows from the new text.
        is_typed = bool(item.text) and not in_path
        value = resolve_scalar(text) if is_typed else text
        if in_args and any(not found[1] for found in _VARIABLE.finditer(item.value)):
            reference = Reference(item.value)
            reference.value, reference.is_quoted, reference.unset = value, not is_typed, next(iter(unset), None)
            value = reference
        return Item(value, item.place, item.key_place, text if is_typed else None)

    def absolute(self, item: Item, mark: PathOption = _PLAIN_PATH) -> Item:
        if isinstance(item.value, dict | list):
            return _change_each(item, lambda inner: self.absolute(inner, mark))
        if item.value in (None, "") or isinstance(item.value, bool):
            return item
        if mark.on_disk and addresses.is_remote(str(item.value)):
            message = "code and weights are read from a disk, not from a remote address"
            self.diagnostics.append(item.place.diagnostic("invalid-value", message, "Copy them, and name that path."))
        if has_password(str(item.value)):
            message = "this address holds a password"
            self.diagnostics.append(item.place.diagnostic("invalid-value", message, PASSWORD_HINT))
        # A spec written on Windows should work elsewhere.
        path = str(_as_written(item).value).replace("\\", "/").replace("\0", "")
        path = addresses.absolute(path, item.place.origin.folder)
        return item if mark.is_name and mark.is_name(str(item.value), path) else replace(item, value=path)

    def _database_url(self, item: Item) -> Item:
        """A server's URL becomes a Reference if it has a variable or a password, so that neither is ever saved."""
        if not isinstance(item.value, str):
            return item
        expanded = self.expand_variables(item, in_path=True, in_args=True).value
        url, unset = (expanded.value, expanded.unset) if isinstance(expanded, Reference) else (expanded, None)
        if file := sqlite_file(url):
            url = SQLITE + self.absolute(Item(file, item.place), PathOption(on_disk=True)).value
            if not unset:
                return replace(item, value=url)
        reference = Reference(without_passwords(item.value))
        if reference == url and not unset:
            return replace(item, value=url)
        reference.value, reference.is_quoted, reference.unset = url, True, unset
        return replace(item, value=reference)

    def resolve(self, item: Item, annotation: Any) -> Item:
        """The item as a value of that type. Whatever does not fit the type is left for validation to refuse."""
        types = list(_alternatives(annotation))
        if container := next((it for it in types if get_origin(it) is type(item.value)), None):
            return _change_each(item, lambda inner: self.resolve(inner, get_args(container)[-1]))
        model = next((it for it in types if isinstance(it, type) and issubclass(it, Options)), None)
        if model is None:
            return self.expand_variables(item)
        if model is Step:
            return self._step(item)
        if model in (Source, Model):
            return self._options(
                item, _options_of_type(item, registered_sources if model is Source else registered_models)
            )
        return self._options(item, model.model_fields, model.main)

    def _step(self, item: Item) -> Item:
        if not isinstance(item.value, dict):
            item = self.expand_variables(item)
            step = registered_steps.by_name.get(item.value) if isinstance(item.value, str) else None
            if not (step and _implied_paths(step.model_fields, {})):
                return item
            item = replace(item, value={step.name: Item(None, item.place, item.place)})
        resolved = {key: self.resolve(it, registered_steps.by_name.get(key)) for key, it in item.value.items()}
        return replace(item, value=resolved)

    def _options(self, item: Item, options: Mapping[str, FieldInfo], main: str | None = None) -> Item:
        given = item.value
        if not isinstance(given, dict):
            if given is not None and main is None:
                return self.expand_variables(item)
            given = {} if given is None else {main: item}
        plain, implied = {key: inner.data() for key, inner in given.items()}, _implied_paths(options, given)
        given = given | {key: Item(".", (given[by] if by else item).place) for key, by in implied.items()}
        resolved = {key: self._option(inner, options.get(key), key, plain) for key, inner in given.items()}
        # A short form stays one, unless it has gained a path.
        return replace(item, value=resolved) if implied or isinstance(item.value, dict) else resolved.get(main, item)

    def _option(self, item: Item, option: FieldInfo | None, key: str, beside: Mapping[str, Any]) -> Item:
        if option is None or key == "args":
            return self.expand_variables(item, in_args=key == "args" and "function" in beside)
        if marker_of(option, DatabaseUrl):
            return self._database_url(item)
        if path := marker_of(option, PathOption):
            return self.absolute(self.expand_variables(item, in_path=True), path)
        item, as_written = self.resolve(item, option.annotation), marker_of(option, AsWritten)
        return _as_written(item) if as_written and as_written.only_if(beside) else item


def _alternatives(annotation: Any) -> Iterator[Any]:
    """The types in a union, without their marks."""
    if get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for part in get_args(annotation):
            yield from _alternatives(part)
    else:
        yield annotation


def _options_of_type(item: Item, family: ExtensionPoint[Any]) -> dict[str, FieldInfo]:
    """Those of the item's `type`. A base for other specs may leave that to them, and can then have any type's."""
    named = item.value.get("type") if isinstance(item.value, dict) else item
    model = named and family.by_name.get(str(Substitution(with_data=False).expand_variables(named).value))
    return {key: option for each in ([model] if model else family) for key, option in each.model_fields.items()}


def _implied_paths(options: Mapping[str, FieldInfo], given: Mapping[str, Item]) -> dict[str, str | None]:
    """The paths that are left out and stand for a spec's folder, each with the option whose file decides which."""
    marks = {key: marker_of(option, PathOption) for key, option in options.items() if key not in given}
    return {key: mark.implied_by for key, mark in marks.items() if mark and (mark.implied or mark.implied_by in given)}


def _as_written(item: Item) -> Item:
    """Where text is wanted, 007 is not 7."""
    if isinstance(item.value, list):
        return _change_each(item, _as_written)
    return item if item.value is None or item.text is None else replace(item, value=item.text)


def _change_each(item: Item, change: Callable[[Item], Item]) -> Item:
    if isinstance(item.value, dict):
        return replace(item, value={key: change(inner) for key, inner in item.value.items()})
    return replace(item, value=list(map(change, item.value))) if isinstance(item.value, list) else item
