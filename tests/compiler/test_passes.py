import pytest
from harness import SHAPES, inline

from pipeline_cli.compiler import passes
from pipeline_cli.compiler.passes.fuse import fused_runs

TABLE = inline(x=[1.0, 2.0, 3.0], y=[1, 2, 3], word=["a", "b", "c"])
SMALL = ["decode", {"resize": 8}]
FUNCTION = {"map": {"function": "any:f", "numpy": True, "inputs": "x", "outputs": {"z": "int64"}}}


def outline(plan):
    """Positions | stored | the rest | on the device. `+` fuses, and `stack` is a batch that was cut on positions."""

    def part(nodes):
        runs = fused_runs(nodes) if plan.fused else [[node] for node in nodes]
        return "".join(
            " " + "+".join("stack" if n.traits.kind == "stack" else n.step.name for n in run) for run in runs
        )

    return " |".join(map(part, (plan.on_positions, plan.stored, plan.nodes, plan.on_device))).strip()


CASES = {
    "order steps go to positions": (
        passes.positions_first,
        SHAPES,
        [*SMALL, "shuffle", {"filter": "label != 'x'"}, {"take": 5}],
        "shuffle filter take | | decode resize |",
    ),
    "a whole shuffle passes a filter on pixels, and a take does not": (
        passes.positions_first,
        SHAPES,
        ["decode", {"filter": "height(image) > 1"}, "shuffle", {"take": 5}],
        "shuffle | | decode filter take |",
    ),
    "batches are cut, shuffled and repeated on positions": (
        passes.positions_first,
        TABLE,
        [{"batch": 2}, {"fill": "x"}, "shuffle", "repeat"],
        "batch shuffle repeat | | stack fill |",
    ),
    "a batch does not pass a filter on pixels, and a repeat does": (
        passes.positions_first,
        SHAPES,
        ["decode", {"filter": "height(image) > 1"}, "repeat", {"batch": 2}],
        "repeat | | decode filter batch |",
    ),
    "nothing passes an unbatch": (
        passes.positions_first,
        TABLE,
        [{"batch": 2}, "unbatch", "shuffle"],
        "batch | | stack unbatch shuffle |",
    ),
    "an unread result is not computed": (
        passes.drop_unused_steps,
        SHAPES,
        [*SMALL, {"select": "label"}],
        "| | |",
    ),
    "a function may have effects, and stays": (passes.drop_unused_steps, TABLE, [FUNCTION, {"drop": "z"}], "| | map |"),
    "a rescale waits for flips and the batch": (
        passes.widen_late,
        SHAPES,
        [*SMALL, "rescale", "random_flip", {"batch": 2}],
        "| | decode resize random_flip batch rescale |",
    ),
    "a rescale does not pass a resize, which rounds uint8": (
        passes.widen_late,
        SHAPES,
        ["decode", "rescale", {"resize": 8}],
        "| | decode rescale resize |",
    ),
    "a rescale does not pass padding": (
        passes.widen_late,
        SHAPES,
        [*SMALL, "rescale", {"batch": {"size": 2, "pad_shapes": True}}],
        "| | decode resize rescale batch |",
    ),
    "the store replaces a cache": (passes.replace_caches, SHAPES, [*SMALL, "cache"], "| | decode resize |"),
    "a cache that freezes something stays": (passes.replace_caches, TABLE, ["shuffle", "cache"], "| | shuffle cache |"),
    "the store ends before random steps": (
        passes.store_prefix,
        SHAPES,
        [*SMALL, "random_flip", {"center_crop": 4}],
        "| decode resize | random_flip center_crop |",
    ),
    "floats are not stored": (passes.store_prefix, SHAPES, [*SMALL, "rescale"], "| decode resize | rescale |"),
    "an impure function is not stored": (passes.store_prefix, TABLE, [FUNCTION], "| | map |"),
    "stacking waits for steps on records, and not for a function of batches": (
        passes.optimize,
        TABLE,
        [{"batch": 2}, {"normalize": "x"}, FUNCTION],
        "batch | | normalize+stack+map prefetch |",
    ),
    "neighbouring maps fuse": (
        passes.fuse,
        SHAPES,
        [*SMALL, "random_flip"],
        "| | decode+resize+random_flip |",
    ),
    "one prefetch ends the plan": (passes.prefetch_last, TABLE, ["prefetch", {"batch": 2}], "| | batch prefetch |"),
    "the model's device casts": (
        passes.defer_widening,
        SHAPES,
        [*SMALL, "rescale", {"categorize": "label"}],
        "| | decode resize categorize | rescale",
    ),
    "all together": (
        passes.optimize,
        SHAPES,
        [*SMALL, "cache", "random_flip", "rescale", "shuffle", {"batch": 32}],
        "shuffle batch | decode+resize | random_flip+rescale+stack prefetch |",
    ),
}


@pytest.mark.parametrize("title", CASES)
def test_before_and_after(project, title):
    rewrite, source, steps, expected = CASES[title]
    plan = project.load(source, *steps)._planner.plan("train")
    before = outline(plan)
    assert outline(rewrite(plan)) == expected
    assert outline(plan) == before


def test_only_needed_fields_are_read(project):
    plan = project.load(TABLE, {"map": {"fields": {"z": "x + 1"}}}, {"select": ["z", "y"]})._planner.plan("train")
    assert passes.optimize(plan).fields == {"x", "y"}


def test_a_block_of_long_texts_has_few_records(project):
    project.write("t.jsonl", "".join(f'{{"text": "{number}{"x" * 100_000}"}}\n' for number in range(100)))
    pipeline = project.load({"type": "jsonl", "path": "t.jsonl"})
    sizes = [len(block["text"]) for block in pipeline._engine.program(pipeline._engine.plan("train")).blocks()]
    assert sum(sizes) == 100 and max(sizes) * 100_000 < 5_000_000
