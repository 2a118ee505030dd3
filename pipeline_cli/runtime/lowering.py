"""From a plan to a tf.data.Dataset."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline_cli.diagnostics import notices
from pipeline_cli.passes.store_prefix import opened_fields
from pipeline_cli.plan.plan import Plan
from pipeline_cli.runtime.failures import ErrorLog
from pipeline_cli.runtime.guards import Guards
from pipeline_cli.runtime.maps import lower_maps
from pipeline_cli.runtime.reading import epoch_keys, fields_read, read_source, varying
from pipeline_cli.runtime.stored_streams import disk_cache, stored_prefix
from pipeline_cli.schema import Field
from pipeline_cli.store.shelf import Store
from pipeline_cli.transforms.base import KEY, Dataset, Node, Record, Stream, Tensor
from pipeline_cli.transforms.packing import unpack

# AutoGraph would rewrite the source of every function that is traced here, which takes longer than tracing.
plain_python = tf.autograph.experimental.do_not_convert


class Lowering(Guards):
    """One plan's way into the graph."""

    def __init__(self, plan: Plan, store: Store, log: ErrorLog, *, local: bool = True) -> None:
        super().__init__(plan.table, log, local)
        self.plan, self.seed, self.store = plan, plan.seed, store

    def stream(self, nodes: Sequence[Node]) -> Stream:
        plan, keys_of = self.plan, epoch_keys(self.plan, self)
        if plan.stored:
            blocks = stored_prefix(plan, keys_of, self._stored_records, self.store, self.log)
            return self.through(blocks, plan.stored[-1].passed_on(), nodes)
        return self.through(
            lambda epoch: read_source(plan, keys_of(epoch), plan.block, self.log), fields_read(plan), nodes
        )

    def _stored_records(self, keys: Tensor) -> Dataset:
        plan = self.plan
        return self.through(lambda _: read_source(plan, keys, plan.block, self.log), fields_read(plan), plan.stored)(
            None
        )

    def through(self, blocks: Stream, fields: Mapping[str, Field], nodes: Sequence[Node]) -> Stream:
        """Takes blocks with these fields through the nodes, and gives elements."""
        for stage in self.stages(fields, nodes):
            blocks = stage[1](blocks)
        return blocks

    def stages(
        self, fields: Mapping[str, Field], nodes: Sequence[Node]
    ) -> Iterator[tuple[Sequence[Node], Callable[[Stream], Stream]]]:
        """Each run of nodes with the function that adds it to a stream. Splitting blocks has no node."""
        in_blocks = True
        for group in _groups(nodes):
            if in_blocks and not group[0].in_blocks:
                yield (), _per_epoch(lambda dataset: _records(dataset, fields))
            in_blocks = group[0].in_blocks and group[0].traits.kind != "batch"
            if group[0].traits.kind in ("map", "filter"):
                yield group, _per_epoch(lambda dataset, group=group: lower_maps(dataset, group, self))
            else:
                yield group, lambda stream, node=group[0]: node.step.lower(stream, node, self)  # type: ignore[misc]
        if in_blocks:
            yield (), _per_epoch(lambda dataset: _records(dataset, fields))

    def cache_on_disk(self, node: Node, elements: Dataset) -> Callable[[], Dataset]:
        plan = self.plan
        before = [*plan.on_positions, *plan.stored, *itertools.takewhile(lambda it: it.id != node.id, plan.nodes)]
        unknown = [name for other in before for name in opened_fields(other) if name not in other.before.index]
        if unknown:
            notices.warning(
                "Caching in memory: only running tells which files '%s' names, so edits could be missed.", unknown[0]
            )
        if unknown or not self.store.enabled or node.before.count.size is None:
            held = elements.cache()
            return lambda: held
        return disk_cache(plan, before, node, elements, self.store, self.log)

    @plain_python
    def dataset(self, epoch: int | Callable[[], int] = 0, finish: Callable[[Record], Any] | None = None) -> Dataset:
        """A function is asked for each iteration's epoch. `finish` turns a record with its key into an element."""
        return self._of_stream(self._finished(finish), epoch)

    def _finished(self, finish: Callable[[Record], Any] | None) -> Stream:
        """The stream of final elements, with the last prefetch after `finish`."""
        plan = self.plan
        last = [node for node in plan.nodes[-1:] if node.traits.kind == "prefetch"]
        body = self.stream(plan.nodes[: len(plan.nodes) - len(last)])

        def shaped(record: Record) -> Any:
            record = {name: record[name] for name in (*plan.result.schema.fields, KEY)}
            for name, value in record.items():
                value.set_shape(plan.result.batch if name == KEY else plan.result.shape_of(name))
            return finish(record) if finish else {name: record[name] for name in plan.result.schema.fields}

        stream = _per_epoch(lambda dataset: dataset.map(shaped))(body)
        return last[0].step.lower(stream, last[0], self) if last else stream

    def _of_stream(self, stream: Stream, epoch: int | Callable[[], int]) -> Dataset:
        if callable(epoch):
            # It is asked at the first read, since Keras makes iterators that it never reads.
            epochs = tf.data.Dataset.range(1).map(
                lambda _: tf.reshape(tf.numpy_function(lambda: np.int64(epoch()), [], tf.int64), [])
            )
        else:
            epochs = tf.data.Dataset.range(epoch, epoch + 1)
        dataset, count = epochs.flat_map(stream), self.plan.result.count
        if count.exact:
            size = tf.data.INFINITE_CARDINALITY if count.size is None else count.size
            dataset = dataset.apply(tf.data.experimental.assert_cardinality(size))
        return dataset.with_options(_options())


def _options() -> tf.data.Options:
    options = tf.data.Options()
    # The plan is already optimised, and tf.data's own rewrites would only delay each iterator's start.
    options.experimental_optimization.apply_default_optimizations = False
    # Ending an iterator can wait for the tuner's next round, which may take as long as the pass did.
    options.autotune.enabled = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return options


def _groups(nodes: Sequence[Node]) -> list[list[Node]]:
    groups: list[list[Node]] = []
    for node in nodes:
        if groups and node.fused and node.traits.kind != "batch":
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups


def _per_epoch(change: Callable[..., Dataset]) -> Callable[[Stream], Stream]:
    return lambda stream: lambda epoch: change(stream(epoch))


def _records(blocks: Dataset, fields: Mapping[str, Field]) -> Dataset:
    records, packed = blocks.unbatch(), varying(fields)
    return records.map(lambda record: unpack(record, packed)) if packed else records
