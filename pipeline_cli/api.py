"""The Python API: `load` gives a Pipeline, and `load_run` a finished run. The commands use it too."""

from __future__ import annotations

import functools
import itertools
import logging
import operator
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipeline_cli.adapters import Framework, adapter_for
from pipeline_cli.compiler.plan.counting import SplitCount, count_split
from pipeline_cli.compiler.plan.error_limit import ErrorLimit
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.compiler.rules.rule import unsilenced
from pipeline_cli.compiler.spec.loading import Spec, default_spec, load_spec
from pipeline_cli.core.diagnostics import notices, raise_errors, refusal
from pipeline_cli.core.frameworks import import_tensorflow
from pipeline_cli.core.variables import with_values
from pipeline_cli.core.wording import alternatives
from pipeline_cli.engine.token_counts import with_tokens
from pipeline_cli.learning.checking import build

if TYPE_CHECKING:
    import tensorflow as tf

    from pipeline_cli.compiler.plan.plan import Plan
    from pipeline_cli.core.fields import Label
    from pipeline_cli.engine.engine import Engine
    from pipeline_cli.engine.loader.loader import Loader
    from pipeline_cli.learning.supervision.examples import Examples
    from pipeline_cli.steps.base import Step
    from pipeline_cli.tools.run import Run


def load(
    spec: str | os.PathLike[str] | Mapping[str, Any] | None = None, *, overrides: Sequence[str] = (), data: Any = None
) -> Pipeline:
    """Reads and checks a spec, which is a file or a dict, and its source's index, without importing TensorFlow.

    `data` stands in for the source: a DataFrame, an Arrow table, a dict of arrays, a sequence of dicts such as a
    PyTorch or Hugging Face data set, or a mapping from split to one of those.
    `overrides` are as for `--set`, such as "train.epochs=3". Raises PipeError with every error that it finds.
    """
    if not isinstance(spec, str | os.PathLike | Mapping | None):
        message = f"a spec should be a path or a dict; got a {type(spec).__name__}"
        raise refusal("invalid-value", message, hint='Steps go in {"transforms": [...]}, and records in `data=`.')
    read = load_spec(spec if isinstance(spec, Mapping) else spec or default_spec(), overrides, data=data)
    return Pipeline(open_planner(read, overrides))


def load_run(folder: str | os.PathLike[str], *, overrides: Sequence[str] = (), trust_code: bool = False) -> Run:
    """Opens a finished run, to predict with. For a Keras model, it imports TensorFlow.

    A run that holds Python code, and that this user did not train, opens only with `trust_code`.
    """
    from pipeline_cli.tools.run import Run

    return Run(os.fspath(folder), overrides, trust_code=trust_code)


def open_planner(path: Spec | str | os.PathLike[str] | None, overrides: Sequence[str]) -> Planner:
    """Raises PipeError unless the spec and its source are valid."""
    checked = build(path, overrides)
    raise_errors(checked.diagnostics)
    assert checked.planner is not None
    announce_source(checked.planner)
    return checked.planner


def announce_source(planner: Planner, *, warnings: bool = True, faults: bool = True) -> None:
    """Says what the source left out, or had to guess."""
    for remark in unsilenced(planner.table.remarks, planner.spec):
        if remark.severity == "note":
            notices.info("%s", remark)
        elif warnings:
            notices.warning("warning[%s]: %s", remark.code, remark)
    if faults:
        for fault in planner.table.faults:
            ErrorLimit.announce(fault)


