"""The Python API, which the commands use too."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pipeline_cli.diagnostics import alternatives, notices, raise_errors, refusal
from pipeline_cli.lint.check import build, unsilenced
from pipeline_cli.plan.allowance import Allowance
from pipeline_cli.plan.counting import SplitCount, count_split
from pipeline_cli.plan.planner import Planner

if TYPE_CHECKING:
    import tensorflow as tf

    from pipeline_cli.runtime.engine import Engine


def load(spec: str | os.PathLike[str] | None = None, *, overrides: Sequence[str] = ()) -> Pipeline:
    """Reads and checks a spec and its source's index, without importing TensorFlow.

    `overrides` are as for `--set`, such as "train.epochs=3". Raises PipeError with every fault that it finds.
    """
    return Pipeline(open_planner(spec, overrides))


def open_planner(path: str | os.PathLike[str] | None, overrides: Sequence[str], *, tolerant: bool = False) -> Planner:
    checked = build(path, overrides, tolerant=tolerant)
    raise_errors(checked.diagnostics)
    assert checked.planner is not None
    announce_source(checked.planner, faults=not tolerant)
    return checked.planner


def announce_source(planner: Planner, *, warnings: bool = True, faults: bool = True) -> None:
    """Says what the source left out, or had to guess."""
    for remark in unsilenced(planner.table.remarks, planner.spec):
        if remark.severity == "note":
            notices.info("%s", remark)
        elif warnings:
            notices.warning("warning[%s]: %s", remark.code, remark)
    for fault in planner.table.faults if faults else ():
        Allowance.announce(fault)


class Pipeline:
    """A checked spec. Get one from `load`."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner

    @property
    def splits(self) -> tuple[str, ...]:
        """The names of the splits that the spec has."""
        return tuple(self._planner.rows)

    def count(self, split: str = "train", *, exact: bool = False) -> SplitCount:
        """The split's `records`, `elements`, `infinite` and `exact`. With `exact`, runs it if only that can tell."""
        count = count_split(self._planner, self._known(split))
        if not exact or count.exact:
            return count
        from pipeline_cli.runtime.counting import count_by_running

        return count_by_running(self._engine, split)

    def dataset(
        self, split: str = "train", *, epoch: int | None = None, optimize: bool = True, supervised: bool = False
    ) -> tf.data.Dataset:
        """The split as dicts of tensors. Each iteration is the next epoch, unless `epoch` fixes one.

        `optimize=False` runs the steps as written, to the same elements. `supervised=True` gives batches of
        (features, target), prepared as for `pipe run`. A bad record raises a tf.errors.OpError that names it.
        """
        split, engine = self._known(split), self._engine
        if epoch is not None and epoch < 0:
            raise ValueError(f"epoch should be 0 or more; got {epoch}")
        epochs = itertools.count().__next__ if epoch is None else epoch
        if not supervised:
            return engine.lowering(engine.plan(split), optimize=optimize).dataset(epochs)
        from pipeline_cli.runtime.examples import Examples

        examples = Examples.of(engine)
        return engine.lowering(examples.plan(split), optimize=optimize).dataset(epochs, examples.as_pair)

    @functools.cached_property
    def _engine(self) -> Engine:
        from pipeline_cli.runtime.engine import Engine

        return Engine(self._planner)

    def _known(self, split: str) -> str:
        return known_split(self._planner, split)


def known_split(planner: Planner, split: str) -> str:
    if split not in planner.rows:
        hint = alternatives(split, planner.rows, "splits")
        raise refusal("unknown-split", f"this spec has no split '{split}'", planner.spec.path, hint=hint)
    return split
