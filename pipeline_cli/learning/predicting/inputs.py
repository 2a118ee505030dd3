"""Reads new data the way that a run's source was read."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, SpecError, notices, refusal
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import DATE, PATH, VALUE
from pipeline_cli.core.wording import alternatives, listing
from pipeline_cli.io.locations.addresses import absolute
from pipeline_cli.io.locations.lookup_cache import reset_lookup_cache
from pipeline_cli.io.store.transient import TransientStore
from pipeline_cli.io.tables.columns import Column, Dense, Text, objects, to_label
from pipeline_cli.io.tables.table import Table
from pipeline_cli.io.tables.tensors import serialize
from pipeline_cli.learning.predicting.codes import NUMERAL
from pipeline_cli.learning.predicting.conforming import Conformer, is_boolean, with_whole_numbers_only, without_unusable
from pipeline_cli.learning.predicting.input_sources import own_source, read_paths, reshaping
from pipeline_cli.learning.predicting.planning import FileField
from pipeline_cli.learning.predicting.records import Records, table_of
from pipeline_cli.learning.predicting.values import ABSENT, ValueReader, is_path
from pipeline_cli.learning.runs.parts import registered_parts
from pipeline_cli.learning.runs.trained import TrainedRun
from pipeline_cli.sources.base import ReadContext, Source, source_for_file
from pipeline_cli.sources.join import Join
from pipeline_cli.sources.mix import PART, Mix
from pipeline_cli.sources.reading.dates import with_dates
from pipeline_cli.sources.reading.declared import DeclaredColumn

# How many lengths of input have their columns of placeholders kept. A server's batches have few.
_LENGTHS_KEPT = 128
# The field of kept values that are a program's own objects.
_OBJECTS = Field()


class ReadApart(Exception):
    """Several inputs cannot be read as one, since each must be judged as a whole."""

    def __init__(self, groups: Sequence[int] = ()) -> None:
        """Inputs that have the same number in `groups` may still go together. By default, none may."""
        super().__init__()
        self.groups = groups


class InputReader:
    """Reads new data, from files or from memory, into a table of the run's source fields, and one of the kept fields.

    Fields that are not `needed` hold placeholders. Nothing of the input goes into the store, nor does whatever is
    fetched or unpacked for it later. A `strict` reading makes bad records of gaps and fractions among whole numbers.
    """

    def __init__(
        self,
        run: TrainedRun,
        needed: frozenset[str],
        files: Mapping[str, FileField] | None = None,
        *,
        labelled: bool = False,
        opens_files: bool = True,
    ) -> None:
        self._run, self._needed, self._files = run, needed, files or {}
        self._labelled, self._opens_files = labelled, opens_files
        self._store, document = TransientStore.in_place_of(run.store), run.spec.document
        wanted = needed.union(*(part.profiled_fields(run.profile) for part in registered_parts))
        self._expected = {name: field for name, field in run.source_fields.items() if name in wanted}
        self._shaping = shaping = reshaping(own_source(run, self._expected))
        if shaping:
            parts = {part for name in self._expected for part in shaping.parts_of(name)}
            self._expected = {name: it for name, it in run.source_fields.items() if name in {*wanted, *parts}}
            self._needed |= parts - wanted
        if not opens_files:
            # A function that yields records is given every field, and so also the path of a target's file.
            paths = {name for name, it in self._expected.items() if it.kind == PATH} & run.decoded_fields
            self._needed -= paths
            self._expected = {name: it for name, it in self._expected.items() if name not in paths}
        # Tags may come as text or as lists, whichever they were in training.
        self._tags = tuple(name for name in run.supervision.tag_fields if name in self._expected)
        self._join = document.source if isinstance(document.source, Join) else None
        self._joined_parts: dict[int, Table] = {}
        self._source = own_source(run, self._expected)
        self._conformers = {name: Conformer(run, self._source, name) for name in self._expected}
        self._fields_to_read = {name: it.gaps.field_to_read for name, it in self._conformers.items()}
        self._placeholders = functools.lru_cache(_LENGTHS_KEPT)(self._placeholders_of)

    # Files.

    def read_files(self, paths: Sequence[str], keep: Sequence[str], strict: bool = False) -> tuple[Table, Table | None]:
        reset_lookup_cache(self._store)
        paths = list(map(absolute, paths))
        try:
            table = self._table_of_files(paths, keep, strict)
            table = self._joined_again(table, lambda source: source.read(self._context))
        except SpecError as error:
            raise error.unlocated() from None
        if not table.length:
            return table, None
        table = self._completed(table, paths[0], strict)
        present = [it for name, it in self._conformers.items() if name in table.fields]
        untagged = [it for it in present if it.name not in self._tags]
        # What is kept stays as the input has it.
        table = as_given = without_unusable(self._run, untagged, table, labelled=self._labelled)
        is_typed = _kinds_of_files(table) <= {"parquet", "tfrecord", "numpy"}
        for conformer in present:
            table = conformer.with_codes_as_text(table, is_typed=is_typed)
        return self._conformed(table, paths[0]), _kept(as_given, keep, paths[0])

    def _table_of_files(self, paths: list[str], keep: Sequence[str], strict: bool) -> Table:
        """With types as loose as new data needs."""
        run, fields, expected, tags = self._run, self._run.source_fields, self._expected, self._tags
        integers = [name for name, field in expected.items() if field.is_integer and not (field.shape or field.zone)]
        loose_integers = [] if strict else [name for name in integers if name not in tags]
        # Booleans may have gaps here, and whole numbers gaps or decimals. With no dtype, the file's own cells give one.
        types = {
            name: replace(field, dtype=None) if name in loose_integers or name in tags or is_boolean(field) else field
            for name, field in self._fields_to_read.items()
        }
        if all(source_for_file(path) in ("csv", "excel") for path in paths):
            # As text they keep their spelling, such as 1.10.
            types |= {name: Field("string") for name in keep if name not in expected}
        dated_keys = {name: fields[name] for name in self._join.keys if fields[name].zone} if self._join else {}
        optional = tuple(
            name
            for name in (*run.supervision.targets, *fields)
            if name in fields and name not in expected and name not in dated_keys
        )

        def read(types: Mapping[str, Field]) -> Table:
            context = replace(self._context, expected={**types, **dated_keys}, optional=optional, tags=tags)
            return read_paths(run, paths, context, expected, labelled=self._labelled)

        table = read(types)
        if any(name in table.fields and table.fields[name].is_text for name in loose_integers):
            # Reading it again as floats names the cell that is no number.
            table = read(types | {name: replace(expected[name], dtype="float64") for name in loose_integers})
        numerals = [name for name, field in expected.items() if field.is_text and _is_all_numerals(table, name)]
        if numerals and _kinds_of_files(table) <= {"excel", "json", "jsonl"}:
            # These files tell the number 1.1 from the text "1.1", but only when they are not asked for text.
            loose = read(types | {name: replace(expected[name], dtype=None) for name in numerals})
            for name in numerals:
                if loose.length == table.length and isinstance(loose.columns[name], Dense):
                    table = table.plus(name, loose.fields[name], loose.columns[name])
        return table

    # Records in memory.

    def read_records(self, records: Records, keep: Sequence[str], strict: bool = False) -> tuple[Table, Table | None]:
        """Raises PipeError, or ReadApart."""
        # With a join, only reading its other parts can tell what the records must have.
        required, readers = () if self._join else self._own_required, self._value_readers
        if shaping := self._shaping:
            if len(records.sizes) > 1:
                raise ReadApart
            if shaping.unpivot and not shaping.is_long(keys := list(records.keys())):
                conformer = Conformer(self._run, self._source, shaping.unpivot.values)
                cells = ValueReader(conformer, None, opens_files=False)
                readers = {name: it for name, it in readers.items() if name not in shaping.made}
                readers |= dict.fromkeys(filter(shaping.unpivots, keys), cells)
                required = frozenset(required).difference(shaping.made)
        table = table_of(records, readers, required, self._constants, tolerant=self._context.tolerant)
        for name, reader in self._label_readers.items():
            if (values := records.values(name)) is not None and not table.faults and all(map(is_path, values)):
                table = table.plus(name, *reader.read(values)[:2])
        try:
            if shaping:
                table = shaping.reshaped(table, replace(self._context, expected=self._expected))
            table = self._joined_again(self._with_dates_read(table, records), self._joined_part)
        except SpecError as error:
            raise error.unlocated() from None
        if not table.length:
            return table, None
        made = table.fields.keys() & shaping.made if shaping else ()
        table = self._conformed(self._completed(table, records.name, strict), records.name)
        return table, _kept_objects(records, keep, table, made) if keep else None

    def cell_names(self, records: Records) -> tuple[str, ...]:
        """The field that tells apart the cells of a wide table's row, if the records are such rows."""
        shaping = self._shaping
        return (
            (shaping.unpivot.names,) if shaping and shaping.unpivot and not shaping.is_long([*records.keys()]) else ()
        )

    @functools.cached_property
    def record_fields(self) -> dict[str, Field]:
        """Those that are read from records: what the steps need, what is checked, and the keys of a join."""
        keys = self._join.keys if self._join else ()
        names = {*self._expected, *keys} - {*(self._shaping.derived if self._shaping else ())}
        return {name: it for name, it in self._run.source_fields.items() if name in names}

    @functools.cached_property
    def required(self) -> frozenset[str]:
        """The fields that every record must have. It reads the other parts of a join."""
        parts = map(self._joined_part, self._join.sources[1:]) if self._join else ()
        keys = self._join.keys if self._join else {}
        return self._own_required - {name for part in parts for name in part.fields if name not in keys}

    def usual_fields(self) -> dict[str, Field]:
        """Those of the table for records that have just what they need."""
        given = self._needed - {*self._run.supervision.targets} | self.required & self._expected.keys()
        return {
            name: it if name in given else self._placeholders(name, 1)[0]
            for name, it in self._run.source_fields.items()
        }

    @functools.cached_property
    def _own_required(self) -> frozenset[str]:
        optional = {*self._run.supervision.targets, *self._constants, *(self._shaping.derived if self._shaping else ())}
        if isinstance(self._run.spec.document.source, Mix):
            optional.add(PART)
        return self._needed - optional

    @functools.cached_property
    def _constants(self) -> dict[str, object]:
        targets = self._run.supervision.targets
        return {name: value for name, value in self._source.constants.items() if name not in targets}

    @functools.cached_property
    def _value_readers(self) -> dict[str, ValueReader]:
        return {name: self._value_reader(name) for name in self.record_fields}

    @functools.cached_property
    def _label_readers(self) -> dict[str, ValueReader]:
        """For paths that no step needs, and that only name the records."""
        fields = self._run.source_fields if self._opens_files and not self._files else {}
        return {
            name: self._value_reader(name)
            for name, it in fields.items()
            if it.kind == PATH and name not in self._needed
        }

    def _value_reader(self, name: str) -> ValueReader:
        conformer = self._conformers.get(name) or Conformer(self._run, self._source, name)
        return ValueReader(conformer, self._files.get(name), opens_files=self._opens_files)

    def _with_dates_read(self, table: Table, records: Records) -> Table:
        """Dates that are still text are read as a file's are, where the whole column decides their format."""
        dates = {
            name: DeclaredColumn(dtype="date", timezone=field.zone)
            for name, field in self.record_fields.items()
            if field.kind == DATE and name in table.fields and table.fields[name].is_text
        }
        if dates and len(records.sizes) > 1:
            raise ReadApart
        if not dates:
            return table
        return with_dates(table, dates, replace(self._context, expected=self.record_fields | self._fields_to_read))

    def _joined_part(self, source: Source) -> Table:
        """For records, each of a join's other parts is read once."""
        if id(source) not in self._joined_parts:
            self._joined_parts[id(source)] = source.read(self._context)
        return self._joined_parts[id(source)]

    # Both.

    @functools.cached_property
    def _context(self) -> ReadContext:
        return ReadContext(self._store, self._run.spec.document.on_error == "skip")

    def _joined_again(self, table: Table, read: Callable[[Source], Table]) -> Table:
        """With the fields that the input lacks from the other parts of the run's join, where it has their keys."""
        if not (self._join and table.length):
            return table
        join, needed = self._join, self._expected.keys()
        for source in join.sources[1:]:
            if needed <= table.fields.keys() or not join.keys.keys() & table.fields.keys():
                break
            part = read(source)
            if wanted := (needed - table.fields.keys()) & part.fields.keys():
                fields = {name: field for name, field in part.fields.items() if name in {*wanted, *join.keys.values()}}
                table = join.with_part(table, replace(part, fields=fields), self._context)
        return table

    def _completed(self, table: Table, where: str, strict: bool) -> Table:
        """With the part of a mix. Raises PipeError if it lacks another field that is needed."""
        run, needed = self._run, self._needed
        if PART in needed and PART not in table.fields and isinstance(mix := run.spec.document.source, Mix):
            if PART in run.supervision.features:
                notices.warning("The input has no '%s', so all of it is taken to be of '%s'.", PART, mix.predicted_part)
            parts = Text.coded(np.zeros(table.length, np.int64), [mix.predicted_part.encode()])
            table = table.plus(PART, run.source_fields[PART], parts)
        absent = [name for name in self._expected if name in needed and name not in table.fields]
        if absent and set(absent) <= set(run.supervision.targets) and not self._labelled:
            notices.warning("A function reads '%s', which the input lacks; it is given a placeholder.", absent[0])
        elif absent:
            message = f"the input lacks {listing([repr(name) for name in absent])}, which the run needs"
            raise refusal("unknown-field", message, where, hint=alternatives(absent[0], table.fields, "it has"))
        if not strict:
            return table
        return with_whole_numbers_only(run, table, (self._expected.keys() & table.fields.keys()) - {*self._tags})

    def _conformed(self, table: Table, where: str) -> Table:
        """With each of the source's fields, in their order and of their types."""
        fields: dict[str, Field] = {}
        columns: dict[str, Column] = {}
        for name, field in self._run.source_fields.items():
            found = table.fields.get(name)
            if found and name in self._tags:
                fields[name], columns[name] = found, table.columns[name]
            elif found and name in self._conformers:
                fields[name], columns[name] = self._conformers[name].conformed(found, table.columns[name], where)
            elif found and field.kind == found.kind == PATH:
                fields[name], columns[name] = field, table.columns[name]
            else:
                fields[name], columns[name] = self._placeholders(name, table.length)
        return replace(table, fields=fields, columns=columns)

    def _placeholders_of(self, name: str, length: int) -> tuple[Field, Column]:
        field = self._run.source_fields[name]
        return replace(field, kind=DATE if field.zone else VALUE), _placeholder_column(field, length)


