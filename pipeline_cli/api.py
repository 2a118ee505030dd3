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

    `overrides` are as for `--set`, such as "train.epochs=3". Raises PipeError with every error that it finds. It
    does not apply the rules that `pipe validate` does.

    ### A dict as the spec

    `extends`, `${VAR}` and `overrides` work as for a file. Tuples, `Path` objects and NumPy values are read as lists,
    text and numbers. An error names its place by keys, as in `spec["transforms"][1]["batch"]`.

    `function` may be the function itself. `args` holds only what YAML could, so give it other objects through
    `functools.partial`. With `pure: true`, its stored results serve that one `load`. The data service cannot run it.

    ### Forms of `data`

    `data` stands in for the source. A `source` with a `type` is then ignored, with a notice.

    - A pandas or Polars DataFrame, an Arrow table, or anything with `__arrow_c_stream__` is read at once, with the
      types of a Parquet file. An index is a column only if it has a name.
    - A dict of arrays, tensors or lists is read at once. An array of over 1 MiB with two or more dimensions is not
      copied, so a memory map stays on disk.
    - A list of dicts is read at once, with the types of JSON Lines. A nested key is `outer.inner`.
    - Anything else with `len` and `[i]` is a data set, which is read by position.
    - A mapping from `train`, `validation` or `test` to one of those, such as a `DatasetDict`, gives the splits. They
      need the same fields, and numbers and shapes widen to suit all. Any other split is left out with a warning.

    A bad record is named by its index, as in `data["train"][7]`. A `source` with no `type` gives options for the data.
    `names` are the fields of records that are tuples. `columns` declares the text columns of a table or a list that are
    dates, as in `{"day": "date"}`, or a data set's `dtype` and `shape`.

    The data itself is never written to the store. The results of steps are stored if the steps read files, or if the
    spec has `cache: disk` or `runtime: {store: true}`. They are never stored for a data set, or for arrays that are not
    copied, since those may change unnoticed.

    ### Values in `data`

    - An array or a tensor keeps its type and shape. Image steps take height, width, channels.
    - A PIL image is made upright and put on white. It is grey if all are, and else RGB. Give a mask as an array.
    - `bytes` or a `Path` is a field for `decode` to read.
    - A date or a timestamp is a date, in whole seconds. A table's column with gaps is seconds or NaN, and has no parts
      such as `weekday()` until it is declared with a `default`.
    - A pandas `category` or an Arrow dictionary gives its values, which are categories even if they are numbers.
    - A Hugging Face `ClassLabel`, or the label of a data set with torchvision's `class_to_idx`, is its index.
      `supervised=True` keeps that, and `classes()` gives the names. A target of -1 is no label, and stays -1.
    - `None`, NaN and `pandas.NA` are missing values. Any other object is left out, with a notice.

    ### Data sets

    Each epoch calls `[i]` once for each record that it gives. One thread calls it at a time, while the others run the
    steps. Set the source's `thread_safe` if it shares no open file or buffer between calls. A Hugging Face data set
    with no transform of yours needs no such promise.

    `load` reads up to eight records of each split, to find the fields' types and shapes. A later record that does not
    fit them is a bad record. Declare what the sample misses, as in `"columns": {"tokens": {"shape": [None]}, "score":
    "float32"}`.

    Whatever needs a whole column reads every record once more, with a notice: `stratify`, `filter`, `balance`, fitted
    steps such as `normalize`, and a `train` section. One such pass serves all fields of single numbers and short text.

    A data set that augments at random gives new values in each epoch, unless a `cache` step holds them. The spec's seed
    does not fix its draws, so use pipe's own random steps where a run must be repeatable.
    """
    if not isinstance(spec, str | os.PathLike | Mapping | None):
        message = f"a spec should be a path or a dict; got a {type(spec).__name__}"
        raise refusal("invalid-value", message, hint='Steps go in {"transforms": [...]}, and records in `data=`.')
    read = load_spec(spec if isinstance(spec, Mapping) else spec or default_spec(), overrides, data=data)
    return Pipeline(open_planner(read, overrides))


def load_run(folder: str | os.PathLike[str], *, overrides: Sequence[str] = (), trust_code: bool = False) -> Run:
    """Opens a finished run, to predict with. For a Keras model, it imports TensorFlow.

    A run that holds Python code, and that this user did not train, opens only with `trust_code`.

    The run has `predict`, `metrics`, which is the JSON of `pipe run`, and `folder`, which is a `Path` or an address
    in a bucket.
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
        for one_pass in (False, True):
            if self._planner.plan(known_split(self._planner, split), one_pass=one_pass).is_uncounted:
                # A step such as `flat_map` must read the records to tell how many it makes.
                self._engine.plan(split, one_pass=one_pass)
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

        `optimize=False` runs the steps as written, to the same elements. Where the count is exact, `cardinality()`
        gives it. An epoch's number is drawn when an iterator is first read, so a partial read also moves on to the
        next.

        `supervised=True` gives batches of (features, target), of 32 if the spec has no `batch`. For a network, numbers
        are filled and normalised, categories are `int64` indices, and free text is `int32` tokens. Tags are a vector of
        zeros and ones, several targets are a dict, and a `weight` is a third item. A `classification` target of the
        shape [n, 1] is read as [n]. Dates and row numbers are no default features, and a notice names them.

        A feature under `train.unprepared` is given as it is. So is tokenised text in `data`: any array with the word
        `ids`, `tokens` or `mask` in its name, and any integer array of the same length beside it.

        A bad record raises a `tf.errors.OpError` that names it, after the elements before it, and the iteration ends
        there. To go on, use `on_error: skip`, not `ignore_errors()`. Ctrl-C ends an iterator that is waiting for a slow
        step. The dataset calls Python for its blocks, so it cannot be serialised or checkpointed, and it turns off
        tf.data's own rewrites and autotuning.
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

        Outside a notebook, progress is a line for each epoch on standard error, with a bar in a terminal. Ctrl-C
        raises KeyboardInterrupt.

        Your program's Keras settings do not reach the model. They and its random generators are put back afterwards.
        Threads that call `train` take turns, and other threads should not use Keras or the global generators meanwhile.
        Keras must be on its TensorFlow backend.

        On several machines, each runs the same script, which trains once, before anything else starts TensorFlow. The
        chief's run is in `output`, and the others get temporary copies. A lost machine ends the others' processes.

        #### A run from `data`

        It keeps no records, and only its owner can read it. It resumes from Python alone, with the same records in the
        same order, and `load("runs/first/spec.yaml", data=frame)` loads its spec again. `pipe evaluate` needs an input.
        For the run's own splits, or for `export --quantize`, say where the same records are now, as in `--set
        "source={type: parquet, path: birds.parquet}"`.

        #### Functions in a run

        A function that a dict spec holds is written to the run's `code/` as a module, and is signed like any other
        code. With it go the functions that it calls, your own modules that it imports, and the values that it uses, as
        they are when training begins: numbers, text, paths, patterns, and lists, dicts and arrays of up to 100,000
        values in all. Text that is the value of a secret variable, such as `HF_TOKEN`, is stored as a look-up of that
        variable.

        If it uses anything else, the run predicts only in the process that trained it. To use it elsewhere, define the
        function in a module, and name it: `--set transforms.0.map.function=steps:scale`.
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
