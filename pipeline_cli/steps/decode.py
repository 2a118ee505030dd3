"""The step `decode`, which reads files. It leaves all that differs between their formats to a `FileFormat`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import statistics
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Annotated, Any, Literal, Self, cast

import numpy as np
import pydantic
from pydantic import create_model, field_validator, model_validator

from pipeline_cli.core.diagnostics import Diagnostic, SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.core.markers import PathOption
from pipeline_cli.core.options import Name, invalid, option, unknown_name
from pipeline_cli.core.registry import ExtensionPoint, failed_plugins
from pipeline_cli.core.wording import quoted
from pipeline_cli.io.locations.access import expect, stamp_files
from pipeline_cli.io.locations.addresses import is_remote, joined
from pipeline_cli.io.store.fingerprints import digest, digest_array, library_versions
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.table import Table
from pipeline_cli.steps.base import (
    Node,
    ReadPass,
    Scope,
    Step,
    Traits,
    map_traits,
    refuse_after_batch,
    registered_steps,
)
from pipeline_cli.steps.blocks import KEY, Block, Record, elements, sliced
from pipeline_cli.steps.computed.imported_code import plugin_state
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.formats.base import (
    BlockReader,
    FileFormat,
    FileHeader,
    Reader,
    all_formats,
    contents_of,
    registered_formats,
)
from pipeline_cli.steps.kernels import RecordError, RecordFunction, RecordKernel
from pipeline_cli.steps.randomness import drawing
from pipeline_cli.steps.sampling import rows_to_sample

# How many files a format sees, to learn what they have in common.
_FILES_SAMPLED = 64
# How many headers stand for all, in a guess at size or speed.
_HEADERS_SAMPLED = 32
# How many remote files are asked for at once.
_FILES_AT_ONCE = 256


class Decode(Step):
    """Reads a file, or a field of bytes, into a field. Its format's own options are on `file_format`.

    A spec's steps are of the subclass that `with_format_options` makes from the registered formats.
    """

    name = "decode"
    main = "format"

    format: str = pydantic.Field(default_factory=lambda: all_formats()[0].name)
    field: Name = option("The field with the path, or with the bytes.", "path")
    into: Name | None = None
    root: Annotated[str | None, PathOption(implied=True)] = option(
        "The folder that relative paths start from. By default, the spec's own.", None
    )

    @field_validator("format", mode="before")
    @classmethod
    def _name_failed_plugins(cls, name: Any) -> Any:
        if failed_plugins() and str(name) not in registered_formats.by_name:
            raise unknown_name(f"unknown format {quoted(name)}", name, registered_formats.by_name, "formats")
        return name

    @model_validator(mode="after")
    def _options_fit_format(self) -> Self:
        chosen, given = registered_formats.by_name[self.format], dict(self)
        # Every format takes `dtype`, also one that gives only one type and so has no use for it.
        dtype = given.pop("dtype", None)
        is_allowed = dtype != "string" if chosen.dtypes is None else dtype in (None, *chosen.dtypes)
        if not is_allowed:
            raise invalid(f"the format '{self.format}' cannot give {dtype}", at=("dtype",))
        for key, value in given.items():
            if value is not None and key not in chosen.model_fields:
                owner = next((format for format in all_formats() if key in format.model_fields), None)
                if owner and (error := owner.misplaced(key, value)):
                    raise error
        chosen.model_validate(self._format_options())
        return self

    def _format_options(self) -> dict[str, Any]:
        declared = registered_formats.by_name[self.format].model_fields
        return {key: value for key, value in self if key in declared and value is not None}

    @property
    def file_format(self) -> FileFormat:
        format: type[FileFormat] = registered_formats.by_name[self.format]
        return format.model_construct(**self._format_options())

    @property
    def output(self) -> str:
        return self.file_format.output

    @property
    def fields_read(self) -> list[str]:
        return [self.field, *self.file_format.other_inputs]

    def result(self, scope: Scope) -> Field:
        return self.file_format.result(scope)

    def fingerprint(self) -> object:
        format = self.file_format
        return [super().fingerprint(), library_versions(*format.libraries), *(plugin_state(format) or ())]

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        field = flow.schema.need(self.field, ("field",))
        refuse_after_batch(self, flow)
        if field.dtype not in ("string", None) or field.shape:
            raise SpecError("invalid-value", f"'{self.field}' is {field}, not a path or bytes", at=("field",))
        self.file_format.check_inputs(flow)
        after = flow.writing({self.output: self.result(scope)}).with_followers_bound()
        return after.thinned() if scope.skip_errors else after

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits(
            self.fields_read,
            [self.output],
            random=self.file_format.draws(scope) > 0,
            may_fail=True,
            may_drop=scope.skip_errors,
            costly=True,
            may_reshape=True,
            opens=None if flow.schema.need(self.field).kind == BYTES else self.field,
            opens_from=self.root,
        )

    def merged_with(self, following: Step, following_id: str) -> Step | None:
        merged = (kind.merging(self, following, following_id) for kind in registered_merged_decodes)
        return next(filter(None, merged), None)

    @classmethod
    def merging(cls, step: Decode, following: Step, following_id: str) -> Step | None:
        """For a class in `registered_merged_decodes`: the one step that stands for these two, if they suit it."""
        return None

    @classmethod
    def rebuilt(cls, options: dict[str, Any]) -> Step:
        # A service's worker finds a class by its name, which the registered subclass shares with this one.
        kind: type[Step] = registered_steps.by_name[cls.name] if cls is Decode else cls
        return kind.model_construct(**options)

    def exported_options(self, node: Node) -> dict[str, Any]:
        # Most options that have their default are those of other formats.
        options = self.model_dump(mode="json", exclude={"splits", "root"}, exclude_none=True, exclude_defaults=True)
        options |= {"format": self.format, "field": self.field, "into": self.output}
        return options | self.file_format.learned_options(node.scope)

    def locate(self, value: bytes, flow: Flow) -> str | bytes:
        """The path that a value of the field names, or else its bytes."""
        if flow.schema.need(self.field).kind == BYTES:
            return value
        return path_of(self.root, value)

    def inputs(self, flow: Flow, rows: np.ndarray, most: int | None = None) -> Iterator[tuple[int, str | bytes]]:
        """Positions with their paths or bytes, evenly spread if `most` limits them. Empty unless the index has them."""
        if self.field not in flow.index:
            return
        if most is not None and len(rows) > most:
            rows = rows[np.linspace(0, len(rows) - 1, most).astype(int)]
        for start in range(0, len(rows), _FILES_AT_ONCE):
            part = rows[start : start + _FILES_AT_ONCE]
            for row, value in zip(part.tolist(), flow.index[self.field]().take(part), strict=True):
                yield row, self.locate(value, flow)

    def inputs_to_read(
        self, flow: Flow, rows: np.ndarray, most: int | None = None
    ) -> Iterator[tuple[int, str | bytes]]:
        """The same, while the files that come next are fetched."""
        inputs = self.inputs(flow, rows, most)
        while part := list(itertools.islice(inputs, _FILES_AT_ONCE)):
            expect([source for _, source in part if isinstance(source, str)])
            yield from part

    def can_be_audited(self, flow: Flow) -> bool:
        """Whether `pipe audit` finds every record on which it would fail."""
        is_indexed = all(name in flow.index for name in self.fields_read)
        # One that has taken in the next step can also fail on that, which only a run checks.
        return type(self) not in registered_merged_decodes and self.file_format.is_fully_audited and is_indexed

    def save_bad_records(self, store: Store, table: Table, flow: Flow, bad: Mapping[int, Diagnostic]) -> None:
        """Keeps what an audit found, for as long as the files stay the same."""
        facts = {"bad": [[position, asdict(found)] for position, found in bad.items()]}
        store.remember(self._audit_key(table, flow), "the findings of an audit", lambda _: facts)

    def known_bad_records(self, store: Store, table: Table, flow: Flow) -> dict[int, Diagnostic] | None:
        entry = store.open(self._audit_key(table, flow)) if self.can_be_audited(flow) else None
        return {position: Diagnostic(**found) for position, found in entry.facts["bad"]} if entry else None

    def _audit_key(self, table: Table, flow: Flow) -> str:
        files = stamp_files(source for _, source in self.inputs(flow, flow.fit_rows) if isinstance(source, str))
        return digest("audit", table.key, self.fingerprint(), digest_array(flow.fit_rows), files)

    @property
    def adds_follower(self) -> bool:
        return self.result(Scope()).kind.follows_geometry

    def nanoseconds(self, node: Node, size: int) -> float:
        headers = file_headers(node).values()
        return statistics.fmean(it.nanoseconds for it in headers) if headers else super().nanoseconds(node, size)

    def prepare(self) -> None:
        self.file_format.prepare()

    def adds(self) -> list[str]:
        return [self.output]

    def learns(self) -> Literal["types"] | None:
        return "types" if self.file_format.learns_from_files else None

    def learn(self, flow: Flow) -> Any:
        sample = self.inputs_to_read(flow, np.arange(flow.length or 0), _FILES_SAMPLED)
        return self.file_format.learn(source for _, source in sample)

    def learn_by_running(self, flow: Flow, blocks: ReadPass) -> Any:
        sample = elements(sliced(blocks(), slice(_FILES_SAMPLED)))
        if found := self.file_format.learn(self.locate(record[self.field], flow) for record in sample):
            return found
        message = f"none of the first values of '{self.field}' is a readable {self.file_format.noun}"
        raise SpecError("unreadable-file", message, "`pipe audit` says what is wrong with each.")

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        format = self.file_format
        if count := format.draws(node.scope):
            draw = drawing(seed, node.id, count)
            return RecordKernel(
                lambda keys: self._record_function(node, format.reader(node.scope, drawn=draw(keys))),
                self._fetching_ahead(node),
            )
        run = self._record_function(node, format.reader(node.scope))

        def before(following: Node) -> Callable[[Block], RecordFunction] | None:
            reader = format.reader_before(following, node.scope, seed)
            return functools.partial(self._block_function, node, reader) if reader else None

        return RecordKernel(lambda _: run, self._fetching_ahead(node), before)

    def _fetching_ahead(self, node: Node) -> Callable[[Block], None]:
        def start_fetching(block: Block) -> None:
            if node.traits.opens and self.field in block and is_remote(path_of(self.root, block[self.field][0])):
                expect([path_of(self.root, path) for path in block[self.field]])

        return start_fetching

    def _record_function(self, node: Node, read: Reader) -> RecordFunction:
        field, output, root, is_file = self.field, self.output, self.root, node.traits.opens is not None

        def run(number: int, record: Record, places: Record) -> None:
            path = path_of(root, record[field]) if is_file else None
            try:
                record[output] = read(record[field] if path is None else path, record, number, places.get(output))
            except (ValueError, TypeError) as error:
                raise self._unreadable(error, path, record[field]) from None

        return run

    def _block_function(self, node: Node, reader: BlockReader, block: Block) -> RecordFunction:
        values, output = block[self.field], self.output
        paths = [path_of(self.root, value) for value in values] if node.traits.opens else None
        read = reader(block[KEY], contents_of(paths or values))

        def run(number: int, record: Record, _: Record) -> None:
            try:
                record[output] = read(number)
            except (ValueError, TypeError) as error:
                raise self._unreadable(error, paths[number] if paths else None, values[number]) from None

        return run

    def _unreadable(self, error: Exception, path: str | None, value: object) -> RecordError:
        cause = self.file_format.explained(str(error), path) if path else str(error)
        return RecordError(cause, "unreadable-file", file=path if value else None)


# Subclasses of the registered step that also do the work of the step after them. Each has its own `merging`.
registered_merged_decodes = ExtensionPoint[type[Decode]]("merged_decodes")


def with_format_options() -> type[Decode]:
    """Makes the subclass of `Decode` that is registered as the step, with the options of every registered format."""
    formats = all_formats()
    default = formats[0]
    summaries = " ".join(format.summary for format in formats[1:] if format.summary)
    outputs = [f"`{it.default_output}`" for it in formats if it.default_output not in (None, FileFormat.default_output)]
    outputs += [f"a {format.name}'s own field" for format in formats if format.default_output is None]
    into = f"The field to write. By default {', '.join(outputs)}, or `{FileFormat.default_output}`."
    names: Any = tuple(format.name for format in formats)
    options: dict[str, Any] = {
        "format": (Literal[names], option(f"What the bytes hold. {summaries}", default.name)),
        "field": (Name, Decode.model_fields["field"]),
        "into": (Name | None, option(into, None)),
    }
    for key in _option_names(formats):
        declared = [format.model_fields[key] for format in formats if key in format.model_fields]
        description = " ".join(dict.fromkeys(str(it.description) for it in declared))
        annotation = declared[0].rebuild_annotation()
        if key in default.model_fields:
            options[key] = annotation, option(description, declared[0].default)
        else:
            # The format fills in its own default, so that saved specs do not spell that out beside other formats.
            options[key] = annotation if declared[0].default is None else annotation | None, option(description, None)
    # Pydantic lists options in the order of the last base that has them, so this one leaves `root` at the end.
    ordered = create_model("Ordered", __base__=Step, **options)
    summary = f"Reads a file, or a field of bytes. {default.summary}"
    return cast(type[Decode], create_model("Decode", __base__=(Decode, ordered), __doc__=summary, **options))


def _option_names(formats: list[type[FileFormat]]) -> list[str]:
    """In an order that keeps each format's own. It shows in `str(step)`, which a loader's saved state depends on."""
    names: list[str] = []
    for format in formats:
        place = len(names)
        for name in format.model_fields:
            if name not in FileFormat.model_fields:
                if name not in names:
                    names.insert(place, name)
                place = names.index(name) + 1
    return names


@functools.lru_cache(maxsize=8)
def file_headers(node: Node, most: int | None = _HEADERS_SAMPLED) -> dict[int, FileHeader]:
    """By position, the readable ones among `most` of a `decode`'s files. Empty for other nodes, or other formats."""
    headers = {}
    if isinstance(node.step, Decode) and (format := node.step.file_format).has_headers:
        rows = node.before.fit_rows if most is None else rows_to_sample(node.before, node.step.field)
        for position, source in node.step.inputs_to_read(node.before, rows, most):
            with contextlib.suppress(ValueError):
                headers[position] = format.read_header(source)
    return headers


def path_of(root: str | None, value: bytes) -> str:
    """The address that a value of a field names."""
    return joined(root, os.fsdecode(value))
