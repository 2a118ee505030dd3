"""Finds pages and single records in one epoch, as a loader would give it."""

from __future__ import annotations

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline_cli.steps.blocks import EPOCH_SHIFT, KEY, POSITION_MASK, Block, Stream, length, uniform_runs
from pipeline_cli.tools.view.jobs import Progress
from pipeline_cli.tools.view.reading import Records, Shown
from pipeline_cli.tools.view.stops import Stop

# The most keys that are listed of a stream that repeats, unless one pass has more. An endless one has no last page.
_KEYS_OF_REPEATS = 2**24
_KEYS_OF_ENDLESS = 2**12
_ORDERS_KEPT = 4  # at 8 bytes a record, and a sort to work one out again

# Which records of a block are wanted.
Test = Callable[[Block], np.ndarray]


@dataclass(frozen=True)
class Search:
    """What is looked for: by position, where the index can tell, and else by a test of each record."""

    keep: np.ndarray | None = None
    test: Test | None = None


@dataclass(frozen=True)
class Slice:
    """The records of a page. It covers those from `start` up to `end` of the `total`, if that is known."""

    shown: Sequence[Shown]
    start: int
    end: int
    total: int | None
    # Whether those numbers also count records that turn out to be left out, or not to match.
    counts_others: bool = False
    # How many bad records a search passed over, since it could not test them.
    untested: int = 0


@dataclass(frozen=True)
class _Order:
    """An epoch's keys, and the place at which each batch ends, if the keys alone tell that."""

    keys: np.ndarray
    ends: np.ndarray

    def batch_of(self, place: int) -> int | None:
        return int(self.ends.searchsorted(place, "right")) if len(self.ends) else None

    def keys_of(self, batch: int) -> np.ndarray:
        return self.keys[self.ends[batch - 1] if batch else 0 : self.ends[batch]]


