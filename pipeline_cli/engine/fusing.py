"""Joins the kernels of neighbouring maps and filters into one function on a block, called an op."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline_cli.compiler.passes.common import is_recordwise
from pipeline_cli.core import buffers
from pipeline_cli.core.fields import Field
from pipeline_cli.engine.bad_records import RecordFailure
from pipeline_cli.engine.plugin_kernels import kernel_of
from pipeline_cli.engine.work import Op, Work, allocate_new, chained
from pipeline_cli.io.store.mapping import is_mapped
from pipeline_cli.io.tables.columns import Column, Dense
from pipeline_cli.io.tables.tensors import parse
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import (
    KEY,
    OK,
    POSITION_MASK,
    Block,
    Record,
    concatenate,
    elements,
    first_keys,
    length,
    pieces,
    select,
    uniform_runs,
)
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator, RecordError, RecordFunction, RecordKernel

_LARGE_BYTES = 2**22  # per value; a block of such would take a gigabyte
# What a kernel raises because of a record's values.
_RECORD_ERRORS = (RecordError, ValueError, IndexError, TypeError, OverflowError)


def reading(columns: Mapping[str, Column], fields: Mapping[str, Field], later: Sequence[Node]) -> Op:
    """Adds the source's fields to a block of keys."""
    final = left_alone(fields, later)

    def read(block: Block, work: Work) -> Block:
        positions, allocate = block[KEY] & POSITION_MASK, work.allocator(final)
        values: Block = {}
        for name, field in fields.items():
            column = columns[name]
            if not field.is_static:
                values[name] = list(map(parse, column.take(positions)))
            elif isinstance(column, Dense):
                values[name] = column.take(positions, allocate(name, (len(positions), *field.sizes), column.dtype))
            else:
                values[name] = column.take(positions)
        return block | values

    return read


def left_alone(names: Iterable[str], later: Sequence[Node]) -> frozenset[str]:
    """Those of the fields that come out of the later nodes as they went in."""
    changed = (_gone_after(node) | (node.traits.writes or frozenset()) for node in later)
    return frozenset(names).difference(*changed)


def _gone_after(node: Node) -> frozenset[str]:
    return frozenset({*node.before.schema.fields, *node.after.schema.fields} - node.passed_on().keys())


def fused(nodes: Sequence[Node], seed: int, later: Sequence[Node] = ()) -> Op:
    """One op that applies the nodes' kernels in turn, with as few copies as it can.

    A block kernel is called once, on whole columns. Neighbouring record kernels share one loop, which finishes a record
    before it begins the next, and so do all kernels between which large values pass. A field's last writer is given
    its place in the batch itself, unless one of the `later` nodes, which follow before the batch is whole, changes it.
    An error is traced to its record, and noted in the call's `Work`.
    """
    ops: list[Op] = []
    # The ops since large values began to pass between them.
    with_large_values: list[Op] = []
    done = 0
    for run in _runs(nodes, seed):
        done += len(run)
        final = left_alone((name for node, _ in run for name in node.written()), [*nodes[done:], *later])
        last, kernel = run[-1]
        op = _by_record(run, final) if isinstance(kernel, RecordKernel) else _by_block(last, kernel, final)
        if is_recordwise(last):
            op = _inside_batches(op)
        if _passes_large_values(last):
            with_large_values.append(op)
        elif with_large_values:
            ops.append(_one_at_a_time(chained([*with_large_values, op])))
            with_large_values = []
        else:
            ops.append(op)
    return chained([*ops, *with_large_values])


def _runs(nodes: Sequence[Node], seed: int) -> Iterator[list[tuple[Node, Any]]]:
    """The nodes with their kernels. Neighbouring record kernels form one run, and a block kernel is its own."""
    kernels = [(node, kernel_of(node, seed)) for node in nodes]
    groups = itertools.groupby(kernels, lambda pair: (isinstance(pair[1], RecordKernel), is_recordwise(pair[0])))
    for (is_by_record, _), group in groups:
        if is_by_record:
            yield list(group)
        else:
            yield from ([pair] for pair in group)


def _passes_large_values(node: Node) -> bool:
    rasters = [field for field in node.passed_on().values() if field.is_raster]
    return any(not field.is_static or field.nbytes > _LARGE_BYTES for field in rasters)


