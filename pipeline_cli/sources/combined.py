"""The sources `concat` and `zip`, which put the records of other sources end to end or side by side."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.kinds import DATE, VALUE
from pipeline_cli.core.options import SPLITS, SplitName, option
from pipeline_cli.io.locations.failures import Unreachable
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.io.tables.columns import Column, Dense, Text, join
from pipeline_cli.io.tables.table import Origins, Table
from pipeline_cli.sources.base import AnySource, ReadContext, Source


class Combination(Source):
    """The base class of the sources that are made of other sources, their parts."""

    sources: list[AnySource] = option("The parts.", min_length=1)

    def named_splits(self) -> tuple[SplitName, ...]:
        if not any(part.named_splits() for part in self.sources):
            return ()
        found = {split for part in self.sources for split in part.named_splits() or ("train",)}
        return tuple(split for split in SPLITS if split in found)

    def left_out(self) -> list[str]:
        """The files that any part leaves out, each once."""
        return list(dict.fromkeys(file for part in self.sources for file in part.left_out()))

    def roots(self) -> list[str]:
        return [folder for part in self.sources for folder in part.roots()]

    def databases(self) -> list[str]:
        return [database for part in self.sources for database in part.databases()]

    def main_parts(self) -> list[Source]:
        parts = [part for source in self.sources for part in source.main_parts()]
        return [part.model_copy(update={"constants": part.constants | self.constants}) for part in parts]

    def reader_of(self, name: str, fields: Mapping[str, Field]) -> Source:
        naming = [part for part in self.sources if name in part.outline().fields]
        possible = [part for part in self.sources if part.outline().open]
        return (naming or possible or self.sources)[0].reader_of(name, fields)

    def known_fields(self) -> Schema:
        outlines = [part.outline() for part in self.sources]
        fields = {name: field for outline in outlines for name, field in outline.fields.items()}
        return Schema(fields, any(outline.open for outline in outlines))

    def _parts(self, context: ReadContext) -> list[Table]:
        tables = []
        for number, part in enumerate(self.sources):
            try:
                table = part.read(replace(context, is_part=True))
            except SpecError as error:
                raise error.under("sources", number) from None
            except Unreachable:
                raise
            except PipeError as error:
                raise PipeError(*_of_part(number, error.diagnostics)) from None
            tables.append(
                replace(table, faults=_of_part(number, table.faults), remarks=_of_part(number, table.remarks))
            )
        return tables

    def _merged(self, parts: list[Table]) -> Table:
        """The first part's records, with the faults, remarks and files of all."""
        hashes = [part.content_hash for part in parts]
        return replace(
            parts[0],
            key=digest(self.type, [part.key for part in parts]),
            faults=[fault for part in parts for fault in part.faults],
            content_hash=digest(hashes) if any(hashes) else None,
            may_change=any(part.may_change for part in parts),
            lost=sum(part.lost for part in parts),
            remarks=[remark for part in parts for remark in part.remarks],
            inputs=[file for part in parts for file in part.inputs],
            stamps={file: stamp for part in reversed(parts) for file, stamp in part.stamps.items()},
        )


class Concat(Combination):
    """The records of each part, one part after another. All parts have the same fields."""

    type: Literal["concat"]

    def reader_of(self, name: str, fields: Mapping[str, Field]) -> Source:
        # Every part has every field, and `predict` reads as one of them does.
        naming = [part for part in self.sources if fields.keys() <= part.outline().fields.keys()]
        return (naming or self.sources)[0].reader_of(name, fields)

    def read_table(self, context: ReadContext) -> Table:
        parts = self._parts(context)
        for number, part in enumerate(parts):
            if differing := sorted(set(part.fields) ^ set(parts[0].fields)):
                if not part.length and part.faults:
                    raise PipeError(*part.faults)
                message = f"this part and the first differ in the fields {', '.join(differing)}"
                raise SpecError("invalid-value", message, "`constants` can add a field to a part.", ("sources", number))
        fields = {name: _common_field(name, [part.fields[name] for part in parts]) for name in parts[0].fields}
        return replace(
            self._merged(parts),
            fields=fields,
            columns={name: join([part.columns[name] for part in parts], field.dtype) for name, field in fields.items()},
            length=sum(part.length for part in parts),
            splits=_joined_splits(parts),
            origins=_joined_origins(parts),
        )


