"""How alike two images are, by the perceptual hashes and thumbnails with which an audit finds lookalikes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.io.tables.columns import Dense
from pipeline_cli.steps.duplicates.likeness import Likeness
from pipeline_cli.steps.formats.base import FileFormat

# A sketch has the bytes of the hash, and then a thumbnail with so many pixels a side.
_HASH_BYTES = 8
_SIDE = 16
# The likeness of the least alike images that an audit calls copies.
_LIKENESS_IN_AUDIT = 0.8


class Lookalike(Likeness):
    """Finds resized and recompressed copies. OpenCV is imported late, since `validate` asks which fields suit."""

    name = "images"
    width = _HASH_BYTES + _SIDE**2
    # The other fields beside a photo, such as its name, are seldom what is meant.
    rank = 10

    def suits(self, field: Field) -> bool:
        return field.is_raster and field.dtype == "uint8" and not (field.has_frames or field.has_channels_first)

    def suits_files(self, format: type[FileFormat]) -> bool:
        return format.name == "image"

    def sketches(self, records: Sequence[tuple[Any, ...]]) -> np.ndarray:
        from pipeline_cli.modalities.image.audit_checks.images import of_any_depth
        from pipeline_cli.modalities.image.audit_checks.perceptual_hashes import look_of

        sketches = np.zeros((len(records), self.width), np.uint8)
        for sketch, (value,) in zip(sketches, records, strict=True):
            try:
                look = look_of(of_any_depth(value) if isinstance(value, bytes) else value)
            except ValueError:
                # The step that decodes the file reports it.
                continue
            if look:
                sketch[:] = np.frombuffer(look.hash.to_bytes(_HASH_BYTES) + look.thumbnail, np.uint8)
        return sketches

    def candidates(self, sketches: Dense, rows: np.ndarray, groups: np.ndarray, near: float) -> Iterator[np.ndarray]:
        from pipeline_cli.modalities.image.audit_checks.perceptual_hashes import candidate_pairs

        hashes = np.concatenate([part.view(np.uint64)[:, 0] for part in sketches.parts])[rows] ^ groups
        yield candidate_pairs(hashes, hashes)

    def are_alike(self, first: np.ndarray, second: np.ndarray, near: float) -> np.ndarray:
        from pipeline_cli.modalities.image.audit_checks.perceptual_hashes import unlikeness

        earlier, later = (it[:, _HASH_BYTES:].reshape(-1, _SIDE, _SIDE).astype(np.float32) for it in (first, second))
        return unlikeness(later, earlier) <= (1 - near) / (1 - _LIKENESS_IN_AUDIT)


LIKENESSES = [Lookalike()]
