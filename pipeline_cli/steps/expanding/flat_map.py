"""The step that calls a user's function on each record, and gives the records that it yields."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, SpecError
from pipeline_cli.core.fields import Field, Schema, field_from_json, field_to_json
from pipeline_cli.core.kinds import VALUE
from pipeline_cli.core.markers import PathOption
from pipeline_cli.core.options import FunctionName, option
from pipeline_cli.core.variables import with_values
from pipeline_cli.core.wording import quoted, size_text
from pipeline_cli.io.store.entries import Draft
from pipeline_cli.steps.base import Node, Scope, Traits, UserFunction
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Record, elements
from pipeline_cli.steps.computed.functions import for_user
from pipeline_cli.steps.computed.imported_code import function_state
from pipeline_cli.steps.computed.map import Output
from pipeline_cli.steps.computed.user_code import USER_FAILURES, describe_failure, load_function
from pipeline_cli.steps.expanding.base import CountingPass, Expanding
from pipeline_cli.steps.expanding.yielded import YieldedRecords
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordError

# Of one record. Python takes about a minute to yield this many, and a function that goes on is taken to be endless.
_MOST_CHILDREN = 20_000_000


class FlatMap(Expanding):
    """Replaces each record with those that your function yields for it. They stay in its split.

    The function takes a dict of NumPy values, with text as `str`. Boxes and masks that it yields under their own names
    still follow the image.

    - It runs on one thread, once for each record, when the split is first counted or read. What it yields is kept on
      disk. With `pure: true`, later runs take that from the store until the code, the `args` or the data change.
    - Types and shapes follow from all the records of `train`: whole numbers among fractions become floats, and `None`
      is a missing value. Declare `outputs` to fix them, or to let `validate`, which calls no function, check later
      steps.
    - A record on which it raises is a bad record, and the message has the function's own file and line. With `on_error:
      skip`, all that it had yielded for that record is left out too.
    - It should yield the same records in every process, or ranks and resumed runs will disagree. To draw at random,
      seed a generator from the record.
    - It must end. It is stopped once its records exceed the store's budget, or at 20 million for one record.
    """

    name = "flat_map"
    main = "function"

    function: FunctionName = option("`module:name`. It takes a dict of NumPy values, and yields dicts.")
    args: dict[str, Any] = option("Keyword arguments for the function.", {})
    outputs: dict[str, Output] | None = option(
        "The fields that it adds or changes, so that later steps can be checked. By default, train's records tell.",
        None,
    )
    pure: bool = option("Promise the same records for the same record, so that later runs need not call it.", False)
    folder: Annotated[str | None, PathOption(on_disk=True, implied_by="function")] = option(
        "Where to look for the module first. By default, beside the spec.", None
    )

    @property
    def user_function(self) -> UserFunction:
        return UserFunction(self.function, self.folder)

    def fingerprint(self) -> object:
        return [with_values(super().fingerprint()), function_state(self.function, self.folder)]

    def adds(self) -> list[str] | None:
        return list(self.outputs or ()) or None

    def _declared(self) -> dict[str, Field]:
        return {name: Field(output.dtype, tuple(output.shape)) for name, output in (self.outputs or {}).items()}

    def changed(self, flow: Flow, scope: Scope) -> Flow:
        if scope.learned is None:
            return replace(_yielding(flow, self._declared()), index={}) if self.outputs else flow.opaque()
        fields = {name: field_from_json(field) for name, field in scope.learned["outputs"].items()}
        # A field that is only passed on keeps all that is known of it.
        typed = _yielding(
            flow, {name: field for name, field in fields.items() if name not in scope.learned["passed_on"]}
        )
        return replace(
            flow, schema=Schema({name: typed.schema.fields.get(name, it) for name, it in fields.items()}), index={}
        )

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        writes = None if scope.learned is None else frozenset(scope.learned["outputs"])
        return Traits("expand", None, writes, pure=self.pure, takes="element", costly=True, may_open_paths=True)

    def copied(self, node: Node) -> list[str]:
        return node.scope.learned["passed_on"] if node.scope.learned else []

    def write_children(self, node: Node, reading: CountingPass, draft: Draft) -> dict[str, Any]:
        function, args = load_function(self.function, self.folder), with_values(self.args)
        inputs = node.before.schema.fields
        learned, counts = node.scope.learned, np.zeros(node.before.length or 0, np.int64)
        known = {name: field_from_json(it) for name, it in learned["outputs"].items()} if learned else self._declared()
        with tempfile.TemporaryFile() as file:
            records = YieldedRecords(file, known, inputs, is_complete=bool(learned))
            for element in elements(reading.blocks):
                position = int(element[KEY]) & POSITION_MASK
                given = {name: for_user(element[name], field) for name, field in inputs.items()}
                try:
                    for count, child in enumerate(yielded_by(function, dict(given), args), 1):
                        records.add(position, child, given)
                        counts[position] = count
                        if count > _MOST_CHILDREN or records.size > reading.most_bytes:
                            raise _endless(count, reading.most_bytes)
                except RecordError as error:
                    reading.reject(position, error)
                    counts[position] = 0
            fields = records.fields()
            if self.outputs and (extra := [name for name in fields if name not in known and name not in inputs]):
                raise SpecError(
                    "function-error", f"the function also sets '{extra[0]}'", "Declare it too.", ("outputs",)
                )
            records.write(fields, counts > 0, draft)
        draft.append("counts", counts)
        outputs = {name: field_to_json(field) for name, field in fields.items()}
        return {"columns": list(fields), "learned": learned or {"outputs": outputs, "passed_on": records.passed_on}}


def _yielding(flow: Flow, fields: Mapping[str, Field]) -> Flow:
    given = flow.schema.fields
    return flow.writing({name: _as_part_of(given[name], it) if name in given else it for name, it in fields.items()})


def _as_part_of(whole: Field, field: Field) -> Field:
    """A yielded field has the kind of the given one if it could be some of its items, or else that of one item."""
    if field.kind != VALUE or not (whole.shape and field.shape):
        return field
    # Every record may happen to have as many annotations.
    shape = (None, *field.shape[1:]) if whole.kind.is_annotation_list else field.shape
    if len(shape) == len(whole.shape) and whole.kind.survives(field.dtype, shape):
        return replace(field, kind=whole.kind)
    item = whole.kind.of_item(whole.shape)
    return replace(field, kind=item) if item.survives(field.dtype, field.shape) else field


def yielded_by(function: Callable[..., Any], record: Record, args: Mapping[str, Any]) -> Iterator[Any]:
    """What the function yields or returns. Whatever it raises is a RecordError."""
    name = getattr(function, "__name__", "the function")
    try:
        returned = function(record, **args)
        if isinstance(returned, Iterable) and not isinstance(returned, Mapping | str | bytes):
            yield from returned
            return
    except PipeError:
        raise
    except USER_FAILURES as error:
        raise RecordError(f"{name} raised {describe_failure(error)}") from None
    found = "one dict" if isinstance(returned, Mapping) else quoted(returned)
    raise RecordError(f"{name} should yield dicts, or return a list of them, but returned {found}")


def _endless(count: int, most_bytes: int) -> SpecError:
    if count > _MOST_CHILDREN:
        message = f"the function has yielded {_MOST_CHILDREN:,} records for one record, which is the limit"
        return SpecError("too-large", message, "It must end, since all are counted before an epoch.", ("function",))
    message = f"what the function yields has passed the store's budget of {size_text(most_bytes)}"
    return SpecError("too-large", message, "If it does end, raise PIPE_CACHE_SIZE.", ("function",))
