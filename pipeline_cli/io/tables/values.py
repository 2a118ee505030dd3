"""Python values, as JSON and YAML give them, turned into cells."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline_cli.io.tables.cells import CellKind, Cells, spelling
from pipeline_cli.io.tables.columns import Text, objects

_MIXED = "mixes lists with single values, or lists of different depths"
_IRREGULAR = "holds a list of mappings, or of lists whose lengths differ"


class UnfitValue(ValueError):
    """A value that no column can hold, with its row among those that were given."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


def cells_of(values: Sequence[Any], *, as_text: bool = False) -> Cells:
    """`None` is a missing value. Numbers among text, or too long for int64, make the column text."""
    types = set(map(type, values)) - {type(None)}
    if not types:
        return Cells.absent(len(values))
    if dict in types:
        raise UnfitValue([type(value) for value in values].index(dict), "holds a mapping where a value should be")
    if list in types:
        return _lists(values, as_text)
    if not as_text and (types == {bool} or types <= {int, float}):
        dtype = _exact_dtype(values, types)
        if dtype is not None:
            missing = np.array([value is None for value in values])
            return Cells.of_numbers(np.array([value or 0 for value in values], dtype), missing)
    return Cells(Text.of(map(spelling, values)), CellKind("bytes" if types == {bytes} else "text"))


def _exact_dtype(values: Sequence[Any], types: set[type]) -> type | None:
    """The dtype for booleans or numbers, or None if it would change a whole number."""
    if bool in types:
        return bool
    if float in types:
        return np.float64 if all(abs(value) <= 2**53 for value in values if type(value) is int) else None
    return np.int64 if all(-(2**63) <= (value or 0) < 2**63 for value in values) else None


def unfit_values(values: Sequence[Any], depth: int | None = None) -> dict[int, str]:
    """The cause for each row that `cells_of` cannot take. Lists should be `depth` deep, or as deep as most are."""
    causes, depths, empty = {}, {}, []
    for row, value in enumerate(values):
        if value == []:
            empty.append(row)
        elif value is not None:
            array = np.array(value, object)
            if {list, dict} & set(map(type, array.ravel().tolist())):
                causes[row] = _IRREGULAR
            else:
                depths[row] = array.ndim
    if depth is None:
        depth = Counter(depths.values()).most_common(1)[0][0] if depths else 1
    causes |= {row: _MIXED for row, found in depths.items() if found != depth}
    return causes if depth else causes | dict.fromkeys(empty, _MIXED)


def spread(cells: Cells, rows: Sequence[int], length: int) -> Cells:
    """A column of `length` with the cells at `rows`, and the last cell, which is missing, everywhere else."""
    sources = np.full(length, len(rows))
    sources[rows] = np.arange(len(rows))
    values, missing = cells.values, None if cells.missing is None else cells.missing[sources]
    if isinstance(values, list):
        return Cells([values[source] for source in sources.tolist()], cells.kind, missing)
    taken = values.recoded(values.codes[sources]) if isinstance(values, Text) else values[sources]
    return Cells(taken, cells.kind, missing)


def _lists(values: Sequence[Any], as_text: bool) -> Cells:
    shapes: dict[int, tuple[int, ...]] = {}
    leaves = []
    if not isinstance(next(value for value in values if value is not None), list):
        raise UnfitValue([type(value) for value in values].index(list), "mixes lists with single values")
    for row, value in enumerate(values):
        if value is None or value == []:
            continue
        array = np.array(value, object)
        if not array.ndim or (shapes and array.ndim != len(next(iter(shapes.values())))):
            raise UnfitValue(row, _MIXED)
        flat = array.ravel().tolist()
        if {list, dict} & set(map(type, flat)):
            raise UnfitValue(row, _IRREGULAR)
        shapes[row] = array.shape
        leaves += flat
    if not leaves:
        return Cells.absent(len(values))
    inner = cells_of(leaves, as_text=as_text)
    leaf = inner.kind.field
    if leaf.is_text and not isinstance(inner.values, Text):
        inner = cells_of(leaves, as_text=True)
    elif inner.kind.gaps:
        inner = Cells.of_numbers(np.asarray(inner.stored_as(replace(leaf, dtype="float64"))))
    kind = functools.reduce(CellKind.widen, (replace(inner.kind, shape=shape) for shape in set(shapes.values())))
    kind = replace(kind, gaps=len(shapes) < len(values))
    content = inner.values
    if kind.field.is_static:
        shape = (len(values), *next(iter(shapes.values())))
        if isinstance(content, Text):
            return Cells(content.recoded(content.codes.reshape(shape)), kind)
        return Cells(np.reshape(content, shape), kind)
    joined = content.words(content.codes) if isinstance(content, Text) else np.asarray(content)
    bounds = itertools.accumulate(map(math.prod, shapes.values()), initial=0)
    pieces = (joined[start:end] for start, end in itertools.pairwise(bounds))
    arrays = {row: piece.reshape(shape) for (row, shape), piece in zip(shapes.items(), pieces, strict=True)}
    return Cells([arrays[row] if row in arrays else objects([]) for row in range(len(values))], kind)
