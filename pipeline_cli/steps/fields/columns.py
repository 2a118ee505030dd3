"""Steps that choose, rename and retype fields."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import DType, Field, Schema
from pipeline_cli.core.options import Name, option
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.tables.columns import to_label
from pipeline_cli.steps.base import FieldsStep, Node, Scope, Step, Traits, map_traits
from pipeline_cli.steps.blocks import Block, length
from pipeline_cli.steps.expressions.evaluation import index_column, on_block
from pipeline_cli.steps.expressions.terms import Term, apply, cast
from pipeline_cli.steps.expressions.typing_rules import FUNCTIONS
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator, RecordError


class Select(FieldsStep):
    """Keeps only these fields."""

    name = "select"

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        kept = Schema(dict(self.named_fields(flow)))
        return replace(flow.removing(flow.schema.fields.keys() - kept.fields.keys()), schema=kept)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits((), (), removes=frozenset(flow.schema.fields) - set(self.fields), takes="batch")

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        return BlockKernel(lambda *_: {})


class Drop(FieldsStep):
    """Removes these fields."""

    name = "drop"

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        after = flow.removing(dict(self.named_fields(flow)))
        if not after.schema.fields and not after.schema.open:
            raise SpecError("invalid-value", "this drops every field", at=("fields",))
        return after

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits((), (), removes=frozenset(self.fields), takes="batch")

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        return BlockKernel(lambda *_: {})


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

    def lineage(self, node: Node) -> dict[str, frozenset[str]]:
        return {new: frozenset([old]) for old, new in self.fields.items()}

    def adds(self) -> list[str]:
        return list(self.fields.values())

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        moved: dict[str, Field] = {}
        for old, new in self.fields.items():
            if new in moved or (new in flow.schema.fields and new not in self.fields):
                raise SpecError("invalid-value", f"there would be two fields named '{new}'", at=("fields", old))
            moved[new] = flow.schema.need(old, ("fields", old))
        index = {new: flow.index[old] for old, new in self.fields.items() if old in flow.index}
        after = flow.removing(self.fields).writing(moved, index)
        followers = {
            name: field.following(self.fields.get(leader, leader) for leader in field.kind.follows)
            for name, field in after.schema.fields.items()
            if field.kind.follows
        }
        return replace(after, schema=after.schema.plus(followers))

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        gone = frozenset(self.fields) - set(self.fields.values())
        return map_traits(self.fields, self.fields.values(), removes=gone, takes="batch")

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        return BlockKernel(lambda block, _: {new: block[old] for old, new in self.fields.items()})


class Cast(MappingStep):
    """Changes the type of fields. A value that the new type cannot hold, such as 16777217 in float32, stops the run."""

    name = "cast"
    fields: dict[str, DType] = option("The new type of each field.", min_length=1)

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        return self.model_copy(update={"fields": {name: to for name, to in self.fields.items() if name in wanted}})

    def lineage(self, node: Node) -> dict[str, frozenset[str]]:
        return {name: frozenset([name]) for name in self.fields}

    def as_number(self, name: str, field: Field) -> Term:
        term = Term("field", (), field.dtype, field.shape, name)
        return apply("parse", [term], "float64") if field.is_text and self.fields[name] != "string" else term

    def term(self, name: str, field: Field) -> Term:
        term = self.as_number(name, field)
        return FUNCTIONS["str"](term) if self.fields[name] == "string" else cast(term, self.fields[name])

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        fields, index = {}, {}
        for name, dtype in self.fields.items():
            field = flow.schema.need(name, ("fields", name))
            try:
                column = index_column(self.term(name, field), flow)
            except SpecError as error:
                raise SpecError(
                    "invalid-value", f"'{name}' is a float, with no single spelling as text", at=("fields", name)
                ) from error
            field = field if dtype == "int64" else field.undated()
            fields[name] = replace(field, dtype=dtype, classes=None if dtype == "string" else field.classes)
            if column:
                index[name] = column
        return flow.writing(fields, index)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        widens = any(flow.schema.need(name).dtype == "uint8" for name in self.fields)
        may_fail = any(self.can_refuse(name, flow.schema.need(name)) for name in self.fields)
        return map_traits(self.fields, self.fields, takes="batch", widens=widens, may_fail=may_fail)

    def can_refuse(self, name: str, field: Field) -> bool:
        dtype = self.fields[name]
        if dtype == "string" or field.dtype is None:
            return False
        if field.is_text or dtype == "bool":
            return field.is_text
        # NumPy holds a float64 to be safe for every integer.
        return not np.can_cast(field.dtype, dtype) or ("int64" in field.dtype and dtype == "float64")

    def whole_range(self, name: str, field: Field) -> tuple[float, float]:
        """The bounds, themselves outside, of what a cast to an integer takes."""
        limits = np.iinfo(self.fields[name])
        # Text goes through float64, which holds whole numbers up to 2**53.
        most = min(float(limits.max), 2.0**53 - 1 if field.is_text else np.inf)
        return max(float(limits.min), -most - 1) - 1, most + 1

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        fields = {name: node.before.schema.fields[name] for name in self.fields}
        checked = [name for name, field in fields.items() if self.can_refuse(name, field)]
        terms = {name: self.term(name, field) for name, field in fields.items()}

        def run(block: Block, _: FieldAllocator) -> Block:
            results = {name: on_block(term, block, length(block)) for name, term in terms.items()}
            for name in checked:
                if unfit := self.first_unfit(name, fields[name], block[name], results[name]):
                    raise unfit[1]
            return results

        return BlockKernel(run)

    def first_unfit(
        self, name: str, field: Field, given: np.ndarray, result: np.ndarray | None = None
    ) -> tuple[int, RecordError] | None:
        """The first of the records whose value the new type cannot hold, and why. `result` saves casting them again."""
        values = on_block(self.as_number(name, field), {name: given}, len(given))
        if result is None:
            result = on_block(self.term(name, field), {name: given}, len(given))
        fits = self._fits(name, field, given, values, result)
        if fits.all():
            return None
        place = np.unravel_index(np.argmin(fits), fits.shape)
        message = f"'{name}' is {quoted(to_label(given[place]))}, which {self.fields[name]} cannot hold"
        is_narrowed = result.dtype.kind == "f" and not field.is_text
        hint = "Keep a wider type, or first scale, shift or clip it with `map`."
        return int(place[0]), RecordError(
            message, "bad-value", hint if is_narrowed else "Fill, clip or filter it first."
        )

    def _fits(self, name: str, field: Field, given: np.ndarray, values: np.ndarray, result: np.ndarray) -> np.ndarray:
        if result.dtype.kind in "iu":
            if values.dtype.kind in "iu":
                return (values >= np.iinfo(result.dtype).min) & (values <= np.iinfo(result.dtype).max)
            low, high = self.whole_range(name, field)
            return (values > np.float64(low)) & (values < np.float64(high))
        is_float = result.dtype.kind == "f"
        fits = ~np.isnan(values) | ((given == b"") & is_float) if field.is_text else np.ones(values.shape, bool)
        return fits & _is_kept_as_float(given, values, result, is_scalar=not field.shape) if is_float else fits


@np.errstate(invalid="ignore")
def _is_kept_as_float(given: np.ndarray, values: np.ndarray, result: np.ndarray, *, is_scalar: bool) -> np.ndarray:
    """Nothing may overflow. A single value may be an id or a time, so it may not move by a whole unit either."""
    is_kept = ~np.isinf(result) | np.isinf(values)
    if not is_scalar:
        return is_kept
    before, after = values.astype(np.float64), result.astype(np.float64)
    if values.dtype.kind in "iu":
        return is_kept & (after < float(np.iinfo(values.dtype).max + 1)) & (after.astype(values.dtype) == values)
    # Past 2**53 a float is a magnitude, with no units to lose. Digits in text still have them.
    is_kept &= ~((np.abs(after - before) >= 1) & (np.abs(before) <= 2.0**53))
    if given.dtype == object:
        for row in np.flatnonzero(np.abs(before) >= 2.0**53):
            if given[row].strip().lstrip(b"+-").isdigit():
                is_kept[row] &= int(given[row]) == float(after[row])
    return is_kept
