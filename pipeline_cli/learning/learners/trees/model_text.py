"""LightGBM's text format: takes trees out of it, and joins those of all members into one model.

Each booster's leaves are multiplied by its share, so a prediction over all folds, members and targets is one call.

After `end of trees`, where LightGBM reads no more, a model file has a line of JSON on its columns and targets, and a
checksum.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import xxhash

_FORMAT_VERSION = 1
_END = "end of trees\n"
_DETAILS = "\npipe="
_CHECKSUM = "checksum="
_TREE = re.compile(r"^Tree=\d+\n((?:.+\n)+)", re.MULTILINE)
# Neither predictions nor contributions need these, which are a third of the text.
_UNUSED_LINES = re.compile(r"^(leaf_weight|internal_value|internal_weight|is_linear|shrinkage)=.*\n", re.MULTILINE)


def trees_of(text: str) -> list[str]:
    """The lines of each tree, without its number."""
    return _TREE.findall(_UNUSED_LINES.sub("", text))


def entries_of(tree: str) -> dict[str, list[str]]:
    return {key: values.split() for key, _, values in (line.partition("=") for line in tree.splitlines())}


def leaves_in(tree: str) -> int:
    return int(tree[len("num_leaves=") : tree.index("\n")])


def scaled(tree: str, factor: float) -> str:
    before, key, rest = tree.partition("leaf_value=")
    values, _, after = rest.partition("\n")
    return f"{before}{key}{' '.join([f'{float(value) * factor:.9g}' for value in values.split()])}\n{after}"


def constant_tree(value: float) -> str:
    return f"num_leaves=1\nnum_cat=0\nleaf_value={value!r}\nleaf_count=1\n"


def model_text(trees: Sequence[Sequence[str]], columns: int, objective: str | None, details: Mapping[str, Any]) -> str:
    """`trees` has a list for each sum that the model gives. With no `objective`, it gives the sums themselves."""
    header = [
        "tree",
        "version=v4",
        f"num_class={len(trees)}",
        f"num_tree_per_iteration={len(trees)}",
        "label_index=0",
        f"max_feature_idx={columns - 1}",
        *([f"objective={objective}"] if objective else []),
        "feature_names=" + " ".join(f"Column_{number}" for number in range(columns)),
        "feature_infos=" + " ".join(["none"] * columns),
    ]
    # LightGBM takes one tree for each sum in turn.
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*trees, fillvalue=constant_tree(0.0)))
    body = "".join(f"Tree={number}\n{tree}\n\n" for number, tree in enumerate(in_turn))
    text = "\n".join(header) + f"\n\n{body}{_END}{_DETAILS}{json.dumps({'version': _FORMAT_VERSION, **details})}\n"
    return f"{text}{_CHECKSUM}{xxhash.xxh3_64_hexdigest(text.encode())}\n"


def details_of(text: str) -> dict[str, Any]:
    """Raises ValueError unless the text is whole. LightGBM trusts a tree's indices, and would crash on wrong ones."""
    checked, _, checksum = text.rpartition(_CHECKSUM)
    if checksum.strip() != xxhash.xxh3_64_hexdigest(checked.encode()):
        raise ValueError("it has been cut short or changed")
    details = dict(json.loads(checked.rpartition(_DETAILS)[2]))
    if details["version"] != _FORMAT_VERSION:
        raise ValueError(f"it has format version {details['version']}, and this pipe reads {_FORMAT_VERSION}")
    return details
