"""Rules that find what a spec asks of `trees` in vain."""

from __future__ import annotations

import math
from collections.abc import Iterator

from pipeline_cli.compiler.rules.rule import RuleContext, rule
from pipeline_cli.compiler.spec.names import canonical_name
from pipeline_cli.compiler.spec.training import Optimizer
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.learning.learners.trees.models import Trees
from pipeline_cli.learning.learners.trees.objectives import losses_for
from pipeline_cli.learning.rules.training import target_keys

_OTHER_MODEL = "Remove it, or use a network, such as `model: mlp`."
_MOST_VALUES = 4096  # in one feature; each is a column that every tree looks through
# By the option of `train` that only a network has, what trees do in its place.
_TRAIN_OPTIONS = {
    "steps_per_epoch": "each epoch is a member that sees all of train",
    "early_stopping": "each member stops by itself, on folds of train",
    "checkpoint_every": "they save a checkpoint after each epoch",
    "tensorboard": "their scores are in history.csv",
}
_TARGET_OPTIONS = {
    "label_smoothing": "they stop before they grow too sure",
    "loss_weight": "each target has trees of its own",
}
# By the option of `runtime`, the values that leave training on this machine's cores.
_RUNTIME_VALUES = {
    "device": ("auto", "cpu"),
    "precision": ("float32",),
    "strategy": ("auto", "single"),
    "xla": (False,),
}


@rule("model-mismatch", "error")
def options_of_networks(context: RuleContext) -> Iterator[SpecError]:
    """The model is `trees`, and an option or a step only suits a network."""
    document, train = context.document, context.document.train
    if not (train and isinstance(train.model, Trees)):
        return
    if train.optimizer.model_dump() != Optimizer().model_dump():
        hint = "Remove it. Their rate is an option of the model: `model: {type: trees, learning_rate: 0.05}`."
        yield context.error(("train", "optimizer"), "trees have no optimizer", hint)
    for key, why in _TRAIN_OPTIONS.items():
        if getattr(train, key):
            yield context.error(("train", key), f"trees take no `{key}`, since {why}", _OTHER_MODEL)
    for name, options in train.targets.items():
        for key, why in _TARGET_OPTIONS.items():
            if getattr(options, key) is not None:
                message = f"trees take no `{key}`, since {why}"
                yield context.error(target_keys(context, name, key), message, _OTHER_MODEL)
    for key, values in _RUNTIME_VALUES.items():
        if getattr(document.runtime, key) not in values:
            message = f"trees train on one machine's CPU, where this `{key}` means nothing"
            yield context.error(("runtime", key), message, _OTHER_MODEL)
    for _, _, node in context.nodes():
        if node.step.mixes_records:
            yield context.error(node, "trees cannot learn from mixed records", _OTHER_MODEL)


@rule("model-mismatch", "error")
def data_for_networks(context: RuleContext) -> Iterator[SpecError]:
    """The model is `trees`, and a feature is no column of a table, or they cannot fit a target or its loss."""
    supervision, train = context.supervision, context.document.train
    if not (supervision and train and isinstance(train.model, Trees)):
        return
    fields = context.plans["train"].result.schema.fields
    prepared = context.prepared_plans["train"].result.schema.fields
    for name in supervision.features:
        if what := _why_no_column(fields[name], prepared[name]):
            hint = "List other `features`, or leave `model` out, for a network that suits it."
            yield context.error(("train", "model"), f"trees take a table's columns, but '{name}' {what}", hint)
    for task in supervision.tasks:
        losses = losses_for(task)
        if not losses and not task.per_pixel:
            yield context.error(("train", "model"), f"trees cannot learn a {task.name} target", "Leave `model` out.")
        elif losses and task.options.loss and canonical_name("losses", task.options.loss) not in losses:
            message = f"trees cannot fit '{task.field}' by the loss '{task.options.loss}'"
            hint = f"Leave it out, or name one of these: {', '.join(losses)}."
            yield context.error(target_keys(context, task.field, "loss"), message, hint)


def _why_no_column(field: Field, prepared: Field) -> str | None:
    if field.apparent_kind.feature_rank:
        return f"is of the kind {field.apparent_kind.noun}"
    if prepared.kind.holds_ids:
        return None if len(prepared.sizes) == 1 else "holds several texts"
    if not prepared.is_static:
        return f"is {field}, whose size varies"
    return f"has more than {_MOST_VALUES:,} numbers" if math.prod(prepared.sizes) > _MOST_VALUES else None


RULES = (options_of_networks, data_for_networks)
