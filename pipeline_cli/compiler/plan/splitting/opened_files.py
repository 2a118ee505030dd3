"""Finds the files that `decode` opens for each record of a mix's part, so that a shared file can lie in one split."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import xxhash

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.core.accents import composed
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.io.tables.columns import Text, is_missing
from pipeline_cli.steps.decode import Decode, path_of

# Positions in a part's table, which may repeat, and for each the hash of something that its record has.
Identities = tuple[np.ndarray, np.ndarray]
# This many paths are held at a time.
_PATHS_AT_ONCE = 2**16


def opened_files(steps: Sequence[ListedStep], plan_of: Callable[[Sequence[ListedStep]], Plan]) -> Iterator[Identities]:
    """Those whose paths the index can tell. Masks do not count, since unrelated images may share an empty one."""
    steps = [it for it in steps if not (it.step.selects_records or it.step.effect in ("cache", "prefetch"))]
    for place, step in enumerate(listed.step for listed in steps):
        if isinstance(step, Decode) and not step.adds_follower:
            flow = plan_of(steps[:place]).result
            field = flow.schema.fields.get(step.field)
            if field and step.field in flow.index and field.kind != BYTES and not field.shape:
                column = flow.index[step.field]()
                if isinstance(column, Text):
                    rows, hashes = named_files(column, flow.fit_rows, step.root)
                    yield flow.source_positions(rows), hashes


def named_files(column: Text, rows: np.ndarray, root: str | None = None) -> Identities:
    """A file has one hash, however the way to its folder is spelled."""
    real_folder = functools.cache(os.path.realpath)

    def hash_of(value: bytes) -> int:
        path = path_of(root, value)
        if not is_remote(path) and "\0" not in path:
            folder, name = os.path.split(path)
            path = os.path.join(real_folder(folder), name)
        return xxhash.xxh3_64_intdigest(os.fsencode(composed(path)))

    rows = rows[~is_missing(column, rows)]
    used, codes = np.unique(column.codes[rows], return_inverse=True)
    paths = (path for some in np.array_split(used, len(used) // _PATHS_AT_ONCE + 1) for path in column.words(some))
    return rows, np.fromiter(map(hash_of, paths), np.uint64, len(used))[codes]
