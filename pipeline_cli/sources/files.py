"""The `files` source: one record for each file, with the fields that its name gives."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, model_validator

from pipeline_cli.core.accents import composed
from pipeline_cli.core.diagnostics import Diagnostic, shown_path
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.core.kinds import PATH
from pipeline_cli.core.markers import PathOption
from pipeline_cli.core.options import invalid, option
from pipeline_cli.core.registry import ExtensionPoint
from pipeline_cli.core.wording import alternatives
from pipeline_cli.io.locations.access import statuses_of
from pipeline_cli.io.locations.addresses import absolute, file_name, file_stem, joined, parent, relative
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import FileSource, ReadContext

PATH_FIELD = Field("string", kind=PATH)
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
# Each divides files that have others `beside` them into splits, by lists that lie near them in some well-known layout.
# It gives nothing if there are no such lists.
registered_split_lists = ExtensionPoint[Callable[[list[str]], dict[str, list[str]]]]("split_lists")


def _group_fields(pattern: str) -> dict[str, int]:
    """The number of each field's group."""
    compiled = re.compile(pattern)
    unnamed = [group for group in range(1, compiled.groups + 1) if group not in compiled.groupindex.values()]
    return {**({"label": unnamed[0]} if unnamed else {}), **compiled.groupindex}


def _with_groups(pattern: str) -> str:
    try:
        groups, fields = re.compile(pattern).groups, _group_fields(pattern)
    except re.error as error:
        raise invalid(f"this is not a regular expression: {error}") from None
    if not groups or len(fields) < groups or "path" in fields:
        hint = "One unnamed group is `label`. Name others as (?P<name>...), or write (?:...) to capture nothing."
        raise invalid("the expression should have one group for each field, and none for 'path'", hint)
    return pattern


Expression = Annotated[str, AfterValidator(_with_groups)]


def listed_files(
    paths: Sequence[str],
    labels: Mapping[str, Sequence[str]],
    *,
    faults: Sequence[Diagnostic] = (),
    remarks: Sequence[Diagnostic] = (),
) -> Table:
    """A table with one record for each file."""
    fields = {"path": PATH_FIELD, **dict.fromkeys(labels, Field("string"))}
    columns = {name: Text.of(values) for name, values in labels.items()}
    columns = {"path": Text.coded(np.arange(len(paths)), list(map(os.fsencode, paths))), **columns}
    return Table(fields, columns, len(paths), digest(paths, labels), faults=faults, remarks=remarks)


class Files(FileSource):
    """One record per file: its `path`, and any fields that its name spells out."""

    type: Literal["files"]
    label_from_filename: Expression | None = option(
        "A regular expression searched in the file's stem. An unnamed group is `label`; named groups are fields.", None
    )
    pattern: Expression | None = option("The same, searched in the whole path from `root`.", None)
    root: Annotated[str | None, PathOption(implied_by="pattern")] = option(
        "The folder that `pattern` sees paths from. By default, the spec's own.", None
    )
    beside: dict[str, str] = option(
        'More fields of paths, each from the file\'s folder, such as {mask: "../masks/{stem}.png"}. `{name}`, '
        "`{suffix}` and the fields above can stand in them too.",
        {},
    )

    reads_content = False
    lists_files = True

    @model_validator(mode="after")
    def _templates_can_be_filled(self) -> Self:
        taken = ["path", *self._named_fields()]
        known = ["stem", "name", "suffix", *taken[1:]]
        for field, template in self.beside.items():
            if field in taken:
                raise invalid(f"there is already a field '{field}'", at=("beside", field))
            if unknown := [name for name in _PLACEHOLDER.findall(template) if name not in known]:
                hint = alternatives(unknown[0], known, "names")
                raise invalid(f"{{{unknown[0]}}} stands for nothing", hint, at=("beside", field))
        return self

    def _named_fields(self) -> list[str]:
        return [name for pattern in self._expressions().values() for name in _group_fields(pattern)]

    def known_fields(self) -> Schema:
        labels = dict.fromkeys(self._named_fields(), Field("string"))
        return Schema({"path": PATH_FIELD, **labels, **dict.fromkeys(self.beside, PATH_FIELD)})

    def _expressions(self) -> dict[str, str]:
        return {key: composed(pattern) for key in ("label_from_filename", "pattern") if (pattern := getattr(self, key))}

    def find(self, patterns: list[str]) -> list[str]:
        return self.without_partners(super().find(patterns))

    def splits_among(self, files: list[str]) -> dict[str, list[str]]:
        if not (self.beside and files) or self.pool_splits:
            return {}
        return next(filter(None, (divide(files) for divide in registered_split_lists)), {})

    def without_partners(self, files: list[str]) -> list[str]:
        """A folder may hold the files of `beside` too, which are no records of their own."""
        if not self.beside:
            return files
        records = _without_faults(self._records(files))
        partners = set()
        for template in self.beside.values():
            for file, labels in records.items():
                partner = _partner(file, template, labels)
                if partner != file:
                    partners.add(partner)
        return [file for file in files if file not in partners]

    def _records(self, files: list[str]) -> dict[str, dict[str, str] | Diagnostic]:
        searches = {key: (re.compile(text), _group_fields(text)) for key, text in self._expressions().items()}
        return {file: self._labels(file, searches) for file in files}

    def read_files(self, files: list[str], context: ReadContext) -> tuple[Table, Sequence[int]]:
        records = self._records(files)
        wanted = {name: template for name, template in self.beside.items() if name not in context.optional}
        for name, template in wanted.items():
            good = _without_faults(records)
            partners = [_partner(file, template, values) for file, values in good.items()]
            for file, partner, status in zip(good, partners, statuses_of(partners), strict=True):
                if status and not status.is_folder:
                    records[file] = good[file] | {name: partner}
                else:
                    message = f"its '{name}' would be {shown_path(partner)}, which is not there"
                    records[file] = Diagnostic("missing-file", message, file)
        kept = _without_faults(records)
        columns = {name: [values[name] for values in kept.values()] for name in (*self._named_fields(), *wanted)}
        faults = [record for record in records.values() if isinstance(record, Diagnostic)]
        table = listed_files(list(kept), columns, faults=faults)
        return replace(table, fields={**table.fields, **dict.fromkeys(wanted, PATH_FIELD)}), [
            file in kept for file in files
        ]

    def _labels(
        self, file: str, searches: Mapping[str, tuple[re.Pattern[str], dict[str, int]]]
    ) -> dict[str, str] | Diagnostic:
        values: dict[str, str] = {}
        for key, (pattern, groups) in searches.items():
            text = composed(self._searched_text(key, file))
            if not (match := pattern.search(text)):
                return Diagnostic("bad-name", f"`{key}` ({pattern.pattern}) is not in '{text}'", file)
            values |= {name: match[group] or "" for name, group in groups.items()}
        return values

    def _searched_text(self, key: str, file: str) -> str:
        if key == "pattern":
            return relative(composed(file), composed(absolute(self.root or "."))).replace(os.sep, "/")
        return file_stem(file)


def _without_faults(records: Mapping[str, dict[str, str] | Diagnostic]) -> dict[str, dict[str, str]]:
    return {file: values for file, values in records.items() if isinstance(values, dict)}


def _partner(file: str, template: str, labels: Mapping[str, str]) -> str:
    """The path that a template of `beside` gives for a file."""
    name = file_name(file)
    stem, suffix = os.path.splitext(name)
    parts = {"stem": stem, "name": name, "suffix": suffix, **labels}
    filled = _PLACEHOLDER.sub(lambda found: parts[found[1]], template.replace("\\", "/"))
    return absolute(joined(parent(file), filled))
