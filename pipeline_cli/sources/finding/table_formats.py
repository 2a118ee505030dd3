"""Recognises the folders of Delta, Iceberg and Hudi tables.

Such a folder keeps the Parquet files of earlier versions, and only its log says which are part of the table now.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import Literal

from pipeline_cli.io.locations.access import children, exists, is_folder
from pipeline_cli.io.locations.addresses import file_name, is_web, parent
from pipeline_cli.io.locations.failures import Unreachable

TableFormat = Literal["Delta", "Iceberg", "Hudi"]
DELTA_LOG = "_delta_log"
# The folders between a table and its files: partitions, Iceberg's `data`, and the random prefixes of both formats.
_INNER_FOLDER = re.compile(r".+=.*|data|\w\w|[01]{4,8}|[0-9a-f]{8}")
# A file's id, the token of its writer, and the time of its commit.
_HUDI_FILE = re.compile(r".+_\d+-\d+-\d+_\d{14,17}\.parquet")
# The writers of all three put one in each file's name. A web server is not asked about the folders of other files.
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def table_format_in(folder: str) -> TableFormat | None:
    """The format of the table whose top folder this is, if it is one."""
    if _has_delta_log(folder):
        return "Delta"
    if _is_there(os.path.join(folder, ".hoodie")):
        return "Hudi"
    return "Iceberg" if _has_iceberg_metadata(folder) else None


def tables_around(files: Iterable[str]) -> dict[str, tuple[TableFormat, str]]:
    """For each folder of these files that lies in a table: its format, and its top folder where that is known."""
    found: dict[str, tuple[TableFormat, str]] = {}
    has_log: dict[str, bool] = {}
    for folder, file in {parent(file): file for file in files}.items():
        if is_web(file) and not _UUID.search(file_name(file)):
            continue
        if _HUDI_FILE.fullmatch(file_name(file)) and _is_hudi_partition(folder):
            found[folder] = "Hudi", folder
            continue
        for top in _possible_tops(folder):
            if top not in has_log:
                has_log[top] = _has_delta_log(top)
            if has_log[top]:
                found[folder] = "Delta", top
                break
            if file_name(top) == "data" and _has_iceberg_metadata(parent(top)):
                found[folder] = "Iceberg", parent(top)
                break
    return found


def _possible_tops(folder: str) -> Iterator[str]:
    yield folder
    while _INNER_FOLDER.fullmatch(file_name(folder)) and parent(folder) != folder:
        folder = parent(folder)
        yield folder


def _has_delta_log(folder: str) -> bool:
    log = os.path.join(folder, DELTA_LOG)
    return _is_there(log) and any(re.match(r"\d+\.(json|checkpoint)", name) for name in children(log))


def _is_hudi_partition(folder: str) -> bool:
    return any(exists(os.path.join(folder, f".hoodie_partition_metadata{suffix}")) for suffix in ("", ".parquet"))


def _has_iceberg_metadata(folder: str) -> bool:
    metadata = os.path.join(folder, "metadata")
    return _is_there(metadata) and any(".metadata.json" in name for name in children(metadata))


def _is_there(folder: str) -> bool:
    """Whether a folder exists. A server may give a file, and refuse to say what lies beside it."""
    try:
        if is_web(folder):
            # Some servers answer every address, so only an index that links to the folder counts.
            return children(parent(folder)).get(file_name(folder), False)
        return is_folder(folder)
    except OSError:
        return False
    except Unreachable as error:
        if is_web(folder) or error.diagnostics[0].code == "access-denied":
            return False
        raise
