"""The Python API, which the commands use too."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pipeline_cli.diagnostics import PipeError, alternatives, notices, raise_errors, refusal
from pipeline_cli.plan.allowance import Allowance
from pipeline_cli.plan.counting import SplitCount, count_split
from pipeline_cli.plan.planner import Planner
from pipeline_cli.plan.supervision import supervise
from pipeline_cli.spec.loading import default_spec, load_spec

if TYPE_CHECKING:
    import tensorflow as tf

    from pipeline_cli.runtime.engine import Engine


def load(spec: str | os.PathLike[str] | None = None, *, overrides: Sequence[str] = ()) -> Pipeline:
    """Reads and checks a spec and its source's index, without importing TensorFlow.

    `overrides` are as for `--set`, such as "train.epochs=3". Raises PipeError with every fault that it finds.
    """
    return Pipeline(open_planner(spec, overrides))


def open_planner(path: str | os.PathLike[str] | None, overrides: Sequence[str], *, tolerant: bool = False) -> Planner:
    """With `tolerant`, bad records are left in the table's faults, whatever the spec allows."""
    spec = load_spec(path or default_spec(), overrides)
    faults = [found for found in spec.diagnostics if found.severity == "error"]
    try:
        planner = Planner.open(spec, tolerant=tolerant)
        for split in planner.rows:
            planner.plan(split)
        faults += planner.errors
        allowance = Allowance(spec.document, planner.table)
        if not tolerant:
            allowance.check_source()
        supervise(planner)
    except PipeError as error:
        faults += error.diagnostics
    raise_errors(faults)
    for remark in planner.table.remarks:
        if remark.code not in spec.document.ignore:
            level = logging.WARNING if remark.severity == "warning" else logging.INFO
            notices.log(level, "%s", remark, extra={"diagnostic": remark})
    for fault in () if tolerant else planner.table.faults:
        allowance.announce(fault)
    return planner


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
        if not supervised:
            return engine.lowering(engine.plan(split), optimize=optimize).dataset(epoch)
        from pipeline_cli.runtime.examples import Examples

        examples = Examples(engine)
        return engine.lowering(examples.plan(split), optimize=optimize).dataset(epoch, examples.as_pair)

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
