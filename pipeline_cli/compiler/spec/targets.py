"""The options that a spec can give for each field that it predicts."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator

from pipeline_cli.compiler.spec.names import choices_in, known_in
from pipeline_cli.core.markers import AsWritten
from pipeline_cli.core.options import DistinctNames, Natural, Options, Weight, as_list, invalid, option


def _class_weight(value: Any) -> Any:
    weights = value.values() if isinstance(value, dict) else ()
    if value != "balanced" and not (weights and all(type(it) in (int, float) and 0 <= it < 1e9 for it in weights)):
        raise invalid("'class_weight' should be `balanced`, or a mapping from class to a weight of 0 or more")
    return value


def _threshold(value: Any) -> Any:
    if value != "auto" and not (type(value) is float and 0 < value < 1):
        raise invalid("'threshold' should be `auto`, or a probability between 0 and 1")
    return value


Metrics = Annotated[
    list[Annotated[str, known_in("metrics")]], BeforeValidator(as_list, json_schema_input_type=str | list[str])
]


class TargetOptions(Options):
    """These stand in `train`, or under each field of a mapping in `target`, which takes the rest from `train`."""

    main: ClassVar[str | None] = "task"
    task: Annotated[str, known_in("tasks")] | None = option(
        "By default text and booleans classify, floats regress, lists of text are tags, and a mask is segmented. "
        "An integer target must say.",
        None,
        json_schema_extra=lambda schema: schema["anyOf"][0].update(enum=choices_in("tasks")),
    )
    classes: Annotated[DistinctNames | None, AsWritten()] = option(
        "The classes or tags in the order of their indices.", None
    )
    separator: str | None = option(
        "What stands between tags. By default | ; , or a space, as the training data shows.", None, min_length=1
    )
    ignore_class: Natural | None = option("The value of a mask's unlabelled pixels, which count nowhere.", None)
    loss: Annotated[str, known_in("losses")] | None = option("A name in `keras.losses`, for the task's own.", None)
    loss_weight: Weight | None = option("What its loss is multiplied by, among several targets.", None)
    metrics: Metrics = option("Names in `keras.metrics`, or `pr_auc`, besides the task's own.", [])
    class_weight: Annotated[Literal["balanced"] | dict[str, float], BeforeValidator(_class_weight)] | None = option(
        "`balanced`, or a weight for some classes by name.", None
    )
    label_smoothing: float | None = option("The share of each target spread over all classes.", None, ge=0, lt=1)
    threshold: Annotated[Literal["auto"] | float, BeforeValidator(_threshold)] | None = option(
        "The probability from which the second of two classes, or a tag, is given. `auto` seeks the best F1.", None
    )
