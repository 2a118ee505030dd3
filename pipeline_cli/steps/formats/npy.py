"""The format `npy`: one NumPy array, as `numpy.save` writes it."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.io.store.mapping import map_bytes
from pipeline_cli.io.tables.npy import array_view
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.formats.base import Codec, array_of_numbers, bytes_of
from pipeline_cli.steps.formats.raw import ArrayFormat
from pipeline_cli.steps.kernels import conformed


class NpyFormat(ArrayFormat):
    """Reads an array whose type and shape are learned from some of the files, unless they are given."""

    name = "npy"
    noun = ".npy file"
    suffixes = (".npy",)
    signature = re.compile(re.escape(np.lib.format.MAGIC_PREFIX))

    def result(self, scope: Scope) -> Field:
        learned = scope.learned or {}
        shape = learned.get("shape") if self.shape is None else self.shape
        return Field(self.dtype or learned.get("dtype"), None if shape is None else tuple(shape))

    def codec(self, scope: Scope) -> Codec:
        output, field = self.output, self.result(scope)
        return lambda content: conformed(output, _decode(content), field)

    def encoded(self, value: Any, scope: Scope) -> bytes:
        np.save(file := io.BytesIO(), array_of_numbers(value))
        return file.getvalue()

    @property
    def learns_from_files(self) -> bool:
        return True

    def learn(self, sources: Iterator[str | bytes]) -> dict[str, Any] | None:
        """The type of the first array of numbers, with the dimensions that all of its rank agree on."""
        found = [(array.dtype.name, array.shape) for array in _arrays_of_numbers(sources)]
        if not found:
            return None
        dtype, first_shape = found[0]
        axes = zip(*(shape for _, shape in found if len(shape) == len(first_shape)), strict=True)
        return {"dtype": dtype, "shape": [axis[0] if len(set(axis)) == 1 else None for axis in axes]}


def _arrays_of_numbers(sources: Iterator[str | bytes]) -> Iterator[np.ndarray]:
    for source in sources:
        with contextlib.suppress(OSError, ValueError, EOFError):
            is_on_disk = isinstance(source, str) and os.path.isfile(source)
            data = map_bytes(os.fsdecode(source)) if is_on_disk else np.frombuffer(bytes_of(source), np.uint8)
            if (array := array_view(data)[0]).dtype.kind in "biuf":
                yield array


def _decode(content: bytes) -> np.ndarray:
    return array_view(np.frombuffer(content, np.uint8))[0].copy()
