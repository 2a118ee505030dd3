"""A fitted step learns its values from the `train` records that reach it.

`fill`, `normalize`, `categorize`, `multi_hot` and `tokenize` are fitted. The values come from the source's columns
where possible. Otherwise, as with pixels or a function's output, fitting makes an extra pass for each field. All shards
of a `shard` fit the same values.
"""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.io.tables.columns import Column, Dense
from pipeline_cli.steps.base import FieldsStep, Node, ReadPass, Scope, Traits, map_traits
from pipeline_cli.steps.blocks import KEY, Block, in_multiples, pieces
from pipeline_cli.steps.flow import Flow, LazyColumn
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator

# How much is fitted at once. It decides how sums are rounded, so a change would move fitted values.
_CHUNK_BYTES = 2**24


class Gathered(Dense):
    """A column of the index that gives, for each record, the values of another `column` in several rows."""

    column: Dense

    @abstractmethod
    def covered(self, rows: np.ndarray) -> np.ndarray:
        """The rows of `column` that any of these records gathers, each once."""

    @abstractmethod
    def over(self, column: Dense) -> Gathered:
        """The same rows of another column."""


class FittedStep(FieldsStep):
    """A step that learns something of each of its fields from train, and then applies that in every split."""

    @abstractmethod
    def _field_after(self, name: str, field: Field, fit: Any, scope: Scope) -> Field:
        """Raises SpecError if the field does not suit the step. `fit` is None until it is known."""

    @abstractmethod
    def _fit(self, field: Field, chunks: Iterable[np.ndarray]) -> Any:
        """What it learns of one field, as JSON can hold it."""

    @abstractmethod
    def _apply_to_column(self, column: Column, fit: Any) -> Column:
        """A whole column of the index after the step, so that later filters and fits need not run it."""

    @abstractmethod
    def _block_function(self, name: str, fit: Any, node: Node) -> Callable[[np.ndarray, FieldAllocator], np.ndarray]:
        """What it does to the values of one field in a block."""

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        functions = {name: self._block_function(name, node.scope.learned[name], node) for name in self.fields}
        return BlockKernel(
            lambda block, allocate: {name: apply(block[name], allocate) for name, apply in functions.items()}
        )

    def _fit_column(self, field: Field, column: Column, rows: np.ndarray) -> Any:
        step = max(1, _CHUNK_BYTES // field.nbytes)
        return self._fit(field, (column.take(rows[start : start + step]) for start in range(0, len(rows), step)))

    def learns(self) -> Literal["values"] | None:
        return "values"

    def learn(self, flow: Flow) -> Any:
        self.infer(flow, Scope())
        fields = self.named_fields(flow)
        if not flow.fits_on_index or not all(name in flow.index and field.is_static for name, field in fields):
            return None
        return {name: self._fit_rows(field, flow.index[name](), flow.fit_rows) for name, field in fields}

    def _fit_rows(self, field: Field, column: Column, rows: np.ndarray) -> Any:
        """A row counts once, however many records gather it."""
        if not isinstance(column, Gathered):
            return self._fit_column(field, column, rows)
        field = replace(field, shape=(field.shape or ())[1:], over_rows=False)
        return self._fit_column(field, column.column, column.covered(rows))

    def _index_column(self, lazy: LazyColumn, fit: Any) -> Column:
        column = lazy()
        if not isinstance(column, Gathered):
            return self._apply_to_column(column, fit)
        values = self._apply_to_column(column.column, fit)
        assert isinstance(values, Dense)
        return column.over(values)

    def learn_by_running(self, flow: Flow, blocks: ReadPass) -> Any:
        def chunks(name: str, field: Field) -> Iterator[np.ndarray]:
            """Their sizes decide how sums are rounded, so they do not follow the blocks'."""
            alone: Iterable[Block] = ({KEY: block[KEY], name: block[name]} for block in blocks())
            if flow.batch or not field.is_static:
                return (value for block in alone for value in block[name])
            size = max(1, min(1024, _CHUNK_BYTES // field.nbytes))
            return (np.asarray(part[name]) for block in in_multiples(alone, size) for part in pieces(block, size))

        return {name: self._fit(field, chunks(name, field)) for name, field in self.named_fields(flow)}

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        fields, index = {}, {}
        for number, (name, field) in enumerate(self.named_fields(flow)):
            fit = (scope.learned or {}).get(name)
            try:
                fields[name] = self._field_after(name, field, fit, scope)
            except SpecError as error:
                raise error.under("fields", number) from None
            if fit is not None and name in flow.index and holds_single_values(fields[name]):
                index[name] = functools.partial(self._index_column, flow.index[name], fit)
        return flow.writing(fields, index)

    def exported_options(self, node: Node) -> dict[str, Any]:
        # Any `values` that the spec gives are among the fitted ones.
        options = {key: value for key, value in super().exported_options(node).items() if key != "values"}
        return options | {"fitted": {name: self._exported_fit(node.scope.learned[name]) for name in self.fields}}

    def _exported_fit(self, fit: Any) -> Any:
        return fit

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        widens = any(field.is_raster for _, field in self.named_fields(flow))
        return map_traits(self.fields, self.fields, takes="batch", widens=widens)


def holds_single_values(field: Field) -> bool:
    """Whether it has one value for each record, or for each of the rows that it goes over."""
    return field.shape is not None and len(field.shape) == (1 if field.over_rows else 0)
