"""Finds the height and width that each image has at some step, with none decoded."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import notices
from pipeline_cli.io.locations.access import stamp_files
from pipeline_cli.io.store.entries import FORMAT_VERSION, Draft
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.columns import digest_column
from pipeline_cli.modalities.image.kinds import Image, Mask, one_frame
from pipeline_cli.modalities.image.steps.base import ImageStep
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordError

# The headers of fewer files are read in about a second, which needs no word.
_FILES_ANNOUNCED = 5_000


@dataclass(frozen=True)
class KnownSizes:
    """The sizes of one field in some records."""

    # A height and a width for each. They are 0 where a header cannot be read.
    sizes: np.ndarray
    # Why not, by position.
    faults: Mapping[int, RecordError] = dataclasses.field(default_factory=dict)
    # Gives the file that the field comes from at a position, if it has one.
    file_of: Callable[[int], str | None] = lambda position: None


def known_sizes(name: str, flow: Flow, rows: np.ndarray, earlier: Sequence[Node], store: Store) -> KnownSizes | None:
    """From the field's shape, or its files' headers. None if only running the earlier steps can tell."""
    size = (one_frame(flow.schema.need(name)).shape or (None,))[:2]
    if None not in size:
        return KnownSizes(np.broadcast_to(np.array(size, np.int64), (len(rows), 2)))
    for node in reversed(earlier):
        step, traits = node.step, node.traits
        if traits.kind == "expand" or traits.writes is None:
            return None
        if name not in traits.writes or _keeps_size(node):
            continue
        if not (isinstance(step, Decode) and step.file_format.has_headers and step.field in node.before.index):
            return None
        is_picture = type(node.after.schema.fields[name].kind) in (Image, Mask)
        return _from_headers(step, node, rows, store) if is_picture else None
    return None


def _keeps_size(node: Node) -> bool:
    if isinstance(node.step, ImageStep):
        return node.step.new_size is None
    return node.traits.pointwise and node.traits.reads == node.traits.writes


def _from_headers(step: Decode, node: Node, rows: np.ndarray, store: Store) -> KnownSizes:
    flow, format = node.before, step.file_format

    def fill(draft: Draft) -> dict[str, Any]:
        if len(rows) >= _FILES_ANNOUNCED:
            notices.info("Reading the headers of %s files once, for their sizes", f"{len(rows):,}")
        sizes, bad = np.zeros((len(rows), 2), np.int64), []
        for row, (position, source) in enumerate(step.inputs_to_read(flow, rows)):
            try:
                sizes[row] = format.read_header(source).size
            except ValueError as error:
                bad.append((position, format.explained(str(error), source) if isinstance(source, str) else str(error)))
        draft.append("sizes", sizes)
        return {"bad": bad}

    def file_of(position: int) -> str | None:
        ((_, source),) = step.inputs(flow, np.array([position]))
        return source if source and isinstance(source, str) else None

    files = flow.source_table and flow.source_table.key
    if node.traits.opens:
        files = stamp_files(str(path) for _, path in step.inputs(flow, rows))
    column = digest_column(flow.index[step.field]())
    key = digest(FORMAT_VERSION, "sizes", step.fingerprint(), column, digest_array(rows), files)
    entry = store.remember(key, f"the sizes of '{step.output}'", fill)
    faults = {at: RecordError(cause, "unreadable-file", file=file_of(at)) for at, cause in entry.facts["bad"]}
    return KnownSizes(entry.arrays["sizes"], faults, file_of)
