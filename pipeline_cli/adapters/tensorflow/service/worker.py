"""The function that a trainer's graph calls on a worker. Importing this module registers it."""

from __future__ import annotations

import json
import threading
from dataclasses import asdict

import numpy as np
from tensorflow.python.ops import script_ops

from pipeline_cli.adapters.tensorflow.service.recipes import read_recipe
from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.engine.caching.storing import StoredOp
from pipeline_cli.engine.fusing import fused, reading
from pipeline_cli.engine.work import Op, Work, chained
from pipeline_cli.io.locations.lookup_cache import reset_lookup_cache
from pipeline_cli.io.store.store import Store
from pipeline_cli.steps.blocks import KEY, Block, length, pack

TOKEN = "pipe_kernels_1"
DONE = "__done__"  # a hidden field of an answer: how many nodes were done
FAILED = "__failed__"  # another: which records failed
REFUSAL = "__refusal__"  # another: why nothing was tried
# In place of a count of nodes, where not even the reading was done.
UNREAD = -1
_MOST_RECIPES = 8  # kept compiled; the splits of a few trainers
_compiled: dict[bytes, tuple[Op, int]] = {}
_lock = threading.Lock()


def _compile(data: bytes) -> tuple[Op, int]:
    recipe = read_recipe(data)
    stored, rest = recipe.nodes[: recipe.stored], recipe.nodes[recipe.stored :]
    columns, fields, store = recipe.columns, recipe.fields, Store.from_environment()
    reset_lookup_cache(store)
    op = reading(columns, fields, recipe.nodes)
    if recipe.entry:
        op = StoredOp(columns, fields, stored, recipe.seed, rest, recipe.entry, recipe.files, store)
    return chained([op, fused(rest, recipe.seed)]), len(recipe.nodes)


def _answer(name: bytes, recipe: bytes, keys: np.ndarray) -> Block:
    with _lock:
        # Putting it back last keeps the recipes in the order of their use.
        op, done = _compiled.pop(name) if name in _compiled else _compile(recipe)
        _compiled[name] = op, done
        for old in list(_compiled)[:-_MOST_RECIPES]:
            del _compiled[old]
    work = Work()
    block = op({KEY: keys}, work)
    if failed := [failure.key for failure in (*work.skipped, work.fatal) if failure]:
        # Only the trainer can name a record, so it does this block again.
        return {
            KEY: keys,
            DONE: np.full(len(keys), UNREAD),
            FAILED: np.isin(keys, failed),
        }
    return block | {DONE: np.full(length(block), done)}


def run_block(name: bytes, recipe: bytes, keys: np.ndarray) -> np.ndarray:
    """`keys` are padded with -1 to the size of a block."""
    try:
        answer = _answer(name, recipe, keys[keys >= 0])
    except PipeError as error:
        answer = {REFUSAL: np.array([json.dumps(asdict(it)).encode() for it in error.diagnostics], object)}
    return np.frombuffer(pack(answer), np.uint8)


# The public way numbers its functions in order of use, which differs between processes.
script_ops._py_funcs._funcs[TOKEN] = run_block