class Zip(Combination):
    """The parts side by side: in each split, record n has the fields of every part's record n.

    The parts must have the same number of records in each split.
    """

    type: Literal["zip"]

    def read_table(self, context: ReadContext) -> Table:
        parts = self._parts(context)
        table = replace(self._merged(parts), fields={}, columns={})
        if table.faults:
            hint = "No record of a `zip` can be skipped, since the parts would no longer line up."
            raise PipeError(*(replace(fault, hint=hint) for fault in table.faults))
        for number, part in enumerate(parts):
            order = np.arange(table.length)
            for split in SPLITS:
                mine, theirs = len(_rows(part, split)), len(_rows(parts[0], split))
                if mine != theirs:
                    where = f" in {split}" if any(other.splits for other in parts) else ""
                    message = f"this part has {mine:,} records{where}, but the first has {theirs:,}"
                    raise SpecError("length-mismatch", message, at=("sources", number))
                order[_rows(parts[0], split)] = _rows(part, split)
            if (np.diff(order) != 1).any():
                part = replace(part, columns={name: _reordered(column, order) for name, column in part.columns.items()})
                table = replace(table, key=digest(table.key, number, digest_array(order)))
            for name, field in part.fields.items():
                if name in table.fields:
                    raise SpecError("invalid-value", f"two parts have a field '{name}'", at=("sources", number))
                table = table.plus(name, field, part.columns[name])
        return table


def _of_part(number: int, diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    """With their edits moved from the spec's `source` to this part of it."""
    return [
        replace(it, fix=replace(it.fix, at=("source", "sources", number, *it.fix.at[1:]))) if it.fix else it
        for it in diagnostics
    ]


def _rows(table: Table, split: str) -> np.ndarray:
    return table.split_rows.get(split, np.zeros(0, np.int64))


def _reordered(column: Column, order: np.ndarray) -> Column:
    if isinstance(column, Text):
        return column.recoded(column.codes[order])
    # The order is a few long runs, and slices of a mapped file stay on disk.
    firsts = np.cumsum([0, *map(len, column.parts)])
    slices = [
        part[max(run[0] - first, 0) : max(run[-1] + 1 - first, 0)]
        for run in np.split(order, np.flatnonzero(np.diff(order) != 1) + 1)
        for part, first in zip(column.parts, firsts, strict=False)
    ]
    return Dense(*filter(len, slices), dtype=column.dtype.name)


def _common_field(name: str, fields: list[Field]) -> Field:
    first = fields[0]
    classes = first.classes or first.class_names
    for number, other in enumerate(fields):
        can_promote = first.is_static and not {other.dtype, first.dtype} & {"string", "bool"}
        if other.shape != first.shape or not (other.dtype == first.dtype or can_promote):
            message = f"'{name}' is {other} in this part, but {first} in the first"
            raise SpecError("shape-mismatch", message, at=("sources", number))
        if classes and (other.classes or other.class_names) not in (None, classes):
            message = f"the numbers of '{name}' stand for other classes in this part than in the first"
            hint = "Keep the classes' names in the parts, and `categorize` after they are joined."
            raise SpecError("unknown-class", message, hint, ("sources", number))
    dtype = first.dtype if first.is_text else np.result_type(*(str(field.dtype) for field in fields)).name
    if classes and all(field == first for field in fields):
        return first
    if first.kind == DATE and all(field.kind == DATE for field in fields):
        return first
    return Field(dtype, first.shape, first.kind if all(field.kind == first.kind for field in fields) else VALUE)


def _joined_splits(parts: list[Table]) -> dict[str, np.ndarray] | None:
    if not any(part.splits for part in parts):
        return None
    firsts = np.cumsum([0, *(part.length for part in parts[:-1])])
    return {
        split: np.concatenate([first + _rows(part, split) for part, first in zip(parts, firsts, strict=True)])
        for split in SPLITS
        if any(split in (part.splits or ["train"]) for part in parts)
    }


def _joined_origins(parts: list[Table]) -> Origins | None:
    origins = [part.origins for part in parts if part.origins]
    if len(origins) < len(parts):
        return None
    files = [file for origin in origins for file in origin.files]
    sizes = [size for origin in origins for size in origin.sizes]
    return Origins(files, sizes, np.concatenate([origin.rows() for origin in origins]))
