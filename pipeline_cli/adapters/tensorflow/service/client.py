"""The trainer's side: sends keys to the workers, and completes what they send back."""

from __future__ import annotations

import functools
import itertools
import json
import secrets
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf

from pipeline_cli.adapters.tensorflow.datasets import map_on_reader_thread, without_autograph
from pipeline_cli.adapters.tensorflow.service.fetching import Service
from pipeline_cli.adapters.tensorflow.service.recipes import can_travel, write_recipe
from pipeline_cli.adapters.tensorflow.service.worker import DONE, FAILED, REFUSAL, TOKEN, UNREAD
from pipeline_cli.compiler.passes.common import is_recordwise
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import Diagnostic, PipeError, notices
from pipeline_cli.core.frameworks import Dataset, Tensor
from pipeline_cli.engine.bad_records import RecordFailure
from pipeline_cli.engine.fusing import fused
from pipeline_cli.engine.work import Op, Work
from pipeline_cli.io.store.store import Store
from pipeline_cli.steps.blocks import KEY, Block, in_multiples, length, pieces, unpack
from pipeline_cli.steps.kernels import RecordError

_SLOW_BLOCK_RECORDS = 32  # in one request for slow steps, so that several workers share a batch
# The keys of one request travel in its graph, so an endless or very long epoch takes several.
_MOST_KEYS_AT_ONCE = 2**20


class Workers:
    """The service's workers, as the engine's Remote for one plan."""

    def __init__(self, plan: Plan, store: Store, address: str, timeout: float) -> None:
        # Widening is left to the trainer, since it would multiply the bytes that are sent.
        sent = list(itertools.takewhile(lambda node: is_recordwise(node) and can_travel(node), plan.nodes))
        while sent and sent[-1].traits.widens and sent[-1].traits.reads == sent[-1].traits.writes:
            sent.pop()
        self.nodes, self._plan, self._service = sent, plan, Service(address, timeout)
        # The name is new each time, so that workers look at files and code afresh.
        self._recipe, self._name = write_recipe(plan, sent, store), secrets.token_hex(16)
        is_slow = any(node.traits.takes != "batch" for node in (*plan.stored, *sent))
        self._size = min(plan.block, _SLOW_BLOCK_RECORDS) if is_slow else plan.block
        self._are_usable = True

    def blocks(self, keys: Iterator[Block], check_interrupt: Callable[[], None]) -> Iterator[Block]:
        parts = (part[KEY] for block in in_multiples(keys, self._size) for part in pieces(block, self._size))
        while asked := list(itertools.islice(parts, _MOST_KEYS_AT_ONCE // self._size)):
            answered = 0
            for block in self._answers(asked, check_interrupt):
                answered += 1
                if length(block):
                    yield block
            yield from ({KEY: part, DONE: np.full(len(part), UNREAD)} for part in asked[answered:])

    def _answers(self, parts: list[np.ndarray], check_interrupt: Callable[[], None]) -> Iterator[Block]:
        """One for each part, unless the workers turn out not to be ours."""
        if not self._are_usable:
            return
        try:
            for data in self._service.answers(functools.partial(self._work, parts), len(parts), check_interrupt):
                block = unpack(data)
                if REFUSAL in block:
                    raise PipeError(*(Diagnostic(**json.loads(text)) for text in block[REFUSAL]))
                yield block
        except PipeError as error:
            if f"callback with key={TOKEN}" not in str(error):
                raise
            self._are_usable = False
            notices.warning("Running the steps here: a worker was not started by this release's `pipe service`.")

    @without_autograph
    def _work(self, parts: list[np.ndarray], numbers: Sequence[int]) -> Dataset:
        """What the workers run. The dispatcher deals out the rows of the first tensors."""
        rows = np.full((len(numbers), self._size), -1)
        for row, number in zip(rows, numbers, strict=True):
            row[: len(parts[number])] = parts[number]

        def call(number: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
            return number, tf.raw_ops.PyFunc(input=[self._name, self._recipe, keys], token=TOKEN, Tout=[tf.uint8])[0]

        dealt = tf.data.Dataset.from_tensor_slices((np.array(numbers, np.int64), rows))
        return dealt.interleave(
            lambda *row: map_on_reader_thread(tf.data.Dataset.from_tensors(row), call),
            num_parallel_calls=tf.data.AUTOTUNE,
            deterministic=False,
        )

    def completing(self, locally: Op) -> Op:
        nodes = [*self._plan.stored, *self.nodes]

        @functools.cache
        def rest(done: int) -> Op:
            if done < len(nodes):
                notices.warning("Running '%s' here: a worker lacks its code, or has another version.", nodes[done].step)
            return fused(nodes[done:], self._plan.seed)

        def complete(block: Block, work: Work) -> Block:
            block = dict(block)
            done = int(block.pop(DONE)[0])
            if done != UNREAD:
                return rest(done)(block, work)
            failed = block[KEY][block.pop(FAILED, slice(0))].tolist()
            result = locally(block, work)
            unconfirmed = [key for key in failed if key not in [failure.key for failure in work.skipped]]
            if work.fatal or not unconfirmed:
                return result
            message = "a worker could not read this record, but this machine can"
            hint = "Workers need the same files at the same paths."
            work.fatal = RecordFailure(nodes[0], unconfirmed[0], RecordError(message, "not-on-service", hint))
            return {KEY: block[KEY][:0]}

        return complete
