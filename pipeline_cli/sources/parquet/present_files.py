"""Narrows the Parquet files at a path to those that are part of their table now."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pipeline_cli.core.accents import as_on_disk
from pipeline_cli.core.diagnostics import SpecError, refusal, shown_path
from pipeline_cli.io.locations.addresses import parent
from pipeline_cli.sources.finding.globbing import names_folder
from pipeline_cli.sources.finding.table_formats import tables_around

if TYPE_CHECKING:
    from pipeline_cli.sources.parquet.delta import DeltaVersion


def delta_tables(files: Sequence[str]) -> dict[str, DeltaVersion]:
    """The Delta table that each of the files' folders lies in, if any. Raises PipeError for another format of table."""
    tables = tables_around(files)
    if not tables:
        return {}
    from pipeline_cli.sources.parquet.delta import EXPORT_HINT, present_version

    for table_format, top in tables.values():
        if table_format != "Delta":
            message = f"this is an Apache {table_format} table, whose files may hold deleted rows and are not read"
            raise refusal("unsupported-table", message, top, hint=EXPORT_HINT)
    versions = {top: present_version(top) for _, top in set(tables.values())}
    return {folder: versions[top] for folder, (_, top) in tables.items()}


def present_files(pattern: str, found: list[str]) -> list[str]:
    """Of the files found at one entry of `path`, those of no Delta table, and those of a table's present version."""
    tables = delta_tables(found)
    if not tables:
        return found
    files = [file for file in found if parent(file) not in tables or file in tables[parent(file)].files]
    if names_folder(folder := as_on_disk(pattern)):
        # A file that the log lists but the folder lacks is then reported, and not passed over.
        versions = {version.log: version for version in tables.values()}.values()
        files += [file for version in versions for file in version.files if file.startswith(os.path.join(folder, ""))]
    if not files:
        message = f"the present version of this Delta table has no files at {shown_path(pattern)}"
        raise SpecError("no-files", message, "Its log has removed those that lie there.")
    return list(dict.fromkeys(files))
