"""Works out which records of each part an epoch of a mix has, from the epoch's number alone.

A part's records take turns in one fixed, random order. An epoch goes on where the last one stopped, and starts the
order again at its end. With the order c a b, and a quota of 2, the epochs have c a, then b c, then a b.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from pipeline_cli.steps.blocks import EPOCH_SHIFT, EPOCHS, KEYS_AT_ONCE, PARTS, POSITION_BITS
from pipeline_cli.steps.randomness import sorted_by_hash

# Going round a circle by this share of it leaves the most even gaps after any number of steps.
_GOLDEN = Fraction(6180339887, 10**10)


@dataclass(frozen=True, eq=False)
class DrawnPart:
    """The records of one part that a mix draws from."""

    # Their positions in the part, and what to add to those for their positions in the mix.
    rows: np.ndarray
    shift: int
    weight: float
    salt: int

    @cached_property
    def _order(self) -> np.ndarray:
        return np.add(sorted_by_hash(self.rows, self.salt), self.shift, dtype=np.int32, casting="unsafe")

    def keys(self, before: int, turns: range) -> np.ndarray:
        """Some turns of an epoch that follows `before` others. A record that comes again has its copy's number."""
        size = len(self.rows)
        start = (before + turns.start) % size
        rest = self._order[start : start + len(turns)]
        keys = np.resize(np.concatenate([rest, self._order[: min(start, len(turns) - len(rest))]]), len(turns))
        if turns.stop <= size:
            return keys
        return keys + (np.arange(turns.start, turns.stop) // size % PARTS << POSITION_BITS)


@dataclass(frozen=True, eq=False)
class Shares:
    """Divides epochs of `records` records among parts."""

    parts: Sequence[DrawnPart]
    records: int

    @cached_property
    def per_epoch(self) -> list[Fraction]:
        """Each part's records in an epoch. One that is no whole number is rounded up in just its share of epochs."""
        # As the spec spells them, so that 0.1 is a tenth.
        weights = [Fraction(str(part.weight)) for part in self.parts]
        return [self.records * weight / sum(weights) for weight in weights]

    def before(self, epoch: int) -> list[int]:
        """How many records each part has given in all earlier epochs.

        The parts' exact quotas lie end to end on a line, and each gets the whole numbers that it covers. So all get
        their quota rounded up or down, and the sum is right. Each epoch slides the line by a fraction of one, in steps
        that visit every offset that matters once before any comes again.
        """
        scale = math.lcm(*(quota.denominator for quota in self.per_epoch))
        step = next(it for it in itertools.count(round(scale * _GOLDEN)) if math.gcd(it, scale) == 1)
        ends = itertools.accumulate((int(quota * scale) for quota in self.per_epoch), initial=scale // 2)
        totals = [_sum_of_floors(epoch, step, end, scale) for end in ends]
        return [later - earlier for earlier, later in itertools.pairwise(totals)]

    def keys(self, epoch: int, *, spread: bool = True) -> Iterator[np.ndarray]:
        """The epoch's keys, a stretch at a time. Within one, each part's are spread evenly, or else come together.

        A part with a quota of 4 comes at 1/8, 3/8, 5/8 and 7/8 of the epoch.
        """
        before = self.before(epoch)
        quotas = [end - start for start, end in zip(before, self.before(epoch + 1), strict=True)]
        stretches = -(-self.records // KEYS_AT_ONCE)
        for stretch in range(stretches):
            keys, places = [], []
            for part, earlier, quota in zip(self.parts, before, quotas, strict=True):
                # The turns whose places lie in the stretch.
                start, stop = ((2 * quota * it + stretches - 1) // (2 * stretches) for it in (stretch, stretch + 1))
                if start < stop:
                    keys.append(part.keys(earlier, range(start, stop)))
                    if spread:
                        places.append(np.arange(start + 0.5, stop) / quota)
            if keys:
                joined = np.concatenate(keys, dtype=np.int64) + (epoch % EPOCHS << EPOCH_SHIFT)
                yield joined[np.argsort(np.concatenate(places), kind="stable")] if spread else joined


def _sum_of_floors(count: int, step: int, start: int, divisor: int) -> int:
    """The sum of `(start + step * n) // divisor` for n below `count`, in as many rounds as Euclid's algorithm takes."""
    total = 0
    while count:
        total += step // divisor * (count * (count - 1) // 2) + start // divisor * count
        step, start = step % divisor, start % divisor
        # What is left counts the points of a grid under a line, and they are now counted along the other axis.
        count, start = divmod(step * count + start, divisor)
        step, divisor = divisor, step
    return total