class Orders:
    """The orders that were last asked for. Stops between which no step reorders share one."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, _Order] = OrderedDict()
        self._lock = threading.Lock()

    def of(self, stop: Stop, records: Records, epoch: int) -> _Order:
        plan = records.plan
        steps = tuple(node.id for node in (plan.expanded_by, *plan.on_positions) if node)
        key = stop.whole, steps, epoch
        with self._lock:
            self._kept[key] = self._kept.pop(key) if key in self._kept else _listed(records, epoch)
            if len(self._kept) > _ORDERS_KEPT:
                self._kept.popitem(last=False)
            return self._kept[key]


def _listed(records: Records, epoch: int) -> _Order:
    plan = records.plan
    flows = [plan.source, *(node.after for node in plan.on_positions)]
    one_pass = max(flow.count.bound // flow.passes for flow in flows)
    most = max(one_pass, _KEYS_OF_ENDLESS if flows[-1].count.size is None else _KEYS_OF_REPEATS)
    keys, sizes, count = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], 0
    for found in (run[KEY] for block in records.order(epoch) for run in uniform_runs(block)):
        keys.append(found.ravel())
        if found.ndim > 1:
            sizes.append(np.full(len(found), found.shape[1]))
        if (count := count + found.size) >= most:
            break
    return _Order(np.concatenate(keys), np.concatenate(sizes).cumsum())


def _only(keys: np.ndarray) -> Stream:
    return lambda epoch: iter([{KEY: keys}])


class Epoch:
    """The records at one stop in one epoch."""

    def __init__(self, stop: Stop, records: Records, number: int, orders: Orders, progress: Progress) -> None:
        self._stop, self._records, self._number, self._orders, self._progress = stop, records, number, orders, progress

    def positions(self) -> np.ndarray | None:
        """Those of all its records, unless only running can tell."""
        if self._records.may_drop or not self._records.is_keyed:
            return None
        return self._orders.of(self._stop, self._records, self._number).keys & POSITION_MASK

    def page(self, cursor: int, size: int, search: Search, *, backwards: bool = False) -> Slice:
        """The records from the cursor on, or those just before it."""
        records = self._records
        if not records.is_keyed:
            return self._streamed_page(max(cursor - size, 0) if backwards else cursor, size, search)
        order = self._orders.of(self._stop, records, self._number)
        places = range(len(order.keys))
        due = places if search.keep is None else np.flatnonzero(search.keep[order.keys & POSITION_MASK])
        total, cursor = len(due), min(cursor, len(due))
        due = due[:cursor][::-1] if backwards else due[cursor:]
        shown, done, chunk, untested = list[Shown](), 0, size, 0
        while done < len(due) and len(shown) < size:
            self._progress("Searching" if search.test else "Reading records", done, len(due) if done else 0)
            part = np.asarray(due[done : done + chunk])
            covered = len(part)
            for found in self._at(order, part, search.test):
                if search.test and found.fault:
                    untested += 1
                    continue
                shown.append(found)
                if len(shown) == size:
                    covered = part.tolist().index(found.place) + 1
                    break
            done += covered
            chunk = min(2 * chunk, records.most_at_once)
        start, end = (cursor - done, cursor) if backwards else (cursor, cursor + done)
        return Slice(shown[::-1] if backwards else shown, start, end, total, end - start > len(shown), untested)

    def with_positions(self, positions: np.ndarray, key_epoch: int, most: int) -> tuple[Sequence[Shown], int] | None:
        """Some of the records that have these positions, and their number. None if they lie too far into a stream."""

        def test(block: Block) -> np.ndarray:
            return np.isin(block[KEY] & POSITION_MASK, positions) & (block[KEY] >> EPOCH_SHIFT == key_epoch)

        if not self._records.is_keyed:
            return self._streamed_with(positions, test, most)
        order = self._orders.of(self._stop, self._records, self._number)
        places = np.flatnonzero(test({KEY: order.keys}))
        shown, done = list[Shown](), 0
        while done < len(places) and len(shown) < most:
            self._progress("Following the record")
            shown += self._at(order, places[done : done + most])
            done += most
        return shown[:most], len(shown) + len(places[done:])

    def _at(self, order: _Order, places: np.ndarray, test: Test | None = None) -> list[Shown]:
        """Those of the records at these places that are bad, or are left in and pass the test, in the same order."""
        records, keys = self._records, order.keys[places]
        ranks = dict(zip(keys.tolist(), range(len(keys)), strict=True))
        batches = np.unique(order.ends.searchsorted(places, "right")) if records.tail else ()
        found, bad = list[Shown](), list[Shown]()
        for unit in [order.keys_of(batch)[None] for batch in batches] if records.tail else [keys]:
            for block in records.blocks(_only(unit), 0, bad, lambda _: None):
                for flat, _ in records.unbatched(block):
                    is_wanted = np.isin(flat[KEY], keys) & (test(flat) if test else True)
                    found += [records.shown(flat, row) for row in np.flatnonzero(is_wanted).tolist()]
        found += [it for it in bad if it.key in ranks]
        found.sort(key=lambda it: ranks[it.key])
        placed = [(it, int(places[ranks[it.key]])) for it in found]
        return [replace(it, place=place, batch=order.batch_of(place)) for it, place in placed]

    def _stream(self, bad: list[Shown], total: int) -> Iterator[tuple[Block, int, Callable[[int], Shown]]]:
        """From the epoch's start: each block of records, its first place, and what shows one of its rows."""
        records, place, batches, read = self._records, 0, 0, 0

        def tick(count: int) -> None:
            nonlocal read
            self._progress("Reading the epoch from its start", read, total)
            read += count

        def shown(block: Block, place: int, batch: int, size: int, row: int) -> Shown:
            return records.shown(block, row, place + row, batch + row // size if size else None)

        for block in records.blocks(records.order, self._number, bad, tick):
            for flat, size in records.unbatched(block):
                yield flat, place, functools.partial(shown, flat, place, batches, size)
                place, batches = place + length(flat), batches + (size and length(flat) // size)

    def _streamed_page(self, start: int, size: int, search: Search) -> Slice:
        shown, bad, count, end = list[Shown](), list[Shown](), 0, start + size
        is_search, untested = search.test or search.keep is not None, 0
        for block, _, show in self._stream(bad, 0 if is_search else end):
            rows = np.arange(length(block))
            if is_search:
                rows = rows[search.test(block) if search.test else search.keep[block[KEY] & POSITION_MASK]]  # type: ignore[index]
            if start <= count < end:
                shown += [] if is_search else bad
                untested += len(bad) if is_search else 0
            bad.clear()
            shown += map(show, rows[max(start - count, 0) : max(end - count, 0)].tolist())
            if (count := count + len(rows)) > end:
                return Slice(shown, start, end, None, untested=untested)
        if is_search:
            return Slice(shown, min(start, count), count, count, untested=untested + len(bad))
        return Slice([*shown, *bad], min(start, count), count, count)

    def _streamed_with(self, positions: np.ndarray, test: Test, most: int) -> tuple[Sequence[Shown], int] | None:
        shown, bad, farthest = list[Shown](), list[Shown](), 16 * self._records.most_at_once
        for block, place, show in self._stream(bad, farthest):
            rows = np.flatnonzero(test(block))
            # The parts of one record come together.
            if shown and not len(rows):
                break
            shown += map(show, rows.tolist())
            if place > farthest and not shown:
                return None
        shown += [it for it in bad if it.position in positions]
        return shown[:most], len(shown)