def _one_at_a_time(op: Op) -> Op:
    """For steps between which large values pass. A block of those would be held whole."""

    def apply(block: Block, work: Work) -> Block:
        earlier_fatal, parts = work.fatal, []
        with work.in_new_arrays():
            for part in pieces(block, 1):
                result = op(part, work)
                if length(result):
                    parts.append(result)
                if work.fatal is not earlier_fatal:
                    break
        return concatenate(parts, buffers.empty) if parts else select(block, slice(0))

    return apply


def _by_record(run: Sequence[tuple[Node, RecordKernel]], final: frozenset[str]) -> Op:
    """One loop over a block's records for all these kernels. No later node changes the `final` fields."""
    nodes = [node for node, _ in run]
    gone = frozenset().union(*map(_gone_after, nodes)) - nodes[-1].passed_on().keys()
    writers = {name: node for node in nodes for name in node.written() if name not in gone}
    results = {
        name: (node.written() if is_recordwise(node) else node.written_elements())[name]
        for name, node in writers.items()
    }
    # For each node, the fields of fixed size that it writes last, and so may write straight into the result.
    last_writes = [
        [name for name in results if writers[name] is node and results[name].is_static and results[name].shape]
        for node in nodes
    ]
    reads = [node.before.schema.fields if node.traits.reads is None else node.traits.reads for node in nodes]
    inputs = frozenset[str]().union(*reads)
    starts = [_start_of(kernel, nodes, place) for place, (_, kernel) in enumerate(run)]
    pictures = [name for name, field in results.items() if _can_be_gathered(field)]

    def apply(block: Block, work: Work) -> Block:
        began, count, allocate = time.perf_counter(), length(block), work.allocator(final)
        for _, kernel in run:
            kernel.fetch_ahead(block)
        written: Block = {
            name: allocate(name, (count, *field.sizes), field.array_type) if field.is_static else [None] * count
            for name, field in results.items()
        }
        # These are made at once, since each large value in between would push Python out of the CPU's cache.
        records = _rows({name: values for name, values in block.items() if name in inputs}, count)[::-1]
        slots = [_rows({name: written[name] for name in names}, count) for names in last_writes]
        steps = list(zip(nodes, [start(block) for start in starts], slots, strict=True))
        kept: list[int] = []
        # By field, the results of the first records, for as long as each is a part of a stored value, as a crop is.
        views: dict[str, list[np.ndarray]] = {name: [] for name in pictures}
        for number in range(count):
            work.check_wanted()
            record, slot = records.pop(), len(kept)
            try:
                for node, function, places in steps:  # noqa: B007
                    function(number, record, places[slot])
            except _RECORD_ERRORS as cause:
                if work.survives(RecordFailure(node, int(first_keys(block)[number]), cause, not is_recordwise(node))):
                    continue
                break
            for name, values in written.items():
                if isinstance(values, list):
                    values[slot] = np.asarray(record[name], results[name].array_type)
                elif name in views and len(views[name]) == slot and is_mapped(record[name]):
                    views[name].append(record[name])
                elif record[name] is not slots[-1][slot].get(name):
                    values[slot] = record[name]
            kept.append(number)
        for name, parts in views.items():
            if parts:
                _gather(parts, written[name][: len(parts)])
        rest = {name: values for name, values in block.items() if name not in gone and name not in written}
        work.slow_seconds += time.perf_counter() - began
        if len(kept) == count:
            return rest | written
        return select(rest, np.array(kept, np.int64)) | select(written, slice(len(kept)))

    return apply


def _can_be_gathered(field: Field) -> bool:
    return field.is_static and field.dtype == "uint8" and field.sizes[2:] in ((1,), (3,), (4,)) and field.nbytes > 0


def _gather(parts: Sequence[np.ndarray], out: np.ndarray) -> None:
    """Copies them in one call. NumPy would let go of the GIL for each, and then wait to get it back."""
    from pipeline_cli.core.opencv import cv2

    rows = out.reshape(-1, *out.shape[2:])
    joined = cv2.vconcat(parts, rows)
    # OpenCV would rather make a new array than refuse one of another shape.
    assert joined is rows


