from __future__ import annotations

from dataclasses import replace

import numpy as np

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.options import Positive, option
from pipeline_cli.transforms.base import KEY, Dataset, Graph, Node, Record, Scope, Step, Stream, Tensor, Traits
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.packing import pack, unpack, varying_specs
from pipeline_cli.transforms.randomness import hashed, salt, sorted_by_hash


class Shuffle(Step):
    """A new order in each epoch. With no `buffer` it permutes the whole split, at no cost in memory."""

    name = "shuffle"
    main = "buffer"
    train_only = True
    selects_records = True

    buffer: Positive | None = option("Draw from a window of this many elements, as tf.data's shuffle does.", None)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        if self.buffer is None and flow.count.size is None:
            raise Mistake("invalid-order", "an endless stream cannot be permuted whole", "Shuffle before `repeat`.")
        return replace(flow, in_order=False)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("order", random=True, sorts_by_key=self.buffer is None)

    def reorder(self, keys: Tensor, epoch: Tensor, node: Node, graph: Graph) -> Tensor:
        import tensorflow as tf

        salted = salt(graph.seed, node.id)
        if self.buffer is None:
            return tf.numpy_function(lambda values: sorted_by_hash(values, salted), [keys], tf.int64)
        shuffled = self._through_window(tf.data.Dataset.from_tensor_slices(keys), epoch, salted)
        return shuffled.batch(tf.size(keys, tf.int64) + 1).reduce(keys, lambda _, whole: whole)

    def lower(self, upstream: Stream, node: Node, graph: Graph) -> Stream:
        salted = salt(graph.seed, node.id)
        if self.buffer is None:
            return lambda epoch: _sorted(upstream(epoch), salted)
        return lambda epoch: self._through_window(upstream(epoch), epoch, salted)

    def _through_window(self, dataset: Dataset, epoch: Tensor, salted: int) -> Dataset:
        import tensorflow as tf

        # Dataset.shuffle would mix in the seed of tf.random.set_seed.
        specs = tf.nest.flatten(dataset.element_spec)
        shuffled = tf.raw_ops.ShuffleDataset(
            input_dataset=tf.data.experimental.to_variant(dataset),
            buffer_size=self.buffer,
            seed=salted,
            seed2=epoch,
            output_types=[spec.dtype for spec in specs],
            output_shapes=[spec.shape for spec in specs],
            reshuffle_each_iteration=False,
        )
        result = tf.data.experimental.from_variant(shuffled, dataset.element_spec)
        # Python callbacks in the input live only as long as its dataset object does.
        result.kept_alive = dataset
        return result


def _sorted(dataset: Dataset, salted: int) -> Dataset:
    """Holds all elements, and yields them in the order of their keys' hashes."""
    import tensorflow as tf

    varying = varying_specs(dataset.element_spec)

    def in_order(keys: Tensor, held: Record) -> Dataset:
        order = tf.numpy_function(lambda values: np.argsort(hashed(values, salted), kind="stable"), [keys], tf.int64)
        rows = tf.data.Dataset.from_tensor_slices(tf.reshape(order, [-1]))
        return rows.map(lambda row: unpack({name: tf.gather(values, row) for name, values in held.items()}, varying))

    keyed = dataset.map(lambda element: (tf.reshape(element[KEY], [-1])[0], pack(element, varying)))
    return keyed.batch(2**62).flat_map(in_order)
