"""Lowers a plan so that its maps run on tf.data service workers, and the rest on the client."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import tensorflow as tf

from pipeline_cli import passes
from pipeline_cli.diagnostics import PipeError, raise_errors, refusal
from pipeline_cli.images.with_pillow import read_header
from pipeline_cli.lint.check import lint
from pipeline_cli.lint.resources import not_on_service
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.planner import Planner
from pipeline_cli.plan.sizes import image_decodes, record_bytes
from pipeline_cli.runtime.failures import ErrorLog
from pipeline_cli.runtime.lowering import Lowering, plain_python
from pipeline_cli.runtime.reading import block_specs, epoch_keys, fields_read, read_source, varying
from pipeline_cli.runtime.service_blocks import Block, Service
from pipeline_cli.runtime.worker_reading import column_readers
from pipeline_cli.transforms.base import KEY, POSITION_MASK, Dataset, Node, Record, Stream, Tensor
from pipeline_cli.transforms.packing import blank, pack

_BLOCK_BYTES, _COSTLY_BLOCK_RECORDS = 2**22, 32


class ServiceLowering(Lowering):
    def __init__(self, planner: Planner, plan: Plan, log: ErrorLog, *, optimize: bool, for_model: bool) -> None:
        raise_errors(lint(planner, None, [not_on_service]))
        _refuse_pillow_only(plan)
        plan = passes.optimize(plan.without_store(), for_model=for_model) if optimize else plan
        super().__init__(plan, planner.store, log)
        runtime = planner.spec.document.runtime
        self._service = Service(str(runtime.service), runtime.service_timeout)
        # A filter stays on the client, so that a short block always means that something failed.
        self._remote = tuple(itertools.takewhile(lambda node: node.traits.kind == "map", plan.nodes))
        self._fields = self._remote[-1].passed_on() if self._remote else fields_read(plan)
        size = record_bytes(plan, self._remote[-1].after if self._remote else plan.source, self._fields)
        most = _COSTLY_BLOCK_RECORDS if any(node.traits.costly for node in self._remote) else plan.block
        self._block = max(1, min(most, _BLOCK_BYTES // max(size, 1)))
        self._readers = column_readers(plan.table, list(fields_read(plan)), self.store)
        self._specs = {KEY: tf.TensorSpec([None], tf.int64)} | block_specs(self._fields)

    def stream(self, nodes: Sequence[Node]) -> Stream:
        keys_of, rest = epoch_keys(self.plan, self), nodes[len(self._remote) :]
        # Blocks are no longer cut to the batch size, and the first map on the client has none to join.
        rest = tuple(
            replace(node, fused=node.fused and n > 0 and node.traits.kind != "batch") for n, node in enumerate(rest)
        )

        def blocks(epoch: Tensor) -> Dataset:
            return tf.data.Dataset.from_generator(self._fetch, args=[keys_of(epoch)], output_signature=self._specs)

        return self.through(blocks, self._fields, rest)

    def _fetch(self, keys: np.ndarray) -> Iterator[Block]:
        try:
            starts = range(0, len(keys), self._block)
            blocks = self._service.blocks(functools.partial(self._work, keys), len(starts))
            for start, block in zip(starts, blocks, strict=True):
                expected = keys[start : start + self._block]
                yield from [block] if np.array_equal(block[KEY], expected) else self._redone(expected, block[KEY])
        except PipeError as error:
            raise self.log.fail(error) from None

    @plain_python
    def _work(self, keys: np.ndarray, numbers: Sequence[int]) -> Dataset:
        """What the workers run. The dispatcher deals out the rows of the first tensor."""
        worker, fields = Lowering(self.plan, self.store, self.log, local=False), fields_read(self.plan)
        padded = np.concatenate([keys, np.full(-len(keys) % self._block, -1)]).reshape(-1, self._block)
        nothing = blank(self._specs)

        def block_of(number: Tensor, row: Tensor) -> Dataset:
            block_keys = tf.boolean_mask(row, row >= 0)
            block = {name: read(block_keys % (POSITION_MASK + 1)) for name, read in self._readers.items()}
            for name, spec in block_specs(fields).items():
                block[name].set_shape(spec.shape)
            blocks = tf.data.Dataset.from_tensors(block | {KEY: block_keys})
            if not all(node.in_blocks for node in self._remote):
                blocks = self._stacked(worker.through(lambda _: blocks, fields, self._remote)(None).ignore_errors())
            else:
                for group, stage in worker.stages(fields, self._remote):
                    blocks = stage(lambda _, blocks=blocks: blocks)(None) if group else blocks  # type: ignore[misc]
            whole = blocks.ignore_errors().concatenate(tf.data.Dataset.from_tensors(nothing)).take(1)
            return whole.map(lambda result: (number, result))

        dealt = tf.data.Dataset.from_tensor_slices((np.array(numbers, np.int64), padded[list(numbers)]))
        return dealt.flat_map(block_of)

    def _stacked(self, records: Dataset) -> Dataset:
        def packed(record: Record) -> Record:
            return pack(record, varying(self._fields))

        return records.map(packed).batch(self._block)

    @plain_python
    def _redone(self, keys: np.ndarray, arrived: np.ndarray) -> list[Block]:
        """Runs a short block here, where a bad record can be named, or skipped."""
        plan = self.plan
        records = self.through(
            lambda _: read_source(plan, tf.constant(keys), self._block, self.log), fields_read(plan), self._remote
        )
        with self.log.explaining():
            blocks = list(self._stacked(records(None)).as_numpy_iterator())
        for key in [key for block in blocks for key in block[KEY] if key not in arrived][:1]:
            hint = "Workers need the same files at the same paths, in formats that TensorFlow itself reads."
            message = "a worker could not read this record, but this machine can"
            raise PipeError(plan.table.fault(key & POSITION_MASK, "not-on-service", message, hint))
        return blocks


def _refuse_pillow_only(plan: Plan) -> None:
    def kind(source: str | bytes) -> str | None:
        try:
            return read_header(source).pillow_only
        except ValueError:
            return None

    for node, step in image_decodes(plan):
        inputs = step.inputs(node.before, node.before.fit_rows)
        with ThreadPoolExecutor() as threads:
            while part := list(itertools.islice(inputs, 1024)):
                kinds = threads.map(kind, (source for _, source in part))
                for (position, source), found in zip(part, kinds, strict=True):
                    if found:
                        file, line = (source, None) if isinstance(source, str) else plan.table.locate(position)
                        hint = "Convert such images to RGB JPEG or PNG, or remove `runtime.service`."
                        message = f"only Pillow reads this {found} image, so it cannot be decoded on a service worker"
                        raise refusal("not-on-service", message, file, line, hint=hint)