def _start_of(kernel: RecordKernel, nodes: Sequence[Node], place: int) -> Callable[[Block], RecordFunction]:
    """A kernel may do less if its inputs are in the block, and the first node to use its result also replaces that."""
    node, written = nodes[place], nodes[place].written().keys()
    has_inputs = not any(_uses(node, earlier.written()) for earlier in nodes[:place])
    user = next((later for later in nodes[place + 1 :] if _uses(later, written)), None)
    if has_inputs and user and written <= user.written().keys() and (start := kernel.before(user)):
        return start
    return lambda block: kernel.start(block[KEY])


def _uses(node: Node, names: Iterable[str]) -> bool:
    return node.traits.reads is None or not {*node.traits.reads, *node.written()}.isdisjoint(names)


def _rows(block: Block, count: int) -> list[Record]:
    return list(elements([block])) if block else [{} for _ in range(count)]


def _by_block(node: Node, kernel: BlockKernel, final: frozenset[str]) -> Op:
    """One call of the kernel for each run of records of the same shapes."""
    gone, reads, is_slow = _gone_after(node), node.traits.reads, node.traits.costly
    outputs = [name for name in node.written() if name not in gone]
    if node.traits.kind == "filter":
        outputs.append(OK)
    final = frozenset(name for name, field in node.written().items() if name in final and field.is_static)

    def results(part: Block, start: int, allocate: FieldAllocator, work: Work) -> Iterator[tuple[range, Block | None]]:
        """Rows with their results. A part that fails is halved down to the record, and None is a fatal failure."""
        try:
            found = kernel.run(part, allocate)
        except _RECORD_ERRORS as cause:
            if length(part) < 2:
                if not work.survives(RecordFailure(node, int(first_keys(part)[0]), cause, not is_recordwise(node))):
                    yield range(0), None
                return
        else:
            yield range(start, start + length(part)), {name: found[name] for name in outputs}
            return
        half = length(part) // 2
        yield from results(select(part, slice(half)), start, allocate_new, work)
        yield from results(select(part, slice(half, None)), start + half, allocate_new, work)

    def all_results(block: Block, work: Work) -> Iterator[tuple[range, Block]]:
        given = {name: values for name, values in block.items() if reads is None or name in reads or name == KEY}
        start = 0
        for part in [given] if kernel.takes_lists else uniform_runs(given):
            work.check_wanted()
            for rows, found in results(part, start, work.allocator(final) if part is given else allocate_new, work):
                if found is None:
                    return
                yield rows, found
            start += length(part)

    def apply(block: Block, work: Work) -> Block:
        began, parts = time.perf_counter(), list(all_results(block, work))
        if is_slow:
            work.slow_seconds += time.perf_counter() - began
        rest = {name: values for name, values in block.items() if name not in gone}
        if sum(len(rows) for rows, _ in parts) < length(block):
            rest = select(rest, np.array([row for rows, _ in parts for row in rows], np.int64))
        if not parts:
            return rest
        rest |= concatenate([found for _, found in parts], buffers.empty)
        if OK not in rest:
            return rest
        is_kept = rest.pop(OK)
        return rest if is_kept.all() else select(rest, np.flatnonzero(is_kept))

    return apply


def _inside_batches(op: Op) -> Op:
    """Lets an op on records take batches, by flattening them. It may stop early, but must not skip a record."""

    def apply(block: Block, work: Work) -> Block:
        if np.ndim(block[KEY][0]) == 0:
            return op(block, work)
        parts, earlier_fatal = [], work.fatal
        for part in uniform_runs(block):
            lead = part[KEY].shape
            size = math.prod(lead[1:])
            records = {name: it.reshape(lead[0] * size, *it.shape[len(lead) :]) for name, it in part.items()}
            done = op(records, work)
            if batches := length(done) // size:
                arrays = {name: np.asarray(values[: batches * size]) for name, values in done.items()}
                parts.append({name: it.reshape(batches, *lead[1:], *it.shape[1:]) for name, it in arrays.items()})
            if work.fatal is not earlier_fatal:
                break
        return concatenate(parts, buffers.empty) if parts else select(block, slice(0))

    return apply
