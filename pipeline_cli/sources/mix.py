"""The source `mix`, which reads its parts' tables. The planner runs each part's steps, and draws from the results."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from pipeline_cli.core.diagnostics import Diagnostic, PipeError, SpecError
from pipeline_cli.core.edits import Edit, KeyPath
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.kinds import CONSTANT, VALUE
from pipeline_cli.core.options import Name, Options, SplitName, Weight, invalid, option
from pipeline_cli.core.wording import alternatives
from pipeline_cli.io.locations.failures import Unreachable
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import Column, Dense, Text, join, to_bytes
from pipeline_cli.io.tables.joining import WIDEST_COPIED, Piece, joined
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.tensors import serialize
from pipeline_cli.sources.base import AnySource, ReadContext, Source
from pipeline_cli.sources.combined import Concat
from pipeline_cli.steps.base import PREDICT
from pipeline_cli.steps.blocks import POSITION_MASK
from pipeline_cli.steps.parsing import AnyStep

# The field that names each record's part. It is of a kind that is no model's feature by default.
PART = "part"
_PART_FIELD = Field("string", kind=CONSTANT)


class Part(Options):
    """One part of a mix."""

    source: AnySource = option("Where its records come from.")
    weight: Weight = option("Its share of train, relative to the other weights. With 0, it is only held out.", 1.0)
    transforms: list[AnyStep] = option("Steps for its records alone, which run before they are mixed.", [])


class Mix(Source):
    """Records of several parts, in the shares of their weights, with the field `part`. Each part is split first.

    A part has a `source`, which is any but another mix, its own `transforms`, and a `weight`, which is 1 by default. A
    part with the weight 0 is only in the held-out splits.

    ### An epoch of a mix

    - Each part's share is spread evenly: at 3 to 1, every four records hold one of the second part. A share that is not
      a whole number is rounded up in some epochs and down in others, so a share of 0.1 records comes once in ten
      epochs.
    - A part's records take turns in one random order, which the seed and the part's name fix.
    - A record that comes several times in one epoch gets other random draws each time, for up to 16,384 copies.
    - An epoch follows from its number alone, so `set_epoch`, `repeat`, resuming and ranks read nothing to get there.
    - With `on_error: skip`, a bad record loses its turn, and its part falls short by that much.

    In the JSON of `pipe count`, each split has `parts: {NAME: {records, per_epoch, passes}}`.

    ### Splits of a mix

    - Held-out splits take each record once, one part after another.
    - `stratify`, `group`, `key` and `order_by` name fields of each part's source, before its steps. With `order_by`,
      each part is divided at its own dates.
    - A split that a part names itself, as in `path: {train: ..., test: ...}`, stays as named. `split` makes the others
      from the part's `train`.
    - What two parts share lies in one split and one fold: a value of `group` or `key`, a row of a file, or a file that
      a source lists or that `decode` opens, in a part or after the mix. Masks are not compared, nor are paths that only
      a function gives. `pipe audit` finds copies under other names.
    - A named held-out split decides where a shared record lies, and otherwise the earlier part does. So a new last part
      moves no record of the others, unless it names held-out records that they have too, or links records that they had
      in different splits.

    ### Steps in a part

    - Steps that set or choose fields work as anywhere, and each part has its own random draws.
    - Fitted steps, such as `normalize`, are fitted on that part's `train`.
    - `filter`, `take` and `skip` choose the part's records, and the shares stay exact. A filter on decoded values or on
      a function's result is run once beforehand, so it cannot follow a random step.
    - `shuffle` gives one fixed order, so `shuffle` and then `take` keeps a random sample.
    - `window` goes over the part's own rows, and cannot follow the mix.
    - After `explode`, `tile` or `flat_map`, the weights are shares of the records that these make.
    - `batch`, `repeat`, `balance`, `shard` and `cache` are refused.

    After their steps, the parts must have the same fields, types, shapes and classes. A size that varies agrees with
    any size.

    ### Steps after a mix

    A fitted step sees each record of `train` once, whatever the weights. `mosaic` draws its partners in the shares of
    the weights. `cache` is refused in `train`, since it would keep the first epoch for ever.

    A `filter` or an `explode` here changes the shares, and the count then differs between epochs. The loader has no
    `len`, and `pipe count --exact` gives the count of epoch 0, with `exact: false` and `varies: true` in JSON.

    The store keeps what `decode` gives, in the parts or after them. If no part has a random step, a function or
    `rescale`, one entry holds the whole mix, with the `resize` that follows it. Otherwise each part has an entry, and a
    batch takes a read from each, which is slower.

    ### New data for a mix

    New data for `predict`, `evaluate` and an exported `serve_records` belongs to the first part that has a weight, or
    to `predict_as`. It is read as that part's source is, and goes through that part's steps and then the spec's own. If
    the parts' steps differ, `predict` and `evaluate` say so. New data need not have the field `part`.
    """

    type: Literal["mix"]
    parts: dict[Name, Part] = option("Each part, by its name.", min_length=1)
    records: int | None = option(
        "The records in an epoch of train. By default, as many as the parts have.", None, gt=0, le=POSITION_MASK
    )
    predict_as: Name | None = option("The part whose source and steps read new data. By default, the first.", None)

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if not any(part.weight for part in self.parts.values()):
            raise invalid("all the weights are 0", at=("parts",))
        if self.predict_as is not None and self.predict_as not in self.parts:
            hint = alternatives(self.predict_as, self.parts, "parts")
            raise invalid(f"there is no part '{self.predict_as}'", hint, at=("predict_as",))
        return self

    @property
    def predicted_part(self) -> str:
        """The part that new data is taken to be of."""
        return self.predict_as or next(name for name, part in self.parts.items() if part.weight)

    @property
    def has_unlike_steps(self) -> bool:
        """Whether it matters which part new data is of, and the spec does not say."""
        used = [[step for step in part.transforms if step.applies_to(PREDICT)] for part in self.parts.values()]
        used = [[step for step in steps if not step.selects_records] for steps in used]
        is_fitted = any(step.learns() == "values" for steps in used for step in steps)
        return self.predict_as is None and len(used) > 1 and (is_fitted or any(steps != used[0] for steps in used))

    def retyped_in_new_data(self, fields: Collection[str]) -> dict[str, str]:
        """Of a run's fields, those whose type in the part for new data is another, each with the name that has it."""
        return {name: own for name in fields if name != PART and (own := _apart(self.predicted_part, name)) in fields}

    def _as_concat(self) -> Concat:
        """The parts' sources end to end, that for new data first."""
        names = sorted(self.parts, key=lambda name: name != self.predicted_part)
        return Concat(type="concat", sources=[self.parts[name].source for name in names])

    def named_splits(self) -> tuple[SplitName, ...]:
        return self._as_concat().named_splits()

    def left_out(self) -> list[str]:
        return self._as_concat().left_out()

    def roots(self) -> list[str]:
        return self._as_concat().roots()

    def databases(self) -> list[str]:
        return self._as_concat().databases()

    def main_parts(self) -> list[Source]:
        """Only those of the part that new data is taken to be of, since its steps are the ones that follow."""
        sources = self.parts[self.predicted_part].source.main_parts()
        return [source.model_copy(update={"constants": source.constants | self.constants}) for source in sources]

    def reader_of(self, name: str, fields: Mapping[str, Field]) -> Source:
        return self.parts[self.predicted_part].source.reader_of(name, fields)

    def known_fields(self) -> Schema:
        return self._as_concat().known_fields().plus({PART: _PART_FIELD})

    def unread_table(self) -> MixedTable:
        """What stands for its table where the data is not opened."""
        return MixedTable({}, {}, 0, "", parts={name: Table({}, {}, 0, "") for name in self.parts})

    def read_table(self, context: ReadContext) -> MixedTable:
        if context.is_part:
            hint = "Make the mix the spec's `source`, and list everything under its `parts`."
            raise SpecError("invalid-value", "a mix cannot lie within another source", hint, ("type",))
        tables = {name: self._read_part(name, context) for name in self.parts}
        parts = list(tables.values())
        key = digest(self.type, [(name, table.key) for name, table in tables.items()])
        may_change, hashes = any(part.may_change for part in parts), [part.content_hash for part in parts]
        fields, pieces = _all_columns(tables, self.predicted_part)
        # A program's own objects reach the disk only if the spec asks.
        is_stored = not may_change and not any(part.is_in_memory for part in parts)
        return MixedTable(
            fields,
            _end_to_end(fields, pieces, context.store, digest(key, self.predicted_part) if is_stored else None),
            sum(part.length for part in parts),
            key,
            faults=[fault for part in parts for fault in part.faults],
            lost=sum(part.lost for part in parts),
            remarks=[remark for part in parts for remark in part.remarks],
            inputs=list(dict.fromkeys(file for part in parts for file in part.inputs)),
            stamps={file: stamp for part in reversed(parts) for file, stamp in part.stamps.items()},
            may_change=may_change,
            content_hash=digest(hashes) if any(hashes) else None,
            parts=tables,
        )

    def _read_part(self, name: str, context: ReadContext) -> Table:
        def moved(found: Diagnostic) -> Diagnostic:
            return replace(found, fix=edit_in_part(name, found.fix))

        part = self.parts[name]
        try:
            table = part.source.read(replace(context.followed_by(part.transforms), is_part=True))
        except SpecError as error:
            raise error.under("parts", name, "source") from None
        except Unreachable:
            raise
        except PipeError as error:
            raise PipeError(*map(moved, error.diagnostics)) from None
        if table.faults and not table.length:
            raise PipeError(*map(moved, table.faults[:20]))
        return replace(table, faults=list(map(moved, table.faults)), remarks=list(map(moved, table.remarks)))


