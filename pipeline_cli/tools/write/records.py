"""Takes a split's records from the engine, and cuts them into the jobs that each make one shard."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline_cli.compiler import passes
from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.core.diagnostics import Diagnostic, PipeError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.core.redaction import redacted
from pipeline_cli.core.wording import size_text
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.locations.access import statuses_of
from pipeline_cli.io.tables.columns import objects, to_bytes, to_label
from pipeline_cli.sources.shards.index import FileName
from pipeline_cli.sources.shards.layout import ShardFormat
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block, concatenate, length, pieces, select
from pipeline_cli.steps.decode import path_of
from pipeline_cli.steps.stream.shuffle import Shuffle
from pipeline_cli.tools.write.files import Embedding
from pipeline_cli.tools.write.shard import SIZE, STAMPS
from pipeline_cli.tools.write.steps import DividedSteps

# So many records are measured at once, so that the files of a large block are not all asked for together.
_RECORDS_AT_ONCE = 2**12
_SKIP_HINT = "`on_error: skip` leaves such records out."


def plan_to_write(engine: Engine, steps: DividedSteps, split: str) -> Plan:
    """The steps that are done. Train is then shuffled where it may be, or each shard might hold only one class."""
    planner = engine.planner
    plan = engine.resolved_plan(lambda name: planner.plan(name, steps.done), split).locally()
    if split != "train" or not steps.may_shuffle:
        return plan
    with_shuffle = [*steps.done, ListedStep(Shuffle(), "write:shuffle")]
    shuffled = engine.resolved_plan(lambda name: planner.plan(name, with_shuffle), split).locally()
    # A shuffle that cannot be done on positions would hold every record in memory.
    holds_records = any(node.id == "write:shuffle" for node in passes.optimize(shuffled).nodes)
    return plan if holds_records else shuffled


class Records:
    """The records to write, in blocks that also have each one's SIZE and the STAMPS of its files.

    A field that is to hold files has their addresses here. They are read where the shard is written.
    """

    def __init__(self, engine: Engine, embedding: Embedding, format: ShardFormat) -> None:
        self._engine, self._embedding, self._format = engine, embedding, format

    def shards(self, plan: Plan, shard_bytes: int) -> Iterator[Block]:
        """One block for each shard, within that size unless it is one record. An empty split gives one of none."""
        held: list[Block] = []
        room, is_empty = shard_bytes, True
        for block in self._blocks(plan):
            while length(block):
                is_empty = False
                count = max(int(np.searchsorted(block[SIZE].cumsum(), room, "right")), 0 if held else 1)
                if count:
                    held.append(select(block, slice(count)))
                    room, block = room - int(block[SIZE][:count].sum()), select(block, slice(count, None))
                if length(block):
                    shard, held, room = concatenate(held), [], shard_bytes
                    yield shard
                    del shard
        if held or is_empty:
            yield concatenate(held) if held else {KEY: np.zeros(0, np.int64), SIZE: np.zeros(0, np.int64)}

    def reject(self, key: int, found: Diagnostic) -> None:
        """Leaves a record out if the spec allows that, and otherwise raises PipeError."""
        if self._engine.planner.spec.document.on_error != "skip":
            raise PipeError(replace(found, hint=found.hint or _SKIP_HINT))
        self._engine.log.skip(key & POSITION_MASK, "write", found)

    def _blocks(self, plan: Plan) -> Iterator[Block]:
        for block in self._engine.program(plan).blocks():
            for part in pieces(block, _RECORDS_AT_ONCE):
                yield self._measured(part, plan)

    def _measured(self, block: Block, plan: Plan) -> Block:
        """Without the records that cannot be written."""
        embedding, keys = self._embedding, block[KEY]
        sizes, bad = np.full(len(keys), self._format.overhead()), dict[int, Diagnostic]()

        def note(row: int, code: str, message: str, hint: str | None = None) -> None:
            bad.setdefault(row, plan.table.row_fault(int(keys[row]) & POSITION_MASK, code, message, hint))

        result: Block = {KEY: keys}
        stamps = [""] * len(keys)
        for name, files in embedding.files.items():
            addresses = [path_of(files.root, value) if value else "" for value in block[files.field]]
            for row, status in enumerate(statuses_of(addresses)):
                if not addresses[row]:
                    note(row, "unreadable-file", f"'{files.field}' names no file")
                elif status is None or status.is_folder:
                    bad.setdefault(row, Diagnostic("unreadable-file", "there is no such file", addresses[row]))
                else:
                    sizes[row] += status.size
                    # With no stamp, nothing tells whether it has changed, so its shard is always made anew.
                    stamps[row] += f"{status.stamp or secrets.token_hex(8)};"
            result[name] = objects(list(map(to_bytes, addresses)))
        if embedding.files:
            result[STAMPS] = objects(list(map(to_bytes, stamps)))
        for name, field in embedding.fields.items():
            if name in embedding.files:
                continue
            result[name] = _without_secrets(block[name]) if field.kind == FileName() else block[name]
            sizes += _sizes(result[name], field)
            if field.is_text and field.kind != BYTES and self._format.needs_unicode:
                for row in _not_unicode(result[name], field):
                    note(row, "bad-value", f"'{name}' is not UTF-8 text", "TFRecord and WebDataset hold any bytes.")
        for row in np.flatnonzero(sizes > self._format.largest_record).tolist():
            most = size_text(self._format.largest_record)
            note(row, "limit-exceeded", f"the record has {size_text(sizes[row])}, over the format's limit of {most}")
        for row in sorted(bad):
            self.reject(int(keys[row]), bad[row])
        result[SIZE] = sizes
        return select(result, np.delete(np.arange(len(keys)), list(bad))) if bad else result


def _sizes(values: Any, field: Field) -> np.ndarray | int:
    """The bytes of each record's value."""
    if field.is_text and not field.shape:
        return np.fromiter(map(len, values), np.int64, len(values))
    if field.is_text:
        return np.array([sum(map(len, value.flat)) + value.size for value in values])
    return field.nbytes if field.is_static else np.array([value.nbytes for value in values])


def _not_unicode(values: Any, field: Field) -> list[int]:
    texts = [b" ".join(value.flat) for value in values] if field.shape else values
    return [] if _is_unicode(b" ".join(texts)) else [row for row, text in enumerate(texts) if not _is_unicode(text)]


def _is_unicode(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True


def _without_secrets(names: Any) -> Any:
    """A file's address may have held a password or a signature."""
    if isinstance(names, list):
        return list(map(_without_secrets, names))
    return objects([to_bytes(redacted(str(to_label(name)))) for name in names.flat]).reshape(names.shape)
