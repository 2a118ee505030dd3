"""Joins a batch that has fewer records than there are ranks to its neighbour, so that no rank's part is empty."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.core.options import Scalar
from pipeline_cli.engine.order import Place
from pipeline_cli.steps.blocks import KEY, Block, length, pieces, select


@dataclass(frozen=True)
class ShortBatches:
    """How one plan's short batches are joined. Each joins the batch before it, or the next if it comes first.

    With 2 ranks, batches of 4, 4 and 1 records become batches of 4 and 5.
    """

    plan: Plan
    ranks: int
    # By field, what batches of different shapes are padded with, if not with zeros.
    pad_values: Mapping[str, Scalar]

    @classmethod
    def of(cls, plan: Plan, ranks: int) -> ShortBatches | None:
        """None if the plan's batches cannot be joined. Raises ValueError if none has a record for every rank."""
        flow, lengths = plan.result, plan.result.batch_lengths
        if flow.batch_sizes[0] < ranks:
            raise ValueError(
                f"`batch` is the size across all ranks, so it should be {ranks} or more; got {flow.batch_sizes[0]}"
            )
        if lengths is not None and len(lengths) and lengths.max() < ranks:
            raise _too_small(plan, int(lengths.max()), ranks)
        if lengths is None and flow.count.exact and flow.count.size is not None:
            # The number of batches is promised, and nothing tells how many of them are short.
            return None
        pad_values: dict[str, Scalar] = {}
        shapes_vary = False
        for node in plan.nodes:
            shapes_vary |= node.traits.pads or bool(node.before.batch and node.traits.may_reshape)
            if node.traits.pads:
                pad_values |= getattr(node.step, "pad_values", {})
            elif shapes_vary and not all(field.is_static for field in node.written().values()):
                # Nothing tells what this step would have made of more padding.
                return None
        return cls(plan, ranks, pad_values)

    def count(self) -> int:
        """How many batches are left, of a plan whose count is exact."""
        lengths = self.plan.result.batch_lengths
        assert lengths is not None
        return int(np.count_nonzero(lengths >= self.ranks))

    def joined(self, runs: Iterator[Block], place: Place) -> Iterator[tuple[Block, int]]:
        """Runs of batches of one shape, each with the number of given batches that one of its batches stands for."""
        held: list[Block] = []
        has_enough = False
        try:
            for run in runs:
                if run[KEY].shape[1] < self.ranks:
                    held += pieces(run, 1)
                    if not has_enough and self.plan.result.count.size is None and len(held) > self.ranks:
                        raise _too_small(self.plan, run[KEY].shape[1], self.ranks)
                    continue
                if held and not has_enough:
                    held, run = [*held, select(run, slice(1))], select(run, slice(1, None))
                has_enough = True
                if not length(run):
                    continue
                if held:
                    yield self._as_one(held)
                if length(run) > 1:
                    yield select(run, slice(-1)), 1
                held = [select(run, slice(-1, None))]
        except PipeError:
            # What came before the failure is still due.
            if has_enough:
                yield self._as_one(held)
            raise
        if held and not has_enough and not place.elements:
            raise _too_small(self.plan, held[0][KEY].shape[1], self.ranks)
        if held:
            yield self._as_one(held)

    def _as_one(self, batches: list[Block]) -> tuple[Block, int]:
        if len(batches) == 1:
            return batches[0], 1
        return {name: self._stacked(name, [batch[name] for batch in batches]) for name in batches[0]}, len(batches)

    def _stacked(self, name: str, arrays: list[np.ndarray]) -> np.ndarray:
        blank = self.pad_values.get(name, "" if arrays[0].dtype == object else 0)
        sizes = map(max, zip(*(array.shape[2:] for array in arrays), strict=True))
        result = np.empty((1, sum(array.shape[1] for array in arrays), *sizes), arrays[0].dtype)
        result.fill(blank.encode() if isinstance(blank, str) else blank)
        start = 0
        for array in arrays:
            result[:, start:][tuple(map(slice, array.shape))] = array
            start += array.shape[1]
        return result


def _too_small(plan: Plan, records: int, ranks: int) -> ValueError:
    return ValueError(
        f"the split '{plan.split}' has too few records for {ranks} ranks: {records}. Use fewer ranks, or `pad=True`."
    )
