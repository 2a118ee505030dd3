"""Steps that mix each record of a batch with the one before it, and their targets in the same proportion."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Names, Share, option
from pipeline_cli.modalities.image.kinds import Boxes, Mask, one_frame
from pipeline_cli.modalities.image.steps.base import PixelStep, is_clip, need_image
from pipeline_cli.steps.base import Node, Scope, Traits, map_traits
from pipeline_cli.steps.blocks import Record
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordFunction, RecordKernel
from pipeline_cli.steps.randomness import beta_quantiles, random_bits, salts

# Given a batch, the share of each record that stays its own, and two more draws each. Returns the true shares.
Mix = Callable[[Record, np.ndarray, np.ndarray], np.ndarray]


class Mixing(PixelStep):
    """The base of `mixup` and `cutmix`."""

    mixes_records = True
    main = "alpha"
    train_only = True

    alpha: float
    chance: Share = option("The share of records that are mixed.", 1.0)
    fields: Names = option("What is mixed. Other features stay the record's own.", ["image"], min_length=1)
    targets: Names | None = option("Numbers or one-hot vectors to mix alike. By default, `train`'s target.", None)

    @abstractmethod
    def _mix(self, flow: Flow) -> Mix: ...

    def _targets(self, scope: Scope) -> list[str]:
        return list(scope.targets) if self.targets is None else self.targets

    def _masks(self, flow: Flow) -> list[str]:
        return flow.followers(Mask, self.fields)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        if len(flow.batch) != 1:
            raise SpecError("invalid-order", f"'{self.name}' mixes the records of one batch", "Put it after `batch`.")
        if not (targets := self._targets(scope)):
            raise SpecError("missing-key", f"'{self.name}' has no target to mix", "Add `train`, or give `targets`.")
        if boxes := flow.followers(Boxes, self.fields):
            raise SpecError("invalid-value", f"'{self.name}' cannot mix the boxes in '{boxes[0]}'", "Drop them first.")
        written = {name: flow.schema.need(name, ("fields", number)) for number, name in enumerate(self.fields)}
        for name, field in written.items():
            _check_amounts(name, field)
        written |= {name: flow.schema.fields[name] for name in self._masks(flow)}
        for name in targets:
            if name in written:
                continue
            field = flow.schema.need(name, ("targets",))
            _check_amounts(name, field)
            written[name] = field if field.is_float or field.dtype is None else replace(field, dtype="float32")
        return flow.writing(written)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        names = [*self.fields, *self._masks(flow), *self._targets(scope)]
        return map_traits(names, names, random=True, takes="element")

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        salted, quantiles, mix = salts(seed, node.id, 4), beta_quantiles(self.alpha), self._mix(node.before)
        pixels = {*self.fields, *self._masks(node.before)}
        targets = {name: field.dtype for name, field in node.written().items() if name not in pixels}

        def start(keys: np.ndarray) -> RecordFunction:
            def run(number: int, batch: Record, _: Record) -> None:
                draws = random_bits(keys[number], salted) * 2.0**-53
                shares = mix(batch, np.where(draws[:, 0] < self.chance, quantiles(draws[:, 1]), 1), draws[:, 2:])
                for name, dtype in targets.items():
                    batch[name] = _blended(batch[name], shares).astype(dtype)

            return run

        return RecordKernel(start)


def _check_amounts(name: str, field: Field) -> None:
    if field.is_text or (field.classes is not None and not (field.one_hot or field.multi_hot)):
        message = f"'{name}' holds text or the indices of classes, which cannot be mixed"
        raise SpecError("invalid-value", message, f"Put `categorize: {{fields: [{name}], one_hot: true}}` before it.")


def _blended(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    own = shares.astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))
    return values * own + np.roll(values, 1, 0) * (1 - own)


class Mixup(Mixing):
    """Blends each record of a batch with another. A class becomes a share for each class, in every split.

    It follows `batch`. Like `cutmix`, it mixes each record with the one before it, so shuffle first.
    """

    name = "mixup"
    alpha: float = option("Shares come from Beta(alpha, alpha), so a larger one mixes more.", 0.2, ge=0.01, le=100)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        if masks := self._masks(flow):
            raise SpecError("invalid-value", f"the mask '{masks[0]}' cannot be blended", "Use `cutmix`.")
        return super().infer(flow, scope)

    def _mix(self, flow: Flow) -> Mix:
        from pipeline_cli.core.opencv import cv2
        from pipeline_cli.modalities.image.pixels.opencv import in_type

        def mix(batch: Record, shares: np.ndarray, _: np.ndarray) -> np.ndarray:
            # The fields that are not mixed should belong to the larger part.
            shares = np.maximum(shares, 1 - shares)
            for name in self.fields:
                values = batch[name]
                if values.dtype != np.uint8 or values.ndim < 3:
                    batch[name] = in_type(_blended(values, shares), values.dtype)
                    continue
                batch[name] = np.empty(values.shape, np.uint8)
                given, mixed = values.reshape(len(values), 1, -1), batch[name].reshape(len(values), 1, -1)
                for row, share in enumerate(shares.tolist()):
                    cv2.addWeighted(given[row], share, given[row - 1], 1 - share, 0, mixed[row])
            return shares

        return mix


class Cutmix(Mixing):
    """Pastes a rectangle of another image into each of a batch. Masks get it too, and other targets its share."""

    name = "cutmix"
    alpha: float = option("The share of the area comes from Beta(alpha, alpha).", 1.0, ge=0.01, le=100)

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        names = [*self.fields, *self._masks(flow)]
        images = [one_frame(need_image(flow, it, ("fields", 0), takes_frames=is_clip(flow, it))) for it in names]
        if len({field.shape[:2] for field in images if field.is_static and field.shape}) > 1:
            raise SpecError("shape-mismatch", "the fields that share a rectangle need one size", "Resize them.")
        return super().infer(flow, scope)

    def _mix(self, flow: Flow) -> Mix:
        # By field, the index of all its frames, or nothing for an image.
        frames = {name: (slice(None),) if is_clip(flow, name) else () for name in (*self.fields, *self._masks(flow))}
        first = self.fields[0]

        def mix(batch: Record, shares: np.ndarray, places: np.ndarray) -> np.ndarray:
            given = {name: batch[name] for name in frames}
            size = np.array(given[first].shape[1 + len(frames[first]) :][:2])
            sides = np.rint(np.sqrt(1 - shares)[:, None] * size).astype(int)
            starts = (places * (size - sides + 1)).astype(int)
            for name, values in given.items():
                batch[name] = values.copy()
                for row, (top, left, bottom, right) in enumerate(np.hstack([starts, starts + sides]).tolist()):
                    part = (*frames[name], slice(top, bottom), slice(left, right))
                    batch[name][row][part] = values[row - 1][part]
            return np.asarray(1 - sides.prod(1) / math.prod(size))

        return mix
