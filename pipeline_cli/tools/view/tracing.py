"""Follows one record through every stop, by its position: back to what it was made from, and on to what it becomes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline_cli.steps.mixing.mix_parts import MixParts, PlacedPart
from pipeline_cli.tools.view.epochs import Epoch, Orders
from pipeline_cli.tools.view.jobs import Progress
from pipeline_cli.tools.view.reading import Records, Shown
from pipeline_cli.tools.view.stops import Stop

_MOST_SHOWN = 6  # of the records that one has become at a stop, or was made from


@dataclass(frozen=True)
class Passage:
    """What has become of the record at one stop. With nothing `shown`, the stop drops it, unless it `is_too_far`."""

    stop: Stop
    shown: Sequence[Shown] = ()
    count: int = 0
    is_too_far: bool = False
    # The other records that went into it here, as they were at the stop before.
    partners: Sequence[Shown] = ()


def trace(
    stops: Sequence[Stop], start: Stop, position: int, epoch: int, orders: Orders, progress: Progress
) -> Iterator[Passage]:
    """For the record that has this position at `start`, with this epoch's draws. It ends where the record does."""
    before = start
    for stop, positions in _positions(stops, start, position).items():
        reads_others = bool(stop.node and stop.node.traits.reads_others)
        records = Records(stop.engine, stop.plan, notes_partners=reads_others)
        # Each pass of a `repeat` has the draws of an epoch of its own.
        found = Epoch(stop, records, epoch // stop.flow.passes, orders, progress).with_positions(
            positions, epoch, 1 if reads_others else min(_MOST_SHOWN, records.most_at_once)
        )
        if found is None:
            yield Passage(stop, is_too_far=True)
            continue
        partners = records_with(before, list(dict.fromkeys(records.partners))[:_MOST_SHOWN])
        yield Passage(stop, *found, partners=partners)
        if not any(it.record for it in found[0]):
            return
        before = stop


def records_with(stop: Stop, keys: Sequence[int]) -> list[Shown]:
    """The records with these keys or positions, in order, each made by itself. Any that is left out is missing."""
    if not len(keys):
        return []
    return Records(stop.engine, stop.plan).alone(np.asarray(keys, np.int64))


def _positions(stops: Sequence[Stop], start: Stop, position: int) -> dict[Stop, np.ndarray]:
    """The record's positions at each stop on its way. That leads through one part of a mix."""
    stops = [stop for stop in stops if not stop.is_skipped]
    first = stops.index(start)
    found, own, part = {}, np.array([position]), start.part
    for stop in reversed(stops[: first + 1]):
        if stop.part in (None, part):
            found[stop] = own
            if stop.node and isinstance(stop.node.step, MixParts):
                part = list(stop.plan.parts)[stop.node.step.mixture.owners(own)[0]]
                own = own - _placed(stop, part).shift
            elif expansion := stop.node and stop.node.scope.expansion:
                own = expansion.made_from(own)
    found, own = dict(reversed(found.items())), np.array([position])
    for stop in stops[first + 1 :]:
        if stop.part in (None, part):
            if stop.node and isinstance(stop.node.step, MixParts):
                own = own + _placed(stop, str(part)).shift
            elif expansion := stop.node and stop.node.scope.expansion:
                own = expansion.made_of(own)
            found[stop] = own
    return found


def _placed(mix: Stop, part: str) -> PlacedPart:
    assert mix.node and isinstance(mix.node.step, MixParts)
    return mix.node.step.mixture.parts[list(mix.plan.parts).index(part)]
