from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, model_validator

from pipeline_cli.accents import composed
from pipeline_cli.diagnostics import Diagnostic, alternatives, shown_path
from pipeline_cli.locations.access import statuses_of
from pipeline_cli.locations.addresses import absolute, file_name, joined, parent, relative
from pipeline_cli.options import invalid, option
from pipeline_cli.schema import Field, Schema
from pipeline_cli.sources.base import FileSource, Reading
from pipeline_cli.store.fingerprints import digest
from pipeline_cli.tables.columns import Text
from pipeline_cli.tables.table import Table

PATH = Field("string", kind="path")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def _group_fields(pattern: str) -> dict[str, int]:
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


def listed_files(paths: Sequence[str], labels: Mapping[str, Sequence[str]], **rest: Sequence[Diagnostic]) -> Table:
    """A table with one record for each file."""
    fields = {"path": PATH, **dict.fromkeys(labels, Field("string"))}
    columns = {name: Text.of(values) for name, values in labels.items()}
    columns = {"path": Text.coded(np.arange(len(paths)), list(map(os.fsencode, paths))), **columns}
    faults, remarks = rest.get("faults", ()), rest.get("remarks", ())
    return Table(fields, columns, len(paths), digest(paths, labels), faults=faults, remarks=remarks)


class Files(FileSource):
    """One record per file: its `path`, and any fields that its name spells out."""

    type: Literal["files"]
    label_from_filename: Expression | None = option(
        "A regular expression searched in the file's stem. An unnamed group is `label`; named groups are fields.", None
    )
    pattern: Expression | None = option("The same, searched in the whole path from `root`.", None)
    root: str | None = option("The folder that `pattern` sees paths from. By default, the spec's own.", None)
    beside: dict[str, str] = option(
        'More fields of paths, each from the file\'s folder, such as {mask: "../masks/{stem}.png"}. `{name}`, '
        "`{suffix}` and the fields above can stand in them too.",
        {},
    )

    reads_content = False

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

    def _outline(self) -> Schema:
        labels = dict.fromkeys(self._named_fields(), Field("string"))
        return Schema({"path": PATH, **labels, **dict.fromkeys(self.beside, PATH)})

    def _expressions(self) -> dict[str, str]:
        return {key: composed(pattern) for key in ("label_from_filename", "pattern") if (pattern := getattr(self, key))}

    def _find(self, patterns: list[str]) -> list[str]:
        return self.without_partners(super()._find(patterns))

    def without_partners(self, files: list[str]) -> list[str]:
        """A folder may hold the masks too, which are no records of their own."""
        if not self.beside:
            return files
        records = {file: labels for file, labels in self._records(files).items() if isinstance(labels, dict)}
        pairs = ((file, _partner(file, it, labels)) for it in self.beside.values() for file, labels in records.items())
        partners = {partner for file, partner in pairs if partner != file}
        return [file for file in files if file not in partners]

    def _records(self, files: list[str]) -> dict[str, dict[str, str] | Diagnostic]:
        searches = {key: (re.compile(text), _group_fields(text)) for key, text in self._expressions().items()}
        return {file: self._labels(file, searches) for file in files}

    def _read_files(self, files: list[str], reading: Reading) -> tuple[Table, Sequence[int]]:
        records = self._records(files)
        wanted = {name: template for name, template in self.beside.items() if name not in reading.optional}
        for name, template in wanted.items():
            partners = {file: _partner(file, template, it) for file, it in records.items() if isinstance(it, dict)}
            for (file, partner), status in zip(partners.items(), statuses_of(list(partners.values())), strict=True):
                found = records[file]
                assert isinstance(found, dict)
                missing = Diagnostic(
                    "missing-file", f"its '{name}' would be {shown_path(partner)}, which is not there", file
                )
                records[file] = found | {name: partner} if status and not status.is_folder else missing
        kept = {file: values for file, values in records.items() if isinstance(values, dict)}
        columns = {name: [values[name] for values in kept.values()] for name in (*self._named_fields(), *wanted)}
        table = listed_files(list(kept), columns, faults=[it for it in records.values() if isinstance(it, Diagnostic)])
        return replace(table, fields={**table.fields, **dict.fromkeys(wanted, PATH)}), [file in kept for file in files]

    def _labels(
        self, file: str, searches: Mapping[str, tuple[re.Pattern[str], dict[str, int]]]
    ) -> dict[str, str] | Diagnostic:
        values: dict[str, str] = {}
        for key, (pattern, groups) in searches.items():
            subject = composed(self._subject(key, file))
            if not (match := pattern.search(subject)):
                return Diagnostic("bad-name", f"`{key}` ({pattern.pattern}) is not in '{subject}'", file)
            values |= {name: match[group] or "" for name, group in groups.items()}
        return values

    def _subject(self, key: str, file: str) -> str:
        if key == "pattern":
            return relative(composed(file), composed(absolute(self.root or "."))).replace(os.sep, "/")
        return os.path.splitext(file_name(file))[0]


def _partner(file: str, template: str, labels: Mapping[str, str]) -> str:
    stem, suffix = os.path.splitext(name := file_name(file))
    parts = {"stem": stem, "name": name, "suffix": suffix, **labels}
    return absolute(joined(parent(file), _PLACEHOLDER.sub(lambda found: parts[found[1]], template.replace("\\", "/"))))
