from __future__ import annotations

from dataclasses import replace

import numpy as np

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.options import Positive, option
from pipeline_cli.schema import UNBOUNDED, Count, shape_text
from pipeline_cli.transforms.base import (
    EPOCH_SHIFT,
    KEY,
    POSITION_BITS,
    Dataset,
    Graph,
    Node,
    Record,
    Scope,
    Step,
    Stream,
    Tensor,
    Traits,
)
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.packing import varying_specs

_MOST_BATCHES_LISTED = 20_000_000
# Keeps the parts of parts apart, when a record is unbatched twice.
_PART_STRIDE = 10125


class Batch(Step):
    """Stacks consecutive elements."""

    name = "batch"
    main = "size"

    size: Positive = option("Elements per batch. With several devices, this is the size across all of them.")
    drop_remainder: bool = option("Leave out a last, smaller batch. This drops from `train` alone.", False)
    pad_shapes: bool | dict[str, list[Positive | None]] = option(
        "Pad fields with zeros to the batch's largest shape, or to the shapes given by field.", False
    )

    def drops(self, scope: Scope) -> bool:
        return self.drop_remainder and scope.split == "train"

    def _padded_to(self) -> dict[str, list[int | None]]:
        return self.pad_shapes if isinstance(self.pad_shapes, dict) else {}

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        for name, shape in self._padded_to().items():
            about = flow.schema.need(name, ("pad_shapes", name))
            pairs = list(zip(about.shape or (), shape, strict=False))
            if about.shape is not None and (len(shape) != len(about.shape) or any(a and b and a > b for a, b in pairs)):
                message = f"'{name}' is {about}, which cannot be padded to {shape_text(shape)}"
                raise Mistake("shape-mismatch", message, at=("pad_shapes", name))
            flow = flow.writing({name: replace(about, shape=tuple(b or a for a, b in pairs) or tuple(shape))})
        size, sizes = flow.count.size, np.array([self.size])
        if size is not None:
            full, rest = divmod(size, self.size)
            size = full + (rest > 0 and not self.drops(scope))
            sizes = np.full(min(size, _MOST_BATCHES_LISTED), self.size)
            sizes[full:] = rest
        is_known = flow.count.exact and (size is None or len(sizes) == size)
        return replace(
            flow,
            count=Count(size, flow.count.exact),
            batch=(self.size if self.drops(scope) else None, *flow.batch),
            members=sizes if is_known else None,
            in_order=True,
            batch_sizes=(self.size, *flow.batch_sizes),
        )

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        # A step moved across padding would see the zeros.
        return Traits("other" if self.pad_shapes else "batch", reads=frozenset(self._padded_to()))

    def lower(self, upstream: Stream, node: Node, graph: Graph) -> Stream:
        import tensorflow as tf

        drop = self.drops(node.scope)

        def batches(epoch: Tensor) -> Dataset:
            dataset = upstream(epoch)
            if node.in_blocks and node.fused:
                # The blocks were cut to the size of a batch.
                return dataset.filter(lambda block: tf.size(block[KEY]) == self.size) if drop else dataset
            if node.in_blocks:
                return dataset.rebatch(self.size, drop)
            if not self.pad_shapes:
                return self._of_equal_shapes(dataset, node, graph).batch(self.size, drop)
            shapes = {name: spec.shape for name, spec in dataset.element_spec.items()}
            for name in self._padded_to():
                shapes[name] = [-1 if size is None else size for size in node.after.shape_of(name)[1:]]  # type: ignore[index]
            return dataset.map(lambda record: self._checked_for_padding(record, graph)).padded_batch(
                self.size, shapes, drop_remainder=drop
            )

        return batches

    def _checked_for_padding(self, record: Record, graph: Graph) -> Record:
        import tensorflow as tf

        checks = []
        for name, most in self._padded_to().items():
            shape, key = tf.shape(record[name])[-len(most) :], tf.reshape(record[KEY], [-1])[:1]
            fits, shown = tf.reduce_all(shape <= [size or 2**30 for size in most]), tf.as_string(shape)
            message = f"'{name}' is too large to pad to {shape_text(most)}: it is {{}}"
            values = [tf.strings.reduce_join(shown, separator=" x ")]
            checks.append(graph.require([fits], key, values, "shape-mismatch", message, "Raise `pad_shapes`."))
        with tf.control_dependencies(checks):
            return record | {KEY: tf.identity(record[KEY])}

    def _of_equal_shapes(self, dataset: Dataset, node: Node, graph: Graph) -> Dataset:
        """Names the record whose shape differs from its batch's, which tf.data would not."""
        import tensorflow as tf

        varying = [name for name in varying_specs(dataset.element_spec) if name != KEY]
        if not varying:
            return dataset

        def shapes_of(record: Record) -> Tensor:
            shapes = [tf.strings.reduce_join(tf.as_string(tf.shape(record[name])), separator="x") for name in varying]
            return tf.strings.reduce_join(tf.constant([f"{name} " for name in varying]) + shapes, separator=", ")

        def check(first: Tensor, numbered: tuple[Tensor, Record]) -> tuple[Tensor, Record]:
            number, record = numbered
            shapes = shapes_of(record)
            first = tf.where(number % self.size == 0, shapes, first)
            key, both = tf.reshape(record[KEY], [-1])[:1], shapes + ", but its batch began with " + first
            hint = "Resize before `batch`, or set `pad_shapes: true`."
            with tf.control_dependencies(
                [graph.require([shapes == first], key, [both], "shape-mismatch", "has {}", hint)]
            ):
                return tf.identity(first), record

        return dataset.enumerate().scan(tf.constant(""), check)


