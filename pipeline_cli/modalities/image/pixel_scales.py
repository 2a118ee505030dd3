"""Refuses new arrays of pixels that are on another scale than a run's own, such as 0 to 255 after 0 to 1.

Only `uint8` says by its type what white is. For other arrays the run keeps the range of a sample. It cannot know how
that range was made, as by dividing by 255 or by each image's own peak, so nothing is converted.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import BaseModel

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.tensors import parse
from pipeline_cli.learning.runs.parts import RunPart
from pipeline_cli.learning.runs.training_profile import TrainingProfile
from pipeline_cli.modalities.image.kinds import SHORTEST_SIDE, has_pixels, seems_planar
from pipeline_cli.steps.kernels import RecordError

_RECORDS_SAMPLED = 32  # of train; in photos, so many reach both black and white
_OTHER_SCALE = 16  # a ratio of peaks; halfway from one usual scale to the next, which is 255 times as large
_UNEVEN = 4  # a ratio of the highest peak to the median one, past which the values have no ceiling
_OVERSHOOT = 0.25  # of a peak; sharpening and bicubic resizing go less far below black


class PixelScale(BaseModel):
    """The range of one field in a sample of train. A record's peak is its largest absolute value."""

    least: float
    greatest: float
    # The lowest peak, blank records aside.
    darkest: float

    def rules_out(self, least: float, greatest: float) -> bool:
        """Whether a record with this range is on another scale."""
        peak = max(-least, greatest)
        is_larger = peak > _OTHER_SCALE * max(-self.least, self.greatest, 1)
        is_smaller = any(0 < peak <= white < self.darkest / _OTHER_SCALE for white in (1, 255))
        is_centred = self.least >= 0 and least < -_OVERSHOOT * max(greatest, 1)
        return is_larger or is_smaller or is_centred


class _Profile(BaseModel):
    # By the source's field.
    pixel_scales: dict[str, PixelScale] = {}


class PixelScales(RunPart):
    """Keeps the scales in the training profile, and holds new data to them."""

    def profile(self, plan: Plan) -> dict[str, Any]:
        rows = np.sort(plan.rows[:: len(plan.rows) // _RECORDS_SAMPLED + 1])
        scales = {name: scale for name in plan.table.fields if (scale := _scale_of(plan.table, name, rows))}
        return dict(_Profile(pixel_scales=scales)) if scales else {}

    def check_input(self, profile: TrainingProfile, document: Document, plan: Plan) -> None:
        table, targets = plan.table, document.train.targets if document.train else ()
        for name, scale in profile.additions(_Profile).pixel_scales.items():
            if "drift" in document.ignore or name in targets or name not in (plan.fields or ()):
                continue
            for row, least, greatest in _ranges(table, name, np.arange(table.length)):
                if scale.rules_out(least, greatest):
                    was = f"{scale.least:.3g} to {scale.greatest:.5g}"
                    message = f"'{name}' goes from {least:.3g} to {greatest:.5g}, but went from {was} in training"
                    hint = "Scale its pixels as those of training were. If they are right, set `ignore: [drift]`."
                    raise PipeError(table.row_fault(row, "bad-value", message, hint))


def _scale_of(table: Table, name: str, rows: np.ndarray) -> PixelScale | None:
    """None unless the field seems to hold pixels whose type does not tell their scale."""
    field = table.fields[name]
    has_channels = has_pixels(field) or seems_planar(field)
    is_plane = len(field.sizes) == 2 and all(side is None or side >= SHORTEST_SIDE for side in field.shape or ())
    if not ((field.is_float or field.dtype == "uint16") and (has_channels or is_plane)):
        return None
    ranges = np.array([ends for _, *ends in _ranges(table, name, rows) if any(ends) and np.isfinite(ends).all()])
    if not len(ranges):
        return None
    peaks = np.abs(ranges).max(1)
    scale = PixelScale(least=ranges.min(), greatest=ranges.max(), darkest=peaks.min())
    # With two dimensions, only the values tell grey pixels from a table.
    is_grey = scale.least >= 0 and (scale.greatest <= 1 or scale.greatest == 255)
    return scale if (has_channels or is_grey) and peaks.max() <= _UNEVEN * np.median(peaks) else None


def _ranges(table: Table, name: str, rows: np.ndarray) -> Iterator[tuple[int, float, float]]:
    """Each record's row, and its least and greatest value. One that cannot be read is reported in its own turn."""
    for row in rows.tolist():
        with contextlib.suppress(RecordError):
            value = table.fetch(row, [name])[name] if table.fetch else table.columns[name].take(np.array([row]))[0]
            if (array := value if isinstance(value, np.ndarray) else parse(value)).size:
                yield row, float(array.min()), float(array.max())
