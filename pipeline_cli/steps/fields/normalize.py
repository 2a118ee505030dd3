"""The step that scales numbers by their mean and deviation in train."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.io.tables.columns import Column, Dense
from pipeline_cli.steps.base import Node, Scope
from pipeline_cli.steps.fields.fitting import FittedStep, holds_single_values
from pipeline_cli.steps.kernels import FieldAllocator


class Normalize(FittedStep):
    """Scales numbers to float32 with mean 0 and deviation 1 in training. Tensors go by their last axis.

    An image goes by its channels, also after `channels_first`. A window's rows share one mean and deviation.
    A number that never varied in training is always 0, since a model has learnt nothing of it.
    """

    name = "normalize"
    purpose = "scale"

    @classmethod
    def unknown_key_hint(cls, key: str) -> str:
        if key in ("mean", "std"):
            return "`normalize` finds these in train. To give your own, use `rescale: {mean: ..., std: ...}`."
        return super().unknown_key_hint(key)

    def _field_after(self, name: str, field: Field, fit: Any, scope: Scope) -> Field:
        if field.is_text:
            raise SpecError("invalid-value", f"'{name}' is text, which cannot be normalised", "Use `categorize`.")
        if field.kind.holds_ids:
            raise SpecError("invalid-value", f"'{name}' holds the ids of {field.kind.noun}, which are no amounts")
        field = field.undated()
        kind = field.apparent_kind
        if fit:
            kind = kind.rescaled(lambda value: (value - fit["mean"][0]) / fit["deviation"][0])
        return replace(field, dtype="float32", kind=kind, scaled="normalize", classes=None, bounds=None)

    def _fit(self, field: Field, chunks: Iterable[np.ndarray]) -> dict[str, Any]:
        has_channels = field.apparent_kind.has_channels(field.shape or ()) and not holds_single_values(field)
        axis = field.kind.channel_axis if field.has_channels_first else -1
        width = field.shape[axis] if field.shape and has_channels else None
        count, mean, squares = np.zeros((3, width or 1))
        for chunk in chunks:
            by_channel = np.moveaxis(chunk, axis, -1) if width else chunk
            values = np.ma.masked_invalid(by_channel.reshape(-1, width or 1).astype(np.float64), copy=False)
            added, their_mean = values.count(0), values.mean(0).filled(0)
            # Merging deviations about each chunk's own mean keeps large values, such as times, accurate.
            share, shift = added / np.maximum(count + added, 1), their_mean - mean
            squares = squares + ((values - their_mean) ** 2).sum(0).filled(0) + shift**2 * count * share
            count, mean = count + added, mean + shift * share
        deviation = np.sqrt(squares / np.maximum(count, 1))
        is_constant = deviation <= np.abs(mean) * 1e-12
        fit = {"mean": mean.tolist(), "deviation": np.where(is_constant, 1, deviation).tolist()}
        if is_constant.any():
            fit["constant"] = is_constant.tolist()
        return fit

    @staticmethod
    def constants(dtype: str, fit: Any) -> tuple[Any, Any]:
        working = np.float32 if dtype in ("uint8", "float16", "float32") else np.float64
        factor = np.where(fit.get("constant", False), 0, 1 / np.array(fit["deviation"]))
        return np.squeeze(fit["mean"]).astype(working), np.squeeze(factor).astype(working)

    def _exported_fit(self, fit: Any) -> dict[str, Any]:
        mean, factor = self.constants("float64", fit)
        return {"mean": mean.tolist(), "factor": factor.tolist()}

    def _apply_to_column(self, column: Column, fit: Any) -> Column:
        assert isinstance(column, Dense)
        mean, factor = self.constants(column.dtype.name, fit)
        return Dense(((column.whole().astype(mean.dtype) - mean) * factor).astype(np.float32))

    def _block_function(self, name: str, fit: Any, node: Node) -> Callable[[np.ndarray, FieldAllocator], np.ndarray]:
        constants = self.constants(str(node.before.schema.fields[name].dtype), fit)
        mean, factor = map(node.after.schema.fields[name].along_channels, constants)

        def normalized(values: np.ndarray, allocate: FieldAllocator) -> np.ndarray:
            result, means, factors = allocate(name, values.shape, np.float32), mean, factor
            if mean.ndim == 1 and values.ndim > 2 and values.size:
                # NumPy is several times slower along three channels than along a whole row.
                means, factors = np.tile(mean, values.shape[-2]), np.tile(factor, values.shape[-2])
                values = values.reshape(-1, len(means))
            written = result.reshape(values.shape)
            centred = np.subtract(values, means, written if mean.dtype == np.float32 else None, dtype=mean.dtype)
            np.multiply(centred, factors, written)
            return result

        return normalized