class Unbatch(Step):
    """Splits each element along its first dimension. Before any `batch`, single values are repeated."""

    name = "unbatch"

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        size = flow.count.size
        if flow.batch:
            count = Count(size and size * flow.batch_sizes[0], flow.count.exact and (not size or bool(flow.batch[0])))
            if flow.members is not None and size is not None:
                count = Count(int(flow.members.sum()), flow.count.exact)
            return replace(flow, count=count, batch=flow.batch[1:], batch_sizes=flow.batch_sizes[1:], members=None)
        tensors = {name: about for name, about in flow.schema.fields.items() if about.shape != ()}
        lengths = {about.shape[0] for about in tensors.values() if about.shape and about.shape[0]}
        if len(lengths) > 1 or not (tensors or flow.schema.open):
            found = ", ".join(f"{name} is {about}" for name, about in flow.schema.fields.items())
            raise Mistake("shape-mismatch", f"'unbatch' needs tensors with one first dimension, but {found}")
        fields = {name: replace(about, shape=about.shape and about.shape[1:]) for name, about in tensors.items()}
        count = Count(size and (size * min(lengths) if lengths else UNBOUNDED), flow.count.exact and bool(lengths))
        return replace(flow.writing(fields), count=count, members=None, index={})

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits(reads=frozenset() if flow.batch else None)

    def lower(self, upstream: Stream, node: Node, graph: Graph) -> Stream:
        return lambda epoch: (upstream(epoch) if node.before.batch else upstream(epoch).map(_as_batch)).unbatch()


def _as_batch(record: Record) -> Record:
    import tensorflow as tf

    length = tf.shape(next(value for value in record.values() if value.shape.rank != 0), tf.int64)[:1]
    batch = {name: tf.fill(length, value) if value.shape.rank == 0 else value for name, value in record.items()}
    # Each part needs a key of its own, or all would share their random draws.
    parts = 2 ** (EPOCH_SHIFT - POSITION_BITS)
    part = record[KEY] // 2**POSITION_BITS % parts
    renumbered = (part * _PART_STRIDE + tf.range(length[0])) % parts
    return batch | {KEY: record[KEY] + (renumbered - part) * 2**POSITION_BITS}
