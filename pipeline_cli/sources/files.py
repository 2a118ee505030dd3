from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator

from pipeline_cli.accents import composed
from pipeline_cli.diagnostics import Diagnostic
from pipeline_cli.locations.addresses import absolute, file_name, relative
from pipeline_cli.options import invalid, option
from pipeline_cli.schema import Field, Schema
from pipeline_cli.sources.base import FileSource, Reading
from pipeline_cli.store.fingerprints import digest
from pipeline_cli.tables.columns import Text
from pipeline_cli.tables.table import Table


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
    fields = {"path": Field("string", kind="path"), **dict.fromkeys(labels, Field("string"))}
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

    reads_content = False

    def _outline(self) -> Schema:
        names = [name for pattern in self._expressions().values() for name in _group_fields(pattern)]
        return Schema({"path": Field("string", kind="path"), **dict.fromkeys(names, Field("string"))})

    def _expressions(self) -> dict[str, str]:
        return {key: composed(pattern) for key in ("label_from_filename", "pattern") if (pattern := getattr(self, key))}

    def _read_files(self, files: list[str], reading: Reading) -> tuple[Table, Sequence[int]]:
        searches = {key: (re.compile(text), _group_fields(text)) for key, text in self._expressions().items()}
        kept, sizes, faults = [], [], []
        labels: dict[str, list[str]] = {name: [] for _, groups in searches.values() for name in groups}
        for file in files:
            values: dict[str, str] = {}
            for key, (pattern, groups) in searches.items():
                subject = composed(self._subject(key, file))
                if not (match := pattern.search(subject)):
                    faults.append(Diagnostic("bad-name", f"`{key}` ({pattern.pattern}) is not in '{subject}'", file))
                    sizes.append(0)
                    break
                values |= {name: match[group] or "" for name, group in groups.items()}
            else:
                kept.append(file)
                sizes.append(1)
                for name, value in values.items():
                    labels[name].append(value)
        return listed_files(kept, labels, faults=faults), sizes

    def _subject(self, key: str, file: str) -> str:
        if key == "pattern":
            return relative(composed(file), composed(absolute(self.root or "."))).replace(os.sep, "/")
        return os.path.splitext(file_name(file))[0]
