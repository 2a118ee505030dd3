"""A 64-bit hash of each record's content, which its file, format and position do not change.

Run folders keep these hashes, so the way that they are made must stay as it is.
"""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import cast

import numpy as np

from pipeline_cli.locations.access import expect, open_file
from pipeline_cli.passes.store_prefix import opened_fields
from pipeline_cli.plan.plan import Plan
from pipeline_cli.plan.supervision import Supervision
from pipeline_cli.tables.columns import Column, Text
from pipeline_cli.training.runs.needs import nodes_for
from pipeline_cli.transforms.base import Node
from pipeline_cli.transforms.decode import path_of
from pipeline_cli.transforms.time.series import Neighbours
from pipeline_cli.transforms.time.window import Window

_CHUNK_BYTES, _FILES_PER_TASK = 2**24, 256


def identifying_fields(plan: Plan, supervision: Supervision) -> list[str]:
    """The source's fields behind the features and the target. A file is the same one under any name or label."""
    nodes, fields = _behind(plan, supervision.features)
    opening = [node for node in nodes if _opened(node)]
    if opening:
        # What is read only to find a file is no part of its content.
        rest = nodes_for([node for node in nodes if node not in opening], supervision.features)[1]
        paths = {name for node in opening for name in _opened(node)}
        fields = (fields & rest) - paths - {*supervision.targets}
    else:
        fields = _behind(plan, (*supervision.features, *supervision.targets))[1]
    return sorted(fields & plan.table.fields.keys())


def hash_records(plan: Plan, supervision: Supervision, fields: Sequence[str]) -> np.ndarray:
    """One for each of the plan's rows, from these fields and from the files that the features are read from."""
    hashes = np.zeros(len(plan.rows), np.uint64)
    for name in fields:
        column, about = plan.table.columns[name], plan.table.fields[name]
        if about.kind == "path":
            hashes = _mixed(hashes ^ _of_files(column, plan.rows, ""))
        else:
            hashes = _mixed(hashes ^ _of_values(column, plan.rows, about.nbytes))
    nodes = _behind(plan, supervision.features)[0]
    listed = [
        (getattr(node.step, "root", None) or "", node.before.index[name]) for node in nodes for name in _opened(node)
    ]
    for root, paths in dict.fromkeys(listed):
        hashes = _mixed(hashes ^ _of_files(paths(), plan.rows, root))
    for node in nodes:
        if isinstance(node.step, Window):
            hashes = _over_windows(hashes, plan, node.step.rows(node.before))
    return hashes


def _over_windows(hashes: np.ndarray, plan: Plan, rows: Neighbours) -> np.ndarray:
    """Two windows that end in like rows are not the same."""
    by_position = np.zeros(plan.table.length, np.uint64)
    by_position[plan.rows] = hashes
    totals, ends = np.append(np.uint64(0), np.cumsum(by_position[rows.order])), rows.places[plan.rows] + 1
    return _mixed(
        _mixed(hashes) ^ (totals.take(ends, mode="clip") - totals.take(ends - rows.offsets.size, mode="clip"))
    )


def _behind(plan: Plan, wanted: Iterable[str]) -> tuple[tuple[Node, ...], frozenset[str]]:
    return nodes_for([node for node in plan.nodes if not node.step.selects_records], wanted)


def _opened(node: Node) -> list[str]:
    return sorted(name for name in opened_fields(node) if name in node.before.index)


def _of_values(column: Column, rows: np.ndarray, width: int) -> np.ndarray:
    if isinstance(column, Text):
        codes = column.codes[rows]
        used, of_word = np.zeros(len(column.starts), bool), np.zeros(len(column.starts), np.uint64)
        used[codes] = True
        words_per_chunk = min(2**16, _CHUNK_BYTES * len(used) // (column.data.nbytes + 1))
        for chunk in _chunks(np.flatnonzero(used), words_per_chunk):
            of_word[chunk] = _of_bytes(column.words(chunk))
        return of_word[codes] if codes.ndim == 1 else _of_bytes(row.tobytes() for row in of_word[codes])
    return np.concatenate([_of_numbers(column.take(chunk)) for chunk in _chunks(rows, _CHUNK_BYTES // (width or 1))])


def _of_numbers(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f":
        # Zero has two forms, and NaN has many.
        values = np.where(np.isnan(values), np.nan, values + 0)
    if values.ndim > 1:
        return _of_bytes(row.tobytes() for row in values)
    # Whole numbers are floats in a file where they have gaps.
    floats = values.astype(np.float64)
    if values.dtype.kind == "f":
        return floats.view(np.uint64)
    return np.where(np.abs(floats) < 2**53, floats.view(np.uint64), values.astype(np.uint64))


def _of_files(column: Column, rows: np.ndarray, root: str) -> np.ndarray:
    def content(path: bytes) -> bytes:
        try:
            with open_file(path_of(root, path)) as file:
                return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").digest()
        except (OSError, ValueError):
            # The step that opens it reports it.
            return b""

    def of_paths(paths: np.ndarray) -> np.ndarray:
        expect([path_of(root, path) for path in paths.flat])
        return _of_bytes(b"".join(content(path) for path in row.flat) for row in paths[:, None])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.concatenate(list(pool.map(of_paths, _chunks(column.take(rows), _FILES_PER_TASK))))


def _of_bytes(values: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join([hashlib.sha256(value).digest()[:8] for value in values]), "<u8")


def _chunks(values: np.ndarray, size: int) -> list[np.ndarray]:
    return np.array_split(values, len(values) // max(size, 1) + 1)


def _mixed(bits: np.ndarray) -> np.ndarray:
    """MurmurHash3's last step, after an offset that keeps zero from staying zero."""
    bits = bits + np.uint64(1)
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        bits = (bits ^ (bits >> np.uint64(33))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(33))
