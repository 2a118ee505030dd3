"""An epoch's order comes in blocks of keys, whose size changes nothing but the memory that it takes."""

import importlib
import tracemalloc

import numpy as np
import pytest
from harness import inline, numbers

from pipeline_cli.steps import blocks
from pipeline_cli.steps.mixing import shares


def mix(*sources, **options):
    parts = {f"p{number}": {"source": source, "weight": number + 1} for number, source in enumerate(sources)}
    return {"type": "mix", "parts": parts, **options}


@pytest.mark.parametrize(
    "steps", [[], ["shuffle", {"repeat": 2}, {"batch": 5}], [{"shuffle": 9}, {"shard": 3}, {"skip": 4}]], ids=str
)
@pytest.mark.parametrize("source", [numbers(50), mix(numbers(40), inline(x=[100, 101, 102]), records=61)])
def test_the_order_is_the_same_in_blocks_of_any_size(project, monkeypatch, source, steps):
    def keys():
        pipeline = project.load(source, *steps)
        program = pipeline._engine.program(pipeline._engine.plan("train"))
        return np.concatenate([block[blocks.KEY].ravel() for block in program.blocks()]).tolist()

    whole = keys()
    for module in (blocks, shares):
        monkeypatch.setattr(module, "KEYS_AT_ONCE", 7)
    assert keys() == whole


@pytest.mark.parametrize(("parts", "steps", "most"), [(0, ["shuffle"], 20), (2, [], 19), (2, ["shuffle"], 24)], ids=str)
def test_a_further_record_takes_few_bytes(project, monkeypatch, parts, steps, most):
    """8 for its position, 8 for its key in a shuffle, and 4 for its turn in a mix. One part at a time is sorted."""

    def peak(records):
        np.save(project.root / f"{records}.npy", np.zeros(records // (parts or 1), np.uint8))
        source = {"type": "numpy", "path": f"{records}.npy"}
        tracemalloc.start()
        try:
            loader = project.load(mix(*[source] * parts) if parts else source, *steps, {"batch": 2**12}).loader()
            tracemalloc.reset_peak()
            assert sum(1 for _ in loader) == records // 2**12
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setenv("PIPE_THREADS", "1")
    monkeypatch.setattr(importlib.import_module("pipeline_cli.compiler.passes.fuse"), "_BLOCK_RECORDS", 2**12)
    for module in (blocks, shares):
        monkeypatch.setattr(module, "KEYS_AT_ONCE", 2**12)
    # The first imports what the others use.
    _, small, large = peak(2**12), peak(2**16), peak(2**16 + 2**19)
    assert (large - small) / 2**19 < most
