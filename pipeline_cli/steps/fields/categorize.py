"""The step that replaces each value with the index of its class."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import numpy as np

from pipeline_cli.core.accents import spellings
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import UNLABELLED, Field, Label, comparable
from pipeline_cli.core.markers import AsWritten
from pipeline_cli.core.options import DistinctNames, option
from pipeline_cli.core.wording import alternatives, quoted
from pipeline_cli.io.tables.columns import Column, Dense, factorize, natural_key, to_bytes, to_label
from pipeline_cli.steps.base import Node, Scope
from pipeline_cli.steps.fields.fitting import FittedStep
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import FieldAllocator, RecordError

UNSEEN_HINT = "Mend the spelling with `map`, leave such records out with `filter`, or stratify the split."


class Categorize(FittedStep):
    """Gives the N values seen in training the int64 indices 0 to N-1, in natural order, and any other value N."""

    name = "categorize"
    purpose = "categories"
    one_hot: bool = option("Give float32 vectors instead: of N+1 values, or of N for the target.", False)
    values: Annotated[DistinctNames | None, AsWritten()] = option(
        "The values in the order of their indices, in place of those seen.", None
    )

    def learn(self, flow: Flow) -> Any:
        if self.values is None or any(field.dtype is None for _, field in self.named_fields(flow)):
            return super().learn(flow)
        return {
            name: [_parsed_label(text, name, field) for text in self.values] for name, field in self.named_fields(flow)
        }

    def _field_after(self, name: str, field: Field, fit: Any, scope: Scope) -> Field:
        shape = field.shape
        if self.one_hot and shape is not None:
            shape = (*shape, None if fit is None else _one_hot_width(name, fit, scope))
        dtype = "float32" if self.one_hot else "int64"
        return Field(
            dtype,
            shape,
            classes=tuple(field.class_names[it] if field.class_names else it for it in fit or ()),
            one_hot=self.one_hot,
            over_rows=field.over_rows,
            spelling=field.undated().spelling,
        )

    def _fit_column(self, field: Field, column: Column, rows: np.ndarray) -> Any:
        if field.shape or field.class_names:
            return super()._fit_column(field, column, rows)
        return _one_form_each([value for value in factorize(column, rows)[1] if value == value])

    def _fit(self, field: Field, chunks: Iterable[np.ndarray]) -> list[Label]:
        if field.class_names:
            return list(range(len(field.class_names)))
        values = {to_label(value) for chunk in chunks for value in set(chunk.ravel().tolist()) if value == value}
        return _one_form_each(sorted(values, key=lambda value: natural_key(value) if isinstance(value, str) else value))

    def _apply_to_column(self, column: Column, fit: Any) -> Column:
        indices, values = factorize(column, np.arange(len(column)))
        known = indices_of(fit)
        return Dense(np.array([known.get(value, len(fit)) for value in values], np.int64)[indices])

    def _block_function(self, name: str, fit: Any, node: Node) -> Callable[[np.ndarray, FieldAllocator], np.ndarray]:
        field = node.before.schema.fields[name]
        look_up, is_target = _index_lookup(fit, field), name in node.scope.targets

        def categorized(values: np.ndarray, _: FieldAllocator) -> np.ndarray:
            indices = look_up(values)
            if is_target and field.class_names:
                indices = np.where(values == UNLABELLED, UNLABELLED, indices)
            if is_target and values.ndim == 1:
                unseen = values[indices == len(fit)]
                if len(unseen):
                    message = f"the target '{name}' is {quoted(to_label(unseen[0]))}, which is not a class in train"
                    raise RecordError(message, "unknown-class", UNSEEN_HINT)
            if self.one_hot:
                return (indices[..., None] == np.arange(_one_hot_width(name, fit, node.scope))).astype(np.float32)
            return indices

        return categorized


def _one_hot_width(name: str, classes: list[Label], scope: Scope) -> int:
    """A feature has one more place, for a value that train did not have."""
    return len(classes) if name in scope.targets else len(classes) + 1


def _parsed_label(text: str, name: str, field: Field) -> Label:
    if field.is_text:
        return text
    if field.class_names:
        return named_class(text, field.class_names)
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        if field.dtype == "bool":
            return {"true": True, "false": False}[text.lower()]
        return to_label(field.array_type.type(text))
    raise SpecError("unknown-class", f"'{name}' is {field.dtype}, so it cannot be {quoted(text)}", at=("values",))


def named_class(text: str, names: tuple[str, ...]) -> int:
    """The number that the source gives the class of this name. Raises SpecError."""
    if text not in names:
        hint = alternatives(text, names, "classes")
        raise SpecError("unknown-class", f"the data has no class {quoted(text)}", hint, ("values",))
    return names.index(text)


def _one_form_each(classes: list[Label]) -> list[Label]:
    """Without a class that is another one with its accents in the other Unicode form."""
    firsts: dict[Label, Label] = {}
    for label in classes:
        firsts.setdefault(comparable(label), label)
    return list(firsts.values())


def indices_of(classes: list[Label]) -> dict[Label, int]:
    exact = {label: index for index, label in enumerate(classes)}
    accented = {label: index for label, index in exact.items() if isinstance(label, str) and not label.isascii()}
    return {**{form: index for label, index in accented.items() for form in spellings(label)}, **exact}


def _index_lookup(classes: list[Label], field: Field) -> Callable[[np.ndarray], np.ndarray]:
    if not classes:
        return lambda values: np.zeros(values.shape, np.int64)
    if field.is_text:
        index_of = {to_bytes(str(word)): index for word, index in indices_of(classes).items()}.get

        def of_words(values: np.ndarray) -> np.ndarray:
            found = map(index_of, values.ravel().tolist(), itertools.repeat(len(classes)))
            return np.fromiter(found, np.int64, values.size).reshape(values.shape)

        return of_words
    integer_type = np.uint64 if field.dtype == "uint64" else np.int64
    known = np.array(classes, np.float64 if field.is_float else integer_type)
    order = np.argsort(known)
    ascending = known[order]

    def of_numbers(values: np.ndarray) -> np.ndarray:
        places = np.searchsorted(ascending[:-1], values)
        return np.where(ascending[places] == values, order[places], len(classes))

    return of_numbers
