"""The option `chance` makes a random step change only some records, which are chosen anew in each epoch.

Every random draw is a function of the seed, the epoch, the record's position and the step, so adding a step of another
kind changes no draw. The choice is a draw of its own, so a chosen record gets the same draws as it would without
`chance`. The other records are untouched, with their masks and boxes.

- Any step that changes records at random takes `chance`, including a `map` with `random: true`. On any other step it is
  an error.
- `random_erase`, `random_grayscale`, `mixup` and `cutmix` have their own defaults for it. `random_flip` mirrors half of
  the chosen records.
- A crop with a `chance` leaves records of two sizes, unless they already have its `size`. Put a `resize` between it and
  `batch`.
- A step that makes a new field, or changes a field's type, must apply to every record, so it refuses `chance`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field, common_shape
from pipeline_cli.steps.base import Node
from pipeline_cli.steps.blocks import KEY, Block, Record, concatenate, select
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator, Kernel, RecordFunction, RecordKernel
from pipeline_cli.steps.randomness import drawing_arrays


def node_with_chance(node: Node) -> Node:
    """With an output that also fits the records that are passed over. Raises SpecError if none could."""
    step, traits = node.step, node.traits
    if step.outer_chance is None:
        return node
    if traits.kind != "map" or not traits.random:
        hint = "Set `random: true`." if step.user_function else "It goes with a step such as `random_rotate`."
        raise _unfit(f"'{step.name}' does not change single records at random, so it takes no `chance`", hint)
    if traits.takes == "element" and node.before.batch:
        raise _unfit(f"`chance` chooses records, and here '{step.name}' takes whole batches", "Move it before `batch`.")
    if traits.removes:
        raise _unfit(f"'{step.name}' removes '{min(traits.removes)}', which it cannot do for only some records")
    written = {name: _either(node, name, field) for name, field in node.written().items()}
    if node.before.batch and written != node.written():
        raise _unfit(f"the records of one batch would differ in shape after '{step.name}'", "Move it before `batch`.")
    return replace(node, after=node.after.writing(written))


def _either(node: Node, name: str, changed: Field) -> Field:
    """The field as it is in a record that may or may not have been changed."""
    step, reads = node.step, node.traits.reads
    if reads is not None and name not in reads:
        raise _unfit(f"'{step.name}' makes '{name}' anew, so the records that it passes over would have none")
    kept = node.before.schema.need(name)
    if None in (kept.dtype, changed.dtype) or kept.shape is None or changed.shape is None:
        return replace(changed, shape=None)
    # Boxes are the same places in any type of number.
    is_alike = kept.dtype == changed.dtype or changed.kind.is_annotation_list
    if not is_alike or len(kept.shape) != len(changed.shape):
        message = f"'{step.name}' turns '{name}' from {kept} into {changed}, which it cannot do for only some records"
        raise _unfit(message, "Give the field that type and as many dimensions first, as with `cast`.")
    return replace(changed, shape=common_shape(kept.shape, changed.shape))


def _unfit(message: str, hint: str | None = None) -> SpecError:
    return SpecError("invalid-value", message, hint, ("chance",))


def choosing(node: Node, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    """Tells for each key whether the step applies to its record."""
    draw, chance = drawing_arrays(seed, f"{node.id}:chance", 1), node.step.outer_chance
    return lambda keys: draw(keys)[:, 0] < (1 if chance is None else chance)


def kernel_with_chance(kernel: Kernel, node: Node, seed: int) -> Kernel:
    """The step's own kernel, run on the chosen records alone."""
    if node.step.outer_chance is None:
        return kernel
    choose, written = choosing(node, seed), node.written()
    retyped = {name: it.array_type for name, it in written.items() if it.dtype != node.before.schema.need(name).dtype}

    def start(keys: np.ndarray) -> RecordFunction:
        assert isinstance(kernel, RecordKernel)
        change, is_chosen = kernel.start(keys), choose(keys).tolist()

        def run(number: int, record: Record, places: Record) -> None:
            if is_chosen[number]:
                change(number, record, places)
            else:
                record.update({name: record[name].astype(dtype) for name, dtype in retyped.items()})

        return run

    def run_block(block: Block, _: FieldAllocator) -> Block:
        assert isinstance(kernel, BlockKernel)
        is_chosen = choose(block[KEY])
        chosen, others = np.flatnonzero(is_chosen), np.flatnonzero(~is_chosen)
        parts = [{name: block[name][others].astype(it.array_type, copy=False) for name, it in written.items()}]
        if len(chosen):
            changed = kernel.run(select(block, chosen), lambda name, shape, dtype: np.empty(shape, dtype))
            parts.append({name: changed[name] for name in written})
        return select(concatenate(parts), np.argsort(np.concatenate([others, chosen])))

    return RecordKernel(start, kernel.fetch_ahead) if isinstance(kernel, RecordKernel) else BlockKernel(run_block)