def _kinds_of_files(table: Table) -> set[str | None]:
    """The sources that the names of the table's files tell of."""
    return set(map(source_for_file, table.origins.files if table.origins else ()))


def _kept_objects(records: Records, names: Sequence[str], table: Table, made: Collection[str]) -> Table:
    """The values as the program gave them, or as the source has `made` them, for the records that the table has."""
    assert table.origins is not None
    columns, rows = dict[str, Column](), table.origins.rows() - 1
    fields = dict.fromkeys(names, _OBJECTS)
    for name in names:
        if (values := records.values(name)) is not None:
            columns[name] = Dense(objects([None if value is ABSENT else value for value in values])[rows])
        elif name in made:
            fields[name], columns[name] = table.fields[name], table.columns[name]
        else:
            raise _nothing_to_keep(name, records.keys(), records.name)
    return replace(table, fields=fields, columns=columns)


def _nothing_to_keep(name: str, found: Iterable[str], where: str) -> PipeError:
    return refusal("unknown-field", f"the input has no field '{name}'", where, hint=alternatives(name, found, "it has"))


def _is_all_numerals(table: Table, name: str) -> bool:
    column = table.columns.get(name)
    if not isinstance(column, Text) or table.fields[name].shape or table.fields[name].kind != VALUE:
        return False
    return column.is_compact and all(NUMERAL.fullmatch(str(to_label(word))) for word in column.words() if word)


def _kept(table: Table, names: Sequence[str], file: str) -> Table | None:
    for name in names:
        if name not in table.fields:
            raise _nothing_to_keep(name, table.fields, file)
    return replace(table, fields={name: table.fields[name] for name in names}) if names else None


def _placeholder_column(field: Field, length: int) -> Column:
    value = field.placeholder()
    if not field.is_static:
        return Text.coded(np.broadcast_to(0, [length]), [serialize(value)])
    shape = [length, *value.shape]
    return Text.coded(np.broadcast_to(0, shape), [b""]) if field.is_text else Dense(np.broadcast_to(value, shape))