class Pipeline:
    """A checked spec. Get one from `load`."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner

    @property
    def splits(self) -> tuple[str, ...]:
        """The names of the splits that the spec has."""
        return tuple(self._planner.rows)

    def count(self, split: str = "train", *, exact: bool = False) -> SplitCount:
        """The split's `records`, `elements`, `infinite` and `exact`. With `exact`, runs it if only that can tell.

        For a language model, it also has the `tokens`, `trained_tokens` and `padding` of epoch 0, and in `parts` those
        of each part of a mix.
        """
        if self._planner.plan(known_split(self._planner, split)).is_uncounted:
            # A step such as `flat_map` must read the records to tell how many it makes.
            self._engine.plan(split)
        count = count_split(self._planner, split)
        if exact and not count.exact:
            from pipeline_cli.engine.counting import count_by_running

            count = count_by_running(self._engine, split)
        return with_tokens(count, self._planner.plan(split), lambda: self._engine, exact=exact)

    def classes(self, target: str | None = None) -> list[Label]:
        """The target's classes or tags, in the order of their indices. Of several targets, name one."""
        from pipeline_cli.learning.supervision.targets import learn_targets

        examples = self._examples
        tasks = {task.field: task for task in examples.supervision.tasks if task.has_classes}
        if target not in tasks and (target is not None or len(tasks) != 1):
            message = "name one of the targets that have classes" if tasks else "no target has classes"
            hint = alternatives(target or "", tasks, "those") if tasks else None
            raise refusal("invalid-value", message, self._planner.spec.path, hint=hint)
        task = tasks[target or next(iter(tasks))]
        if labels := task.labels(examples.targets[task.field]):
            return list(labels)
        if task.has_one_class and (needed := task.shape_needed(examples.targets[task.field])):
            message = f"'{task.field}' is {examples.targets[task.field]}, not {needed}, so its classes are not known"
            raise refusal("shape-mismatch", message, self._planner.spec.path)
        [learnt] = learn_targets(examples, [task])
        return list(range(len(learnt.target.classes)))

    def dataset(
        self, split: str = "train", *, epoch: int | None = None, optimize: bool = True, supervised: bool = False
    ) -> tf.data.Dataset:
        """The split as dicts of tensors. Each iteration is the next epoch, unless `epoch` fixes one.

        `optimize=False` runs the steps as written, to the same elements. `supervised=True` gives batches of
        (features, target), prepared as for `pipe run`. A bad record raises a tf.errors.OpError that names it.
        """
        import_tensorflow("`dataset`, unlike `loader`,")
        from pipeline_cli.adapters.jobs import warn_if_unshared
        from pipeline_cli.adapters.tensorflow.datasets import dataset_of, tensors
        from pipeline_cli.engine.order import Place

        epoch = _checked_epoch(epoch)
        plan, examples = self._plan(split, supervised)
        warn_if_unshared(plan)
        starts = map(Place, itertools.count() if epoch is None else itertools.repeat(epoch)).__next__
        program = self._engine.program(plan, optimize=optimize, coding=True)
        finish = functools.partial(examples.as_given, arrays=tensors) if examples else None
        return dataset_of(program, starts, finish, for_user=True)

    def loader(
        self,
        split: str = "train",
        *,
        epoch: int | None = None,
        supervised: bool = False,
        framework: Framework = "numpy",
        rank: int | None = None,
        world_size: int | None = None,
        device: Any = None,
        pad: bool = False,
    ) -> Loader:
        """The elements of `dataset` as arrays of `framework`, with no TensorFlow unless a function needs it.

        Each of `world_size` processes gets its consecutive part of every batch. For `train`, `rank` and `world_size`
        default to the job's. Batches are copied to `device` ahead of their use, for CUDA from pinned memory. With
        `pad`, each is filled to its full size, and comes as (batch, mask). A bad record raises PipeError.
        """
        from pipeline_cli.adapters.jobs import CurrentJob
        from pipeline_cli.engine.loader.loader import Loader

        epoch = _checked_epoch(epoch)
        plan, examples = self._plan(split, supervised)
        # An audit adds a node, and leaves the same records.
        steps = [(node.id, _step_with_values(node.step)) for node in plan.nodes if not node.id.endswith(":audit")]
        finish = examples.as_given if examples else dict
        adapter = adapter_for(framework, device)
        job = CurrentJob(plan, adapter, rank, world_size)
        return Loader(self._engine.program(plan), steps, finish, epoch, adapter, job, pad)

    def train(
        self,
        *,
        output: str | os.PathLike[str] | None = None,
        resume: bool = False,
        folds: int | None = None,
        progress: bool = True,
    ) -> Run:
        """Trains the spec's model as `pipe run` does, and gives the finished run. Raises PipeError.

        `output` is the run's folder, on a disk or in a bucket, and by default under runs/. `resume` goes on from its
        last checkpoint, and `folds` also cross-validates. Without `progress`, only warnings are shown.
        """
        from pipeline_cli.tools.training.in_program import train_in_program

        if folds is not None and not 2 <= (folds := operator.index(folds)) <= 100:
            raise ValueError(f"folds should be from 2 to 100; got {folds}")
        if self._planner.spec.document.train is None:
            hint = 'Name the target, as in "train": {"target": "label"}.'
            raise refusal("missing-key", "this spec has no `train` section", self._planner.spec.path, hint=hint)
        address = None if output is None else os.path.expanduser(output)
        address, is_own = train_in_program(self._planner, address, resume=resume, folds=folds, progress=progress)
        return load_run(address, trust_code=is_own)

    def __repr__(self) -> str:
        from pipeline_cli.tools.displays.pipeline import pipeline_text

        return pipeline_text(self._planner)

    def _repr_html_(self) -> str:
        from pipeline_cli.tools.displays.pipeline import pipeline_html

        return pipeline_html(self._planner)

    def _plan(self, split: str, supervised: bool) -> tuple[Plan, Examples | None]:
        split = known_split(self._planner, split)
        examples = self._examples if supervised else None
        return examples.plan(split) if examples else self._engine.plan(split), examples

    @functools.cached_property
    def _examples(self) -> Examples:
        from pipeline_cli.learning.supervision.examples import Examples

        examples = Examples.of(self._engine)
        # Python shows only warnings by default, and no `pipe explain` can list the features of a program's data.
        level = logging.WARNING if self._planner.table.is_in_memory else logging.INFO
        for name, why in examples.supervision.left_out.items():
            notices.log(
                level, "'%s' is left out, since %s. To choose the features, list them under `features`.", name, why
            )
        return examples

    @functools.cached_property
    def _engine(self) -> Engine:
        from pipeline_cli.engine.engine import Engine

        return Engine(self._planner)


def _step_with_values(step: Step) -> str:
    """For a hash alone, since a variable's value may be a secret."""
    return str(step.model_copy(update=with_values(vars(step))))


def _checked_epoch(epoch: int | None) -> int | None:
    if epoch is not None and epoch < 0:
        raise ValueError(f"epoch should be 0 or more; got {epoch}")
    return None if epoch is None else operator.index(epoch)


def known_split(planner: Planner, split: str) -> str:
    if split not in planner.rows:
        hint = alternatives(split, planner.rows, "splits")
        raise refusal("unknown-split", f"this spec has no split '{split}'", planner.spec.path, hint=hint)
    return split
