"""The options of a spec's `tune` section."""

from __future__ import annotations

from typing import Annotated, Any, Self

from pydantic import AfterValidator, PlainSerializer, PlainValidator, model_validator

from pipeline_cli.core.options import Finite, Options, Positive, invalid, option
from pipeline_cli.core.wording import quoted

# Trials that differed in these would be scored on other records, or on another question.
_FIXED = ("seed", "source", "split", "tune", "extends", "train.target", "train.task")


class Range(Options):
    """Numbers to draw from. They are whole if both ends are written so."""

    low: int | Finite = option("The least.")
    high: int | Finite = option("The greatest.")
    log: bool = option("Draw evenly among the orders of magnitude, as for a learning rate.", False)

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    @model_validator(mode="after")
    def _holds_something(self) -> Self:
        if self.low >= self.high:
            raise invalid(f"'high' should be above 'low'; got {self.low:g} to {self.high:g}", at=("high",))
        if self.log and self.low <= 0:
            raise invalid(f"with `log`, 'low' should be above 0; got {self.low:g}", at=("low",))
        return self


def _dimension(value: Any) -> list[Any] | Range:
    if isinstance(value, dict | Range):
        return Range.model_validate(value)
    if not (isinstance(value, list) and value):
        raise invalid(f"this should be a list of choices, or {{low, high}}; got {quoted(value)}")
    return value


def _searchable(space: dict[str, Any]) -> dict[str, Any]:
    for key in space:
        if "=" in key or not all(key.split(".")):
            raise invalid(f"'{key}' should be a key as `--set` takes it, such as train.epochs", at=(key,))
        if any(f"{key}.".startswith(f"{fixed}.") or fixed.startswith(f"{key}.") for fixed in _FIXED):
            hint = "Trials must be scored on the same records and target. Make a run for each, and `pipe compare` them."
            raise invalid(f"'{key}' cannot be searched", hint, at=(key,))
    return space


Dimension = Annotated[
    list[Any] | Range,
    PlainValidator(_dimension, json_schema_input_type=list[Any] | Range),
    PlainSerializer(lambda value: value.model_dump() if isinstance(value, Range) else value),
]


class Tune(Options):
    """A search for the settings that do best on validation. It needs the `tune` extra.

    `seed`, `source`, `split` and the target cannot be searched, since trials would then be scored on different
    things. Where a searched `filter` or `window` has that effect, there is a warning. Write a range of shares from
    `0.0` to `1.0`, since `0` to `1` gives whole numbers.
    """

    trials: Positive = option("How many settings to try.", 20)
    space: Annotated[dict[str, Dimension], AfterValidator(_searchable)] = option(
        "From a key of `--set` to a list of choices, or to `{low, high, log}`.", min_length=1
    )
    metric: str | None = option("The score to choose by. By default that of `early_stopping`, or `loss`.", None)
    prune: bool = option("Stop a trial whose best epoch so far is worse than the median of the others'.", True)
