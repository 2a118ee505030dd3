"""Reads what TensorFlow Datasets writes beside its shards: their splits, and `features.json`."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from pipeline_cli.core.diagnostics import SpecError, refusal, shown_path
from pipeline_cli.core.fields import DType
from pipeline_cli.core.wording import listing
from pipeline_cli.io.locations.access import is_file
from pipeline_cli.io.locations.addresses import file_name, parent
from pipeline_cli.io.locations.compression import open_text
from pipeline_cli.io.locations.failures import FILE_ERRORS
from pipeline_cli.sources.tfrecord.features import Feature

_SHARD = re.compile(r"[^-]+-(.+)\.tfrecord-\d+-of-(\d+)")


def split_of(file: str) -> str | None:
    """As the name of a shard gives it."""
    found = _SHARD.fullmatch(file_name(file))
    return found[1] if found else None


def shards_among(files: Sequence[str]) -> list[str] | None:
    """None unless the files are those of such a folder."""
    shards = list(filter(split_of, files))
    if not (shards and any(file_name(file) == "dataset_info.json" for file in files)):
        return None
    folders = sorted(set(map(parent, shards)))
    if len(folders) > 1:
        message = f"this folder holds several data sets or versions: {listing(list(map(shown_path, folders)), 4)}"
        raise SpecError("invalid-value", message, "Name one of them.")
    for split in set(map(split_of, shards)):
        own = [shard for shard in shards if split_of(shard) == split]
        total = int(own[0].rpartition("-")[2])
        if len(own) != total:
            message = f"{shown_path(folders[0])} holds {len(own):,} of the {total:,} shards of {split}"
            raise SpecError("no-files", message, "Copy the rest, or write a glob to read those that are there.")
    return shards


@dataclass
class Description:
    """What `features.json` says that the records themselves do not."""

    # The arrays, whose shapes and types the records do not tell.
    features: dict[str, Feature] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)


def description_beside(shard: str) -> Description:
    found, file = Description(), os.path.join(parent(shard), "features.json")
    if not (split_of(shard) and is_file(file)):
        return found
    try:
        with open_text(file, "utf-8") as text:
            leaves = list(_leaves(json.load(text), "", []))
        for name, steps, node in leaves:
            if "classLabel" in node:
                found.classes |= _class_names(parent(shard), name)
            elif feature := _array(node.get("tensor") or node.get("boundingBox", {}), steps):
                found.features[name] = feature
    except (*FILE_ERRORS, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise refusal("bad-file", f"this is not a description of features: {error}", file) from None
    return found


def _leaves(node: Mapping[str, Any], name: str, steps: list[int]) -> Iterator[tuple[str, list[int], Mapping[str, Any]]]:
    """Each with the lengths of the sequences that it lies in."""
    if "proto_cls" in node:
        # Older versions wrap the description.
        key = {"FeaturesDict": "featuresDict"}.get(node["proto_cls"].rpartition(".")[2], "")
        yield from _leaves({key: node["content"]}, name, steps)
    elif "featuresDict" in node:
        for key, inner in node["featuresDict"]["features"].items():
            yield from _leaves(inner, f"{name}/{key}" if name else key, steps)
    elif "sequence" in node:
        yield from _leaves(node["sequence"]["feature"], name, [*steps, int(node["sequence"].get("length", -1))])
    else:
        yield name, steps, node


def _array(tensor: Mapping[str, Any], steps: list[int]) -> Feature | None:
    sizes = [*steps, *map(int, tensor.get("shape", {}).get("dimensions", ()))]
    dtype, encoding = tensor.get("dtype", ""), tensor.get("encoding", "none")
    if dtype not in get_args(DType) or encoding == "zlib" or any(size < 1 for size in sizes[1:]):
        return None
    return Feature(dtype=dtype, shape=[size if size > 0 else None for size in sizes])


def _class_names(folder: str, name: str) -> dict[str, list[str]]:
    file = os.path.join(folder, f"{name.replace('/', '-')}.labels.txt")
    if not is_file(file):
        return {}
    with open_text(file, "utf-8") as text:
        return {name: [line.strip() for line in text if line.strip()]}
