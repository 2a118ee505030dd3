"""Expands variables, and anchors each path at the folder of the file that holds it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from pipeline_cli.compiler.spec.tree import Item, resolve_scalar
from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.redaction import hide_in_messages
from pipeline_cli.core.variables import Reference
from pipeline_cli.io.locations import addresses
from pipeline_cli.io.locations.signatures import PASSWORD_HINT, has_password

_VARIABLE = re.compile(r"\$(\$)?\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_PATH_KEYS = ("path", "root", "folder", "weights")


def escape_variables(text: str) -> str:
    return _VARIABLE.sub(lambda match: "$" + match[0], text)


@dataclass
class Substitution:
    with_data: bool
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def expand_variables(self, item: Item, in_path: bool = False, in_args: bool = False) -> Item:
        """Among a function's `args`, a value with a variable becomes a Reference, and elsewhere what it stands for."""
        if isinstance(item.value, dict):
            has_function = "function" in item.value
            expanded = {
                key: self.expand_variables(
                    inner, in_path or key in _PATH_KEYS, in_args or (has_function and key == "args")
                )
                for key, inner in item.value.items()
            }
            return replace(item, value=expanded)
        if isinstance(item.value, list):
            return replace(item, value=[self.expand_variables(inner, in_path, in_args) for inner in item.value])
        if not isinstance(item.value, str) or "${" not in item.value:
            return item
        unset: list[Diagnostic] = []

        def expand(match: re.Match[str]) -> str:
            escaped, name, default = match.groups()
            if escaped:
                return match[0][1:]
            if in_args and os.environ.get(name):
                hide_in_messages(os.environ[name], name)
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

    def absolute(self, item: Item) -> Item:
        if isinstance(item.value, dict | list):
            return _change_each(item, self.absolute)
        if item.value in (None, "") or isinstance(item.value, bool):
            return item
        if has_password(str(item.value)):
            message = "this address holds a password"
            self.diagnostics.append(item.place.diagnostic("invalid-value", message, PASSWORD_HINT))
        # A spec written on Windows should work elsewhere.
        path = str(_as_written(item).value).replace("\\", "/").replace("\0", "")
        return replace(item, value=addresses.absolute(path, item.place.origin.folder))

    def _on_disk(self, item: Item) -> Item:
        if isinstance(item.value, str) and addresses.is_remote(item.value):
            message = "code and weights are read from a disk, not from a remote address"
            self.diagnostics.append(item.place.diagnostic("invalid-value", message, "Copy them, and name that path."))
        return self.absolute(item)

    def resolve_paths(self, spec: Item) -> Item:
        spec = _change_key(spec, "source", self._source)
        spec = _change_key(spec, "transforms", lambda steps: _change_each(steps, self._step))
        return _change_key(spec, "train", self._train)

    def _train(self, train: Item) -> Item:
        train = _change_key(train, "target", lambda targets: _change_each(targets, _classes_as_written))
        return _change_key(_classes_as_written(train), "model", self._model)

    def _source(self, source: Item) -> Item:
        source = _change_key(_change_key(source, "path", self.absolute), "root", self.absolute)
        source = self._anchored(source, "root", by="pattern")
        for key in ("classes", "names", "missing", "path_column", "records", "index", "sheet"):
            source = _change_key(source, key, _as_written)
        source = _change_key(source, "columns", lambda columns: _change_each(columns, _text_default))
        return _change_key(source, "sources", lambda parts: _change_each(parts, self._source))

    def _step(self, step: Item) -> Item:
        if step.value == "decode":
            step = replace(step, value={"decode": Item(None, step.place, step.place)})
        step = _change_key(step, "map", lambda options: self._anchored(options, "folder", by="function"))
        for name in ("categorize", "multi_hot"):
            step = _change_key(step, name, lambda options: _change_key(options, "values", _as_written))
        step = _change_key(step, "tokenize", lambda options: _change_key(options, "tokenizer", self.absolute))
        return _change_key(step, "decode", self._decode)

    def _decode(self, options: Item) -> Item:
        if not isinstance(options.value, dict):
            options = replace(options, value={} if options.value is None else {"format": options})
        root = options.value.get("root") or Item(".", options.place)
        return replace(options, value=options.value | {"root": self.absolute(root)})

    def _weights(self, weights: Item) -> Item:
        return weights if weights.value in ("imagenet", "none") else self._on_disk(weights)

    def _model(self, model: Item) -> Item:
        model = _change_key(model, "weights", self._weights)
        is_pretrained = isinstance(model.value, dict) and model.data().get("type") == "pretrained"
        model = _change_key(model, "name" if is_pretrained else "encoder", self._backbone)
        return self._anchored(model, "folder", by="function")

    def _backbone(self, name: Item) -> Item:
        """A bare word is one of KerasHub's presets, unless a folder has that name."""
        if not isinstance(name.value, str) or addresses.is_remote(name.value):
            return name
        folder = self.absolute(name)
        return folder if not name.value.isidentifier() or os.path.isdir(str(folder.value)) else name

    def _anchored(self, options: Item, key: str, *, by: str) -> Item:
        """Gives `key` the folder of the file that set the option `by`, unless it has one."""
        if not isinstance(options.value, dict) or by not in options.value:
            return options
        folder = options.value.get(key) or Item(".", options.value[by].place)
        folder = self._on_disk(folder) if key == "folder" else self.absolute(folder)
        return replace(options, value=options.value | {key: folder})


def _as_written(item: Item) -> Item:
    """Where text is wanted, 007 is not 7."""
    if isinstance(item.value, list):
        return _change_each(item, _as_written)
    return item if item.value is None or item.text is None else replace(item, value=item.text)


def _classes_as_written(options: Item) -> Item:
    return _change_key(options, "classes", _as_written)


def _text_default(column: Item) -> Item:
    is_text = isinstance(column.value, dict) and column.data().get("dtype") == "string"
    return _change_key(column, "default", _as_written) if is_text else column


def _change_key(item: Item, key: str, change: Callable[[Item], Item]) -> Item:
    if not isinstance(item.value, dict) or key not in item.value:
        return item
    return replace(item, value=item.value | {key: change(item.value[key])})


def _change_each(item: Item, change: Callable[[Item], Item]) -> Item:
    if isinstance(item.value, dict):
        return replace(item, value={key: change(inner) for key, inner in item.value.items()})
    return replace(item, value=list(map(change, item.value))) if isinstance(item.value, list) else item
