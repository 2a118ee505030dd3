"""The steps that stack elements into batches, and take batches apart."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Self

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import UNBOUNDED, Count, Field, shape_text
from pipeline_cli.core.options import Name, Positive, Scalar, option
from pipeline_cli.steps.base import PREDICT, Node, Scope, Step, StreamContext, Traits
from pipeline_cli.steps.blocks import (
    KEY,
    PARTS,
    POSITION_BITS,
    Allocator,
    Block,
    Record,
    Stream,
    elements,
    first_keys,
    in_multiples,
    length,
    pieces,
    uniform_runs,
)
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordError
from pipeline_cli.steps.stream.by_length import ByLength

# Past this many batches, listing their lengths would take too much memory.
_MOST_BATCHES_LISTED = 20_000_000
# Keeps the parts of parts apart, when a record is unbatched twice.
_PART_STRIDE = 10125


class Batch(Step):
    """Stacks consecutive elements.

    With `by_length`, records are sorted within pools of up to 64 batches, and in `train` each pool's batches are
    shuffled. The count is that of a plain `batch`.
    """

    name = "batch"
    effect = "batch"
    main = "size"

    size: Positive = option("Elements per batch. With several devices, this is the size across all of them.")
    drop_remainder: bool = option("Leave out a last, smaller batch. This drops from `train` alone.", False)
    pad_shapes: bool | dict[str, list[Positive | None]] = option(
        "Pad fields with zeros to the batch's largest shape, or to the shapes given by field.", False
    )
    pad_values: dict[str, Scalar] = option(
        "Fields that are always padded, and with what. Boxes get -1, and their classes -1 or empty text. "
        "Tokens get their padding, and sounds get silence.",
        {},
    )
    by_length: Name | None = option(
        "A field whose length varies. Records of like length then share a batch, so that little is padding.", None
    )

    @property
    def batch_size(self) -> int:
        return self.size

    @property
    def pads_every_field(self) -> bool:
        return bool(self.pad_shapes)

    @property
    def padded_fields(self) -> Collection[str]:
        return self.pad_values

    @property
    def grouped_by_length(self) -> str | None:
        return self.by_length

    def settled(self, flow: Flow) -> Self:
        fields = flow.schema.fields
        values = {
            name: _padding_of_annotations(field) for name, field in fields.items() if field.kind.is_annotation_list
        }
        for name, field in fields.items():
            if not field.is_static and (field.kind.is_sequence or name == self.by_length):
                values.setdefault(name, "" if field.is_text else field.kind.blank)
        return self.model_copy(update={"pad_values": values | self.pad_values}) if values else self

    def preceded_by(self, flow: Flow, scope: Scope) -> Step | None:
        if self.by_length is None:
            return None
        field = flow.schema.need(self.by_length, ("by_length",))
        if flow.batch or (field.is_static and not (field.is_text and not field.shape)):
            hint = field.kind.fixed_size_hint
            raise SpecError("invalid-value", f"'{self.by_length}' is {field} in every record", hint, ("by_length",))
        # Predictions come in the order of their input.
        return None if scope.split == PREDICT else ByLength(field=self.by_length, size=self.size)

    def drops(self, scope: Scope) -> bool:
        return self.drop_remainder and scope.split == "train"

    def _padded_to(self) -> dict[str, list[int | None]]:
        return self.pad_shapes if isinstance(self.pad_shapes, dict) else {}

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        for name, value in self.pad_values.items():
            field = flow.schema.need(name, ("pad_values", name))
            is_negative = str(value).startswith("-")
            if field.dtype and (field.is_text != isinstance(value, str) or (is_negative and "uint" in field.dtype)):
                raise SpecError(
                    "invalid-value", f"'{name}' is {field}, which cannot hold this", at=("pad_values", name)
                )
        for name, shape in self._padded_to().items():
            field = flow.schema.need(name, ("pad_shapes", name))
            pairs = list(zip(field.shape or (), shape, strict=False))
            is_too_large = any(own and padded and own > padded for own, padded in pairs)
            if field.shape is not None and (len(shape) != len(field.shape) or is_too_large):
                message = f"'{name}' is {field}, which cannot be padded to {shape_text(shape)}"
                raise SpecError("shape-mismatch", message, at=("pad_shapes", name))
            padded_shape = tuple(padded or own for own, padded in pairs) or tuple(shape)
            flow = flow.writing({name: replace(field, shape=padded_shape)})
        size, sizes = flow.count.size, np.array([self.size])
        if size is not None:
            full, rest = divmod(size, self.size)
            size = full + 1 if rest and not self.drops(scope) else full
            # A count that is not known yet has a huge bound, and no lengths to list.
            sizes = np.full(min(size, _MOST_BATCHES_LISTED) if flow.count.exact else 0, self.size)
            sizes[full:] = rest
        is_known = flow.count.exact and (size is None or len(sizes) == size)
        return replace(
            flow,
            count=Count(size, flow.count.exact),
            batch=(self.size if self.drops(scope) else None, *flow.batch),
            positions=None,
            batch_lengths=sizes if is_known else None,
            in_order=True,
            batch_sizes=(self.size, *flow.batch_sizes),
        )

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("batch", reads=frozenset(self._padded_to()), pads=bool(self.pad_shapes or self.pad_values))

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        def batches(epoch: int) -> Iterator[Block]:
            for block in in_multiples(upstream(epoch), self.size, running.empty):
                if length(block) >= self.size or not self.drops(node.scope):
                    yield from self.stacked(block, min(self.size, length(block)), running.empty)

        return batches

    def stacked(self, block: Block, size: int, empty: Allocator) -> Iterator[Block]:
        """A block that holds a whole number of batches of this size, as those batches."""
        uneven = [name for name, values in block.items() if isinstance(values, list) or name in self._padded_to()]
        parts = pieces(block, size) if uneven else [block]
        for part in parts:
            arrays = part | {name: self._as_array(name, part, empty) for name in uneven}
            yield {name: it.reshape(length(part) // size, size, *it.shape[1:]) for name, it in arrays.items()}

    def _as_array(self, name: str, batch: Block, empty: Allocator) -> np.ndarray:
        values, most = batch[name], self._padded_to().get(name, [])
        shapes = [value.shape for value in values]
        if len(set(shapes)) == 1 and not most:
            return np.stack(values, out=empty((len(values), *shapes[0]), values[0].dtype))
        for row, shape in enumerate(shapes):
            if mismatch := self._mismatch(name, shape, shapes[0]):
                message, hint = mismatch
                raise RecordError(message, "shape-mismatch", hint, key=int(first_keys(batch)[row]))
        wanted = [None] * (len(shapes[0]) - len(most)) + most
        sizes = [size or max(found) for size, found in zip(wanted, zip(*shapes, strict=True), strict=True)]
        padded = empty((len(values), *sizes), values[0].dtype)
        blank = self.pad_values.get(name, "" if padded.dtype == object else 0)
        padded.fill(blank.encode() if isinstance(blank, str) else blank)
        for row, value in enumerate(values):
            padded[row, ...][tuple(map(slice, value.shape))] = value
        return padded

    def _mismatch(self, name: str, shape: tuple[int, ...], first: tuple[int, ...]) -> tuple[str, str] | None:
        if len(shape) != len(first) or (shape != first and not self.pad_shapes and name not in self.pad_values):
            shown = "the size" if name == KEY else name
            message = f"has {shown} {'x'.join(map(str, shape))}, but its batch began with {'x'.join(map(str, first))}"
            return message, "Resize before `batch`, or set `pad_shapes: true`."
        most = self._padded_to().get(name)
        if most and any(size and found > size for size, found in zip(most, shape[-len(most) :], strict=True)):
            found = " x ".join(map(str, shape[-len(most) :]))
            return f"'{name}' is too large to pad to {shape_text(most)}: it is {found}", "Raise `pad_shapes`."
        return None


def _padding_of_annotations(field: Field) -> Scalar:
    if field.is_text:
        return ""
    is_signed = field.dtype is None or field.dtype.startswith(("int", "float"))
    return -1 if is_signed else 0


class Unbatch(Step):
    """Splits each element along its first dimension. Before any `batch`, single values are repeated."""

    name = "unbatch"
    effect = "unbatch"

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        size = flow.count.size
        if flow.batch:
            count = Count(size and size * flow.batch_sizes[0], flow.count.exact and (not size or bool(flow.batch[0])))
            if flow.batch_lengths is not None and size is not None:
                count = Count(int(flow.batch_lengths.sum()), flow.count.exact)
            return replace(
                flow, count=count, batch=flow.batch[1:], batch_sizes=flow.batch_sizes[1:], batch_lengths=None
            )
        tensors = {name: field for name, field in flow.schema.fields.items() if field.shape != ()}
        lengths = {field.shape[0] for field in tensors.values() if field.shape and field.shape[0]}
        if len(lengths) > 1 or not (tensors or flow.schema.open):
            found = ", ".join(f"{name} is {field}" for name, field in flow.schema.fields.items())
            raise SpecError("shape-mismatch", f"'unbatch' needs tensors with one first dimension, but {found}")
        fields = {name: replace(field, shape=field.shape and field.shape[1:]) for name, field in tensors.items()}
        count = Count(size and (size * min(lengths) if lengths else UNBOUNDED), flow.count.exact and bool(lengths))
        return replace(flow.writing(fields), count=count, positions=None, index={})

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits(reads=frozenset() if flow.batch else None)

    def stream(self, upstream: Stream, node: Node, running: StreamContext) -> Stream:
        def parts(epoch: int) -> Iterator[Block]:
            for block in upstream(epoch):
                runs = uniform_runs(block) if node.before.batch else map(_as_batch, elements([block]))
                for run in runs:
                    sizes = {values.shape[1] for values in run.values()}
                    if len(sizes) > 1:
                        message = f"'unbatch' needs tensors with one first dimension, but finds {sorted(sizes)}"
                        raise RecordError(
                            message, "shape-mismatch", key=int(run[KEY].flat[0]) if run[KEY].size else None
                        )
                    if count := run[KEY].shape[0] * run[KEY].shape[1]:
                        yield {name: values.reshape(count, *values.shape[2:]) for name, values in run.items()}

        return parts


def _as_batch(record: Record) -> Block:
    arrays = {name: np.asarray(it, object if isinstance(it, bytes) else None) for name, it in record.items()}
    count = next((len(array) for array in arrays.values() if array.ndim), 1)
    batch = {name: array if array.ndim else np.repeat(array, count) for name, array in arrays.items()}
    # Each part needs a key of its own, or all would share their random draws.
    part = record[KEY] // 2**POSITION_BITS % PARTS
    renumbered = (part * _PART_STRIDE + np.arange(count)) % PARTS
    batch[KEY] = record[KEY] + (renumbered - part) * 2**POSITION_BITS
    return {name: array[None] for name, array in batch.items()}
