"""Checks that the parts of a mix give the same fields, and works out what is true of a field in all of them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import UNKNOWN, Field, Schema, common_shape
from pipeline_cli.core.kinds import CONSTANT, DATE, VALUE
from pipeline_cli.core.wording import listing


def common_schema(schemas: Mapping[str, Schema]) -> Schema:
    """The fields of the parts, which are given by name. Raises SpecError, at a part's name, if two disagree."""
    having: dict[str, dict[str, Field]] = {}
    for part, schema in schemas.items():
        for name, field in schema.fields.items():
            having.setdefault(name, {})[part] = field
    for part, schema in schemas.items():
        if not schema.open and (lacking := [name for name in having if name not in schema.fields]):
            other = next(iter(having[lacking[0]]))
            names = listing([repr(name) for name in lacking if other in having[name]])
            hint = "Make them agree in the parts' `transforms`, with `rename`, `select` or `map`."
            raise SpecError("unknown-field", f"part '{other}' has {names}, but part '{part}' does not", hint, (part,))
    fields = {name: _common_field(name, by_part) for name, by_part in having.items()}
    return Schema(fields, open=all(schema.open for schema in schemas.values()))


def _common_field(name: str, by_part: Mapping[str, Field]) -> Field:
    known = [(part, field) for part, field in by_part.items() if field.dtype and field.shape is not None]
    for place, (part, field) in enumerate(known):
        for other, earlier in known[:place]:
            if difference := _difference(earlier, field):
                code, there, here, hint = difference
                message = f"'{name}' {there} in part '{other}', but {here} in part '{part}'"
                raise SpecError(code, message, hint, (part,))
    return functools.reduce(_either, by_part.values()) if len(known) == len(by_part) else UNKNOWN


def _difference(one: Field, other: Field) -> tuple[str, str, str, str] | None:
    """An error's code, what to say of each field, and a hint."""
    if one.dtype != other.dtype:
        return "shape-mismatch", f"is {one}", str(other), "Give it one type with `cast`, in a part's `transforms`."
    sizes = zip(one.shape or (), other.shape or (), strict=False)
    if len(one.sizes) != len(other.sizes) or any(a != b and None not in (a, b) for a, b in sizes):
        return "shape-mismatch", f"is {one}", str(other), "Give it one shape in the parts' `transforms`."
    if _classes(one) != _classes(other):
        hint = "One number would stand for two classes. Keep the names in the parts, and `categorize` after the mix."
        return "unknown-class", f"has {_classes_text(one)}", _classes_text(other), hint
    # Plain values may be of any kind, as an array may be an image. But no plain number is a date.
    kinds = {it.kind.name for it in (one, other) if it.kind not in (VALUE, CONSTANT)}
    if len(kinds) > 1 or (one.kind == DATE) != (other.kind == DATE) or one.zone != other.zone:
        hint = "Read or decode it in the same way in both parts."
        return "shape-mismatch", f"is of the kind {_kind_text(one)}", _kind_text(other), hint
    return None


def _classes(field: Field) -> object:
    return field.classes or field.class_names


def _classes_text(field: Field) -> str:
    classes = field.classes or field.class_names
    return f"the classes {listing(list(map(str, classes)))}" if classes else "no named classes"


def _kind_text(field: Field) -> str:
    return f"{field.kind.name} ({field.zone})" if field.zone else field.kind.name


def _either(one: Field, other: Field) -> Field:
    """What holds for a value that comes from either."""
    declared = [it.kind for it in (one, other) if it.kind not in (VALUE, CONSTANT)]
    # Plain text is not known to be a whole path, or a file's content.
    kind = one.kind if one.kind == other.kind else declared[0] if declared and not one.is_text else VALUE
    return replace(
        one,
        shape=common_shape(one.shape or (), other.shape or ()),
        kind=kind,
        filled=one.filled and other.filled,
        scaled=one.scaled if one.scaled == other.scaled else None,
        bounds=one.bounds if one.bounds == other.bounds else None,
        is_category=one.is_category or other.is_category,
    )
