"""Reads the names of classes that the Hugging Face hub writes into a Parquet file's metadata."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow.parquet as pq

from pipeline_cli.core.diagnostics import refusal, shown_path
from pipeline_cli.io.locations.access import stamp_files
from pipeline_cli.io.locations.compression import open_seekable
from pipeline_cli.io.store.fingerprints import digest
from pipeline_cli.io.store.store import Store
from pipeline_cli.sources.base import describe_files


def shared_classes(files: Sequence[str], store: Store) -> dict[str, list[str]]:
    """The names of each column's classes. Raises PipeError if two files number them differently."""

    def compare(_: object) -> dict[str, Any]:
        first = classes_of(files[0])
        for file in files[1:]:
            if (own := classes_of(file)) and own != first:
                raise refusal("column-mismatch", f"its classes differ from those of {shown_path(files[0])}", file)
        return first

    if not files:
        return {}
    return store.remember(
        digest("classes", stamp_files(files)), f"the classes of {describe_files(files)}", compare
    ).facts


def classes_of(file: str) -> dict[str, list[str]]:
    with open_seekable(file) as stream:
        metadata = pq.read_schema(stream).metadata or {}
    # The metadata is optional, and may be of another form.
    with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):
        return dict(class_labels(json.loads(metadata[b"huggingface"])["info"]["features"], ""))
    return {}


def class_labels(feature: Any, name: str) -> Iterator[tuple[str, list[str]]]:
    """Each field that has named classes, with the names, from a data set's features as JSON holds them."""
    if isinstance(feature, list):
        yield from class_labels(feature[0], name)
    elif feature.get("_type") == "ClassLabel":
        yield name, list(map(str, feature["names"]))
    elif isinstance(feature.get("_type"), str):
        yield from class_labels(feature.get("feature", {}), name)
    else:
        for key, inner in feature.items():
            yield from class_labels(inner, f"{name}.{key}" if name else key)