def keys_in_part(name: str, at: KeyPath) -> KeyPath:
    """Keys that lead into a spec's `source` or `transforms`, as those that lead into a part's."""
    return ("source", "parts", name, *at) if at[:1] in (("source",), ("transforms",)) else at


def edit_in_part(name: str, edit: Edit | None) -> Edit | None:
    return edit and replace(edit, at=keys_in_part(name, edit.at))


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedTable(Table):
    """The parts' tables end to end, as their sources give them. A field is blank in a part that lacks it."""

    parts: Mapping[str, Table]

    @cached_property
    def firsts(self) -> dict[str, int]:
        """The position of each part's first record."""
        lengths = (part.length for part in self.parts.values())
        return dict(zip(self.parts, itertools.accumulate(lengths, initial=0), strict=False))

    def rows_in(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Those of some sorted positions that lie in a part, as positions in its own table."""
        first = self.firsts[name]
        start, end = np.searchsorted(rows, [first, first + self.parts[name].length])
        length = end - start
        if length and rows[length - 1] == rows[end - 1] - first == length - 1:
            # Both count up from 0, as where no `split` divides the parts, so no second copy need be held.
            return rows[:length]
        return rows[start:end] - first

    def column_of(self, part: str, name: str) -> str:
        """What a part's field is called here."""
        return _apart(part, name) if _apart(part, name) in self.fields else name

    def _found(self, position: int) -> tuple[str, int]:
        """The record's part, and its position there."""
        position = int(self.source_positions(np.array([position]))[0])
        name = next(name for name, first in reversed(self.firsts.items()) if first <= position)
        return name, position - self.firsts[name]

    def locate(self, position: int) -> tuple[str | None, int | None]:
        name, position = self._found(position)
        return self.parts[name].locate(position)

    def row_fault(self, position: int, code: str, message: str, hint: str | None = None) -> Diagnostic:
        name, position = self._found(position)
        return _naming(name, self.parts[name].row_fault(position, code, message, hint))

    def fault(self, position: int, code: str, message: str, hint: str | None = None) -> Diagnostic:
        name, position = self._found(position)
        return _naming(name, self.parts[name].fault(position, code, message, hint))


def _naming(part: str, found: Diagnostic) -> Diagnostic:
    return found if found.file else replace(found, message=f"part '{part}', {found.message}")


def _apart(part: str, name: str) -> str:
    """The name for a field that has another type in another part."""
    return f"{part}.{name}"


def _type_of(field: Field) -> object:
    return field.dtype, field.shape, VALUE if field.kind == CONSTANT else field.kind


def _all_columns(tables: Mapping[str, Table], leading: str) -> tuple[dict[str, Field], dict[str, list[Column]]]:
    """Every field of any part, with each part's column.

    Where parts differ in a field's type, the `leading` one keeps its name.
    """
    fields: dict[str, Field] = {}
    held: dict[str, dict[str, Column]] = {}
    for part in sorted(tables, key=lambda part: part != leading):
        for name, field in tables[part].fields.items():
            there = fields.get(name, field)
            title = name if name != PART and _type_of(there) == _type_of(field) else _apart(part, name)
            if title not in fields or fields[title].kind == CONSTANT:
                fields[title] = field
            held.setdefault(title, {})[part] = tables[part].columns[name]
    columns = {
        name: [held[name][it] if it in held[name] else _blank(field, tables[it].length) for it in tables]
        for name, field in fields.items()
    }
    columns[PART] = [_repeated(to_bytes(name), (table.length,)) for name, table in tables.items()]
    return fields | {PART: _PART_FIELD}, columns


def _end_to_end(
    fields: Mapping[str, Field], columns: Mapping[str, list[Column]], store: Store, key: str | None
) -> dict[str, Column]:
    narrow = {
        name: [Piece(column, range(len(column))) for column in columns[name]]
        for name, field in fields.items()
        if isinstance(columns[name][0], Text) or field.nbytes <= WIDEST_COPIED
    }
    copied = joined(narrow, store, key, "the records of a mix")
    return {name: copied[name] if name in copied else join(columns[name]) for name in fields}


def _repeated(word: bytes, shape: tuple[int, ...]) -> Text:
    return Text.coded(np.broadcast_to(0, shape), [word])


def _blank(field: Field, length: int) -> Column:
    if not field.is_static:
        return _repeated(serialize(field.placeholder()), (length,))
    shape = (length, *field.sizes)
    if field.is_text:
        return _repeated(b"", shape)
    return Dense(np.broadcast_to(np.array(np.nan if field.is_float else 0, field.dtype), shape))
