"""Steps that choose, rename and retype fields."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Self

import numpy as np

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.expressions import in_graph
from pipeline_cli.expressions.terms import Term, apply, cast
from pipeline_cli.expressions.typing_rules import FUNCTIONS
from pipeline_cli.options import Name, option
from pipeline_cli.schema import DType, Field, Schema
from pipeline_cli.transforms.base import KEY, FieldsStep, Graph, Node, Record, Scope, Step, Tensor, Traits, map_traits
from pipeline_cli.transforms.filter import index_column
from pipeline_cli.transforms.flow import Flow


class Select(FieldsStep):
    """Keeps only these fields."""

    name = "select"

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        kept = Schema(dict(self.each(flow)))
        return replace(flow.removing(flow.schema.fields.keys() - kept.fields.keys()), schema=kept)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits((), (), removes=frozenset(flow.schema.fields) - set(self.fields), takes="batch")

    def apply(self, record: Record, node: Node, graph: Graph) -> Record:
        return {}


class Drop(FieldsStep):
    """Removes these fields."""

    name = "drop"

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        after = flow.removing(dict(self.each(flow)))
        if not after.schema.fields and not after.schema.open:
            raise Mistake("invalid-value", "this drops every field", at=("fields",))
        return after

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits((), (), removes=frozenset(self.fields), takes="batch")

    def apply(self, record: Record, node: Node, graph: Graph) -> Record:
        return {}


class MappingStep(Step):
    """A step whose `fields` is a mapping, and so cannot be its bare value."""

    @classmethod
    def unknown_key_hint(cls, key: str) -> str:
        return f"A mapping holds a step's options, so field names go under `fields`: {{fields: {{{key}: ...}}}}."


class Rename(MappingStep):
    """Gives fields new names."""

    name = "rename"
    fields: dict[str, Name] = option("The new name for each old one.", min_length=1)

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        return self.model_copy(update={"fields": {old: new for old, new in self.fields.items() if new in wanted}})

    def adds(self) -> list[str]:
        return list(self.fields.values())

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        moved: dict[str, Field] = {}
        for old, new in self.fields.items():
            if new in moved or (new in flow.schema.fields and new not in self.fields):
                raise Mistake("invalid-value", f"there would be two fields named '{new}'", at=("fields", old))
            moved[new] = flow.schema.need(old, ("fields", old))
        index = {new: flow.index[old] for old, new in self.fields.items() if old in flow.index}
        after = flow.removing(self.fields).writing(moved, index)
        followers = {
            name: replace(about, follows=frozenset(self.fields.get(image, image) for image in about.follows))
            for name, about in after.schema.fields.items()
            if about.follows
        }
        return replace(after, schema=after.schema.plus(followers))

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        gone = frozenset(self.fields) - set(self.fields.values())
        return map_traits(self.fields, self.fields.values(), removes=gone, takes="batch")

    def apply(self, record: Record, node: Node, graph: Graph) -> Record:
        return {new: record[old] for old, new in self.fields.items()}


class Cast(MappingStep):
    """Changes the type of fields. A value that the new type cannot hold, such as 16777217 in float32, stops the run."""

    name = "cast"
    fields: dict[str, DType] = option("The new type of each field.", min_length=1)

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        return self.model_copy(update={"fields": {name: to for name, to in self.fields.items() if name in wanted}})

    def _as_number(self, name: str, about: Field) -> Term:
        term = Term("field", (), about.dtype, about.shape, name)
        return apply("parse", [term], "float64") if about.is_text and self.fields[name] != "string" else term

    def _term(self, name: str, about: Field) -> Term:
        term = self._as_number(name, about)
        return FUNCTIONS["str"](term) if self.fields[name] == "string" else cast(term, self.fields[name])

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        fields, index = {}, {}
        for name, dtype in self.fields.items():
            about = flow.schema.need(name, ("fields", name))
            try:
                column = index_column(self._term(name, about), flow)
            except Mistake as mistake:
                raise Mistake(
                    "invalid-value", f"'{name}' is a float, with no single spelling as text", at=("fields", name)
                ) from mistake
            fields[name] = replace(about, dtype=dtype, classes=None if dtype == "string" else about.classes)
            if column:
                index[name] = column
        return flow.writing(fields, index)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        widens = any(flow.schema.need(name).dtype == "uint8" for name in self.fields)
        return map_traits(self.fields, self.fields, takes="batch", widens=widens)

    def apply(self, record: Record, node: Node, graph: Graph) -> Record:
        import tensorflow as tf

        results = {}
        for name in self.fields:
            about = node.before.schema.fields[name]
            with tf.control_dependencies(self._checks(name, about, record, graph)):
                results[name] = tf.identity(in_graph.evaluate(self._term(name, about), record, record[KEY]))
        return results

    def _checks(self, name: str, about: Field, record: Record, graph: Graph) -> list[Tensor]:
        import tensorflow as tf

        dtype, given = self.fields[name], record[name]
        if dtype == "string" or not (about.is_text or _may_lose(str(about.dtype), dtype)):
            return []
        number = in_graph.evaluate(self._as_number(name, about), record, record[KEY])
        values, hint = tf.cast(number, tf.float64), "Fill, clip or filter it first."
        if "int" in dtype:
            # Text goes through float64, which holds whole numbers up to 2**53.
            most = min(float(np.iinfo(dtype).max), 2.0**53 - 1 if about.is_text else np.inf)
            fits = (values > max(float(np.iinfo(dtype).min), -most - 1) - 1) & (values < most + 1)
        else:
            fits = ~tf.math.is_nan(values) | ((given == "") & ("float" in dtype)) if about.is_text else True
        if "float" in dtype:
            fits = tf.logical_and(fits, _is_kept_as_float(given, number, dtype, is_scalar=not about.shape))
            hint = hint if about.is_text else "Keep a wider type, or first scale, shift or clip it with `map`."
        flat = functools.partial(tf.reshape, shape=[-1])
        keys = (
            tf.repeat(record[KEY], tf.size(fits) // tf.maximum(tf.size(record[KEY]), 1)) if about.shape else record[KEY]
        )
        message = f"'{name}' is {{}}, which {dtype} cannot hold"
        return [graph.require(flat(fits), keys, flat(given), "bad-value", message, hint)]


def _may_lose(old: str, new: str) -> bool:
    # NumPy counts float64 as holding any integer.
    return new != "bool" and (not np.can_cast(old, new) or ("int64" in old and "float" in new))


def _is_kept_as_float(given: Tensor, number: Tensor, dtype: str, *, is_scalar: bool) -> Tensor:
    """Nothing may overflow. A single value may be an id or a time, so it may not move by a whole unit either."""
    import tensorflow as tf

    result = tf.cast(number, dtype)
    before, after = tf.cast(number, tf.float64), tf.cast(result, tf.float64)
    is_kept = ~tf.math.is_inf(after) | tf.math.is_inf(before)
    if not is_scalar:
        return is_kept
    if number.dtype.is_integer:
        return is_kept & (after < float(number.dtype.max + 1)) & (tf.cast(after, number.dtype) == number)
    # Past 2**53 a float is a magnitude, with no units to lose.
    is_kept &= ~((tf.abs(after - before) >= 1) & (tf.abs(before) <= 2.0**53))
    if given.dtype != tf.string:
        return is_kept
    digits = tf.strings.regex_replace(tf.strings.strip(given), "^[-+]?0*", "")
    is_spelt_alike = tf.strings.as_string(tf.abs(after), precision=0) == digits
    return is_kept & (is_spelt_alike | ~tf.strings.regex_full_match(digits, "[0-9]+"))
