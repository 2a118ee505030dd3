"""Reads a step from a spec. `list[AnyStep]` is the type of any option that holds steps, at any depth."""

from __future__ import annotations

from typing import Annotated, Any

import pydantic
from pydantic import PlainSerializer, PlainValidator

from pipeline_cli.core.options import errors_under, invalid, one_of, unknown_name
from pipeline_cli.core.wording import alternatives, quoted
from pipeline_cli.steps.base import Step, registered_steps


def parse_step(value: Any) -> Step:
    """A step from any form that a spec may give it: `shuffle`, `{batch: 32}` or `{batch: {size: 32}}`."""
    if isinstance(value, Step):
        return value
    written: dict[Any, Any] = {}
    if isinstance(value, dict):
        written = dict(value)
    elif isinstance(value, str):
        written = {value: None}
    # The options that every step has may stand beside its name.
    beside = {key: written.pop(key) for key in Step.model_fields if key in written and len(written) > 1}
    if len(written) != 1:
        hint = "Start each step with its own '- ', and indent its options below its name."
        raise invalid(f"a step is a name, or one name with its options; got {quoted(value)}", hint)
    [(name, options)] = written.items()
    if name not in registered_steps.by_name:
        raise unknown_name(
            f"unknown step '{name}'", name, registered_steps.by_name, "steps", code="unknown-step", at=(name,)
        )
    step = registered_steps.by_name[name]
    if options is None:
        options = {}
    elif not isinstance(options, dict):
        if step.main is None:
            hint = alternatives("", step.model_fields, "keys")
            raise invalid(f"'{name}' takes a mapping of options", hint, at=(name,))
        options = {step.main: options}
    try:
        return step.model_validate(options | beside)
    except pydantic.ValidationError as failure:
        raise errors_under(name, failure) from None


AnyStep = Annotated[
    Step,
    PlainValidator(parse_step),
    PlainSerializer(lambda step: {step.name: step.model_dump(exclude_none=True)}),
    one_of("step"),
]
