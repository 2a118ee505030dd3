"""The step that replaces missing values."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field, Label
from pipeline_cli.core.options import Scalar, option
from pipeline_cli.io.tables.columns import Column, Dense, Text, objects, to_bytes, to_label
from pipeline_cli.steps.base import Node, Scope
from pipeline_cli.steps.fields.fitting import FittedStep
from pipeline_cli.steps.kernels import FieldAllocator

_MOST_BYTES_IN_MEMORY = 2**27


class Fill(FittedStep):
    """Replaces missing values: NaN and infinity with the training median, and empty text with the commonest text.

    In a spec with a `window`, a gap takes the last value that its own series had, wherever there is one.
    """

    name = "fill"
    purpose = "fill"
    strategy: Literal["median", "mean"] | None = option(
        "What of all of train replaces a missing number. If this is given, series are not told apart.", None
    )
    value: Scalar | None = option("A fixed value to use instead.", None)

    @property
    def follows_series(self) -> bool:
        """Whether a gap takes its series' last value, if the spec has a `window`."""
        return self.strategy is None and self.value is None

    def _field_after(self, name: str, field: Field, fit: Any, scope: Scope) -> Field:
        if isinstance(self.value, str) and field.dtype not in ("string", None):
            raise SpecError("invalid-value", f"'{name}' is {field.dtype}, but the fill value is text")
        return replace(field, filled=True)

    def _fit(self, field: Field, chunks: Iterable[np.ndarray]) -> Label:
        if self.value is not None:
            return str(self.value) if field.is_text else self.value
        if field.is_text:
            counts = Counter(word for chunk in chunks for word in chunk.flat if word)
            return to_label(min(counts, key=lambda word: (-counts[word], word), default=b""))
        present = (chunk[np.isfinite(chunk)].astype(np.float64) for chunk in chunks)
        return _mean(present) if self.strategy == "mean" else _median(present)

    def _apply_to_column(self, column: Column, fit: Any) -> Column:
        if isinstance(column, Text):
            return Text.coded(column.codes, [word or to_bytes(fit) for word in column.words()])
        return Dense(_filled(column.whole(), fit))

    def _block_function(self, name: str, fit: Any, node: Node) -> Callable[[np.ndarray, FieldAllocator], np.ndarray]:
        return lambda values, _: _filled(values, fit)


def _filled(values: np.ndarray, fit: Any) -> np.ndarray:
    if values.dtype == object:
        return np.where(values.astype(bool), values, objects([to_bytes(fit)]))
    return np.where(np.isfinite(values), values, values.dtype.type(fit)) if values.dtype.kind == "f" else values


def _mean(chunks: Iterable[np.ndarray]) -> float:
    total, count = 0.0, 0
    for values in chunks:
        total, count = total + float(values.sum()), count + len(values)
    return total / max(count, 1)


def _median(chunks: Iterable[np.ndarray]) -> float:
    """Of all the values. Those that would crowd memory wait on disk."""
    with tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY) as spool:
        size = sum(spool.write(values.data) for values in chunks)
        spool.seek(0)
        if size > _MOST_BYTES_IN_MEMORY:
            return float(np.median(np.memmap(spool, np.float64, "r+"), overwrite_input=True))
        return float(np.median(np.frombuffer(spool.read()))) if size else 0.0
