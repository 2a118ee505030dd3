"""The step that scales each window by its own level, so that one model serves series of any size."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Name, Positive, option
from pipeline_cli.modalities.time.linear_forecast import linear_forecast
from pipeline_cli.steps.base import Node, Purpose, ReadPass, Scope, Step, Traits, map_traits
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Block
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator
from pipeline_cli.steps.randomness import sorted_by_hash

# A calm window says too little of how far its series may move, so its scale also has this share of its mean...
_SHARE_OF_MEAN = 0.1
# ...but no more than this many times its spread, or a series that lies far from zero would seem not to move.
_MOST_SPREADS = 2
# The rows of a window in its linear forecast, which solves a system of this size.
MOST_LAGS = 512
# The values that the fit looks at, which keeps it under a second.
_VALUES_SAMPLED = 2**21


class ScaleWindow(Step):
    """Centres each window on its own mean and divides it by its own scale. `train` adds it for a target's past.

    The scale is the window's mean absolute deviation, plus a tenth of its absolute mean up to twice that deviation.
    A constant window's follows from how far those in train then moved. A model's forecast is `level + scale * output`.

    `level` is a first forecast: the classical methods that do best on `train`, corrected by a linear fit. The model
    learns what that leaves over, by default with `loss: mae`. So a series a thousand times as large gets a forecast a
    thousand times as large, and zeros, negative values and constant series need no care. Predictions, scores and
    exported models are in the data's own units.

    Other windows are normalised by one mean and deviation from `train`. So is the target's if you write `normalize` for
    it after `window`, which suits one series whose level itself tells something. A window in a part of a `mix` is not
    scaled, and gets no `mase`.
    """

    name = "scale_window"
    main = "field"

    field: Name = option("A window of numbers, with no gaps, whose `FIELD_next` is there too.")
    level: Name = option("The field for a linear forecast from the window, which is fitted on train.", "level")
    scale: Name = option("The field for the scale.", "scale")
    season: Positive = option("The steps in a cycle, which the linear forecast may repeat.", 1)

    @property
    def _future(self) -> str:
        return f"{self.field}_next"

    def adds(self) -> Sequence[str]:
        return self.level, self.scale

    def fields_for(self, *purposes: Purpose) -> Sequence[str]:
        return [self.field] if "scale" in purposes else ()

    def lineage(self, node: Node) -> dict[str, frozenset[str]]:
        return dict.fromkeys(node.written(), frozenset([self.field]))

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        past, future = (flow.schema.need(name, ("field",)) for name in (self.field, self._future))
        if past.dtype and (past.is_text or not past.over_rows or len(past.shape or ()) != 1):
            raise SpecError("invalid-value", f"'{self.field}' is {past}, not a window of numbers", at=("field",))
        if len({self.field, self._future, self.level, self.scale}) < 4:
            raise SpecError("invalid-value", "`level` and `scale` each need a field of their own")
        scaled = replace(past, dtype="float32", scaled="normalize", bounds=None)
        level, scale = Field("float32", future.shape or (1,)), Field("float32", ())
        return flow.writing({self.field: scaled, self.level: level, self.scale: scale})

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        # Only fitting reads what follows.
        reads = [self.field] if scope.learned else [self.field, self._future]
        return map_traits(reads, [self.field, *self.adds()], takes="batch")

    def learns(self) -> Literal["values"]:
        return "values"

    def learn(self, flow: Flow) -> Any:
        self.infer(flow, Scope())
        if not (flow.fits_on_index and self.field in flow.index and self._future in flow.index):
            return None
        rows = self._sample(flow)
        return self._fit(*(flow.index[name]().take(rows) for name in (self.field, self._future)))

    def learn_by_running(self, flow: Flow, blocks: ReadPass) -> Any:
        rows, fields = self._sample(flow), flow.schema.fields
        parts = {name: [np.zeros((0, *fields[name].sizes))] for name in (self.field, self._future)}
        for block in blocks():
            is_chosen = np.isin(block[KEY] & POSITION_MASK, rows)
            for name, values in parts.items():
                values.append(block[name][is_chosen])
        return self._fit(*map(np.concatenate, parts.values()))

    def _sample(self, flow: Flow) -> np.ndarray:
        """At random, since every so-manyth window might always end on one weekday."""
        rows, width = flow.fit_rows, sum(sum(flow.schema.fields[it].sizes) for it in (self.field, self._future))
        return sorted_by_hash(rows, 0)[: _VALUES_SAMPLED // width + 1]

    def _fit(self, windows: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        targets = (targets if targets.ndim > 1 else targets[:, None]).astype(np.float64)
        targets[np.isinf(targets)] = np.nan
        is_usable = np.isfinite(windows).all(1) & np.isfinite(targets).any(1)
        windows, targets = windows[is_usable].astype(np.float64), targets[is_usable]
        mean, scale = _mean_and_scale(windows)
        moves, has_varied = np.nanmean(abs(targets - mean), 1, keepdims=True), scale[:, 0] > 0
        after_zeros, is_constant = moves[(scale == 0) & (mean == 0)], (scale == 0) & (mean != 0)
        # Bounded, so that one jump from nearly nothing does not decide it.
        after_constants = np.minimum(moves[is_constant] / abs(mean[is_constant]), 1)
        given, wanted = ((it - mean)[has_varied] / scale[has_varied] for it in (windows[:, -MOST_LAGS:], targets))
        kernel, bias = linear_forecast(given, wanted, self.season)
        return {
            "scale_of_zeros": float(after_zeros.mean()) if len(after_zeros) else 0.0,
            "share_of_constant": float(after_constants.mean()) if len(after_constants) else 0.0,
            "kernel": kernel.round(7).tolist(),
            "bias": bias.round(7).tolist(),
        }

    def exported_options(self, node: Node) -> dict[str, Any]:
        return super().exported_options(node) | {"fitted": node.scope.learned}

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        fit = node.scope.learned
        kernel, bias = np.array(fit["kernel"]), np.array(fit["bias"])

        def run(block: Block, _: FieldAllocator) -> Block:
            windows = block[self.field].astype(np.float64)
            mean, scale = _mean_and_scale(windows)
            scaled = (windows - mean) / np.where(scale, scale, np.inf)
            # Not `@`, whose sums are rounded differently for each number of records.
            level = mean + scale * (np.einsum("...r,rh->...h", scaled[..., -len(kernel) :], kernel) + bias)
            of_constant = np.where(mean, abs(mean) * fit["share_of_constant"], fit["scale_of_zeros"])
            found = {self.field: scaled, self.level: level, self.scale: np.where(scale, scale, of_constant)[..., 0]}
            return {name: values.astype(np.float32) for name, values in found.items()}

        return BlockKernel(run)


def _mean_and_scale(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each with a last axis of 1. A constant window has a scale of exactly 0."""
    last = windows[..., -1:]
    mean = last + (windows - last).mean(-1, keepdims=True)
    spread = abs(windows - mean).mean(-1, keepdims=True)
    return mean, spread + np.minimum(abs(mean) * _SHARE_OF_MEAN, spread * _MOST_SPREADS)
