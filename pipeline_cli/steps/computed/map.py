"""The step that computes fields, with expressions or with a user's function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import model_validator

from pipeline_cli.core.diagnostics import SpecError, notices
from pipeline_cli.core.fields import DType, Field, field_from_json, field_to_json, shape_text
from pipeline_cli.core.frameworks import Tensor, has_tensorflow, import_tensorflow
from pipeline_cli.core.kinds import DATE, PATH
from pipeline_cli.core.markers import PathOption
from pipeline_cli.core.options import FunctionName, Name, Names, Natural, Options, invalid, option
from pipeline_cli.core.variables import with_values
from pipeline_cli.core.wording import install_command
from pipeline_cli.io.tables.dates.zones import UTC
from pipeline_cli.steps.base import Node, ReadPass, Scope, Traits, UserFunction, map_traits
from pipeline_cli.steps.blocks import KEY, Block, Record, concatenate, first_keys, length, pieces
from pipeline_cli.steps.computed.functions import SEED, TracedFunction, call_with_numpy, over_blocks, seed_spec, trace
from pipeline_cli.steps.computed.imported_code import function_state
from pipeline_cli.steps.computed.random_state import shared_generator
from pipeline_cli.steps.computed.user_code import load_function
from pipeline_cli.steps.expressions.evaluation import index_column, on_block
from pipeline_cli.steps.expressions.parse import parse
from pipeline_cli.steps.expressions.terms import Term
from pipeline_cli.steps.fields.columns import MappingStep
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel, FieldAllocator, Kernel, RecordFunction, RecordKernel, conformed
from pipeline_cli.steps.randomness import random_bits, salts

_FUNCTION_OPTIONS = ("args", "outputs", "numpy", "inputs", "random", "pure")


class Output(Options):
    """A field that a function returns."""

    main = "dtype"
    dtype: DType = option("Its type.")
    shape: list[Natural | None] = option("Its dimensions in one record; `null` for one that varies.", [])


def _field_of(term: Term, flow: Flow) -> Field:
    if term.op == "field":
        return flow.schema.need(term.value) if term.zone else flow.schema.need(term.value).undated()
    over_rows = bool(term.shape) and any(
        field.over_rows and field.shape == term.shape for field in map(flow.schema.need, term.fields)
    )
    field = Field(term.dtype, term.shape, over_rows=over_rows)
    return field if term.zone is None else replace(field, kind=DATE, zone=term.zone or UTC)


@functools.cache
def _warn_of_random_state(function: str, generator: str) -> None:
    """Cached, so that it is said once and not for every split."""
    message = (
        "%s uses %s, whose random state all threads share, so its results will differ from run to run. "
        "Set `random: true`, and draw from a generator that the call or its thread owns, seeded with `seed`."
    )
    notices.warning(message, function, generator)


class Map(MappingStep):
    """Adds or replaces fields, with expressions or with your own function.

    [Expressions](topics.md#expressions) are a subset of Python. A function's module is looked for beside the spec, and
    then on the Python path. The function takes a record of tensors, or the batch if it follows `batch`. With `numpy:
    true`, text comes as `str`.

    - It runs again in every epoch, unless a `cache` follows it or it has `pure: true`.
    - It may be called from several threads at once. If a TensorFlow function fails on a block of records, it is called
      again on parts of the block, to find the bad record.
    - The `seed` of `random: true` suits `tf.random.stateless_*` and `np.random.default_rng`. Only draws from it are
      reproducible.
    - A `${VAR}` among its `args` may be a secret. The function gets the value, while locks, runs and messages show
      `${VAR}`, so set the variable wherever the run is used. A run keeps a salted check of 16 bits, and warns if the
      value is not that of training.
    - Without `outputs`, later steps are not checked until a run has traced the function.
    """

    name = "map"

    fields: dict[str, Name] | None = option("An expression for each field. Each may use the ones above it.", None)
    function: FunctionName | None = option("`module:name`. It takes a record and returns fields to set.", None)
    args: dict[str, Any] = option("Keyword arguments for the function.", {})
    outputs: dict[str, Output] | None = option("The fields that it returns, so that later steps can be checked.", None)
    numpy: bool = option("Call it with one NumPy value per name in `inputs`; it returns one per output.", False)
    inputs: Names | None = option("The fields that it is given. By default, all of them.", None)
    random: bool = option("Also pass `seed`: two integers, fixed by the spec's seed, the epoch and the record.", False)
    pure: bool = option("Promise the same result for the same record, so that it can be stored.", False)
    folder: Annotated[str | None, PathOption(on_disk=True, implied_by="function")] = option(
        "Where to look for the module first. By default, beside the spec.", None
    )

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if bool(self.fields) == bool(self.function):
            raise invalid("a map needs either `fields` or `function`", "For example, {fields: {ratio: a / b}}.")
        for key in _FUNCTION_OPTIONS:
            if self.fields and getattr(self, key):
                raise invalid(f"'{key}' goes with `function`, not with `fields`", at=(key,))
        if self.numpy and (self.inputs is None or not self.outputs):
            raise invalid("a NumPy function needs `inputs` and `outputs`", code="missing-key", at=("numpy",))
        return self

    @property
    def user_function(self) -> UserFunction | None:
        return UserFunction(self.function, self.folder) if self.function else None

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        if not self.fields:
            return self
        kept: dict[str, str] = {}
        for name, reads in reversed(self.expression_inputs(flow).items()):
            if name in wanted:
                kept = {name: self.fields[name], **kept}
                wanted = wanted - {name} | reads
        return self.model_copy(update={"fields": kept})

    def fingerprint(self) -> object:
        return [with_values(super().fingerprint()), self.function and function_state(self.function, self.folder)]

    @classmethod
    def rebuilt(cls, options: dict[str, Any]) -> Self:
        return cls.model_validate(options)

    def terms(self, flow: Flow) -> tuple[dict[str, Term], Flow]:
        terms = {}
        for name, text in (self.fields or {}).items():
            try:
                term = terms[name] = parse(text, flow.schema)
            except SpecError as error:
                raise error.under("fields", name) from None
            field = _field_of(term, flow)
            if field.is_text and name in term.fields and flow.schema.need(name).kind == PATH:
                field = replace(field, kind=PATH)
            column = index_column(term, flow)
            flow = flow.writing({name: field}, {name: column} if column else None)
        return terms, flow

    def expression_inputs(self, flow: Flow) -> dict[str, frozenset[str]]:
        return {name: term.fields for name, term in self.terms(flow)[0].items()}

    def lineage(self, node: Node) -> dict[str, frozenset[str]]:
        found: dict[str, frozenset[str]] = {}
        for name, reads in self.expression_inputs(node.before).items():
            found[name] = frozenset(source for read in reads for source in found.get(read, [read]))
        return found

    def _inputs(self, flow: Flow) -> dict[str, Field]:
        names = flow.schema.fields if self.inputs is None else self.inputs
        return {name: flow.schema.need(name, ("inputs", number)) for number, name in enumerate(names)}

    def _outputs(self, scope: Scope) -> dict[str, Field] | None:
        if self.outputs is not None:
            return {name: Field(output.dtype, tuple(output.shape)) for name, output in self.outputs.items()}
        return scope.learned and {name: field_from_json(field) for name, field in scope.learned["outputs"].items()}

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        if not self.function:
            return self.terms(flow)[1]
        # This raises for an input that is not there.
        self._inputs(flow)
        outputs = self._outputs(scope)
        flow = flow.opaque() if outputs is None else flow.writing(outputs)
        return flow.thinned() if self.traits(flow, scope).may_drop else flow

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        if not self.function:
            terms, reads = self.terms(flow)[0], frozenset[str]()
            for name, term in reversed(terms.items()):
                reads = reads - {name} | term.fields
            widens = any(flow.schema.need(name).is_raster for name in reads)
            return map_traits(reads, terms, takes="batch", widens=widens)
        outputs, learned = self._outputs(scope), scope.learned or {}
        inputs = learned.get("reads", self.inputs)
        return Traits(
            "map",
            None if inputs is None else frozenset(inputs),
            None if outputs is None else frozenset(outputs),
            random=self.random,
            pure=self.pure,
            takes="element",
            may_fail=learned.get("may_fail", False),
            may_drop=scope.skip_errors and learned.get("may_fail", True) and not flow.batch,
            costly=True,
            may_reshape=True,
            may_open_paths=True,
        )

    def adds(self) -> list[str] | None:
        return list(self.fields or self.outputs or ()) or None

    def learns(self) -> Literal["trace"] | None:
        return "trace" if self.function and not self.numpy else None

    def learn_by_running(self, flow: Flow, blocks: ReadPass) -> Any:
        traced, outputs = self.traced(flow), {}
        for name, spec in traced.outputs.items():
            shape = None if spec.shape.rank is None else tuple(spec.shape[len(flow.batch) :])
            outputs[name] = Field(spec.dtype.name, shape)
        for name, declared in (self.outputs or {}).items():
            if name not in outputs:
                raise SpecError("function-error", f"the function does not set '{name}'", at=("outputs", name))
            if not traced.outputs[name].shape.is_compatible_with([*flow.batch, *declared.shape]):
                message = f"the function gives '{name}' as {outputs[name]}, not of shape {shape_text(declared.shape)}"
                raise SpecError("shape-mismatch", message, at=("outputs", name))
            if (outputs[name].dtype == "string") != (declared.dtype == "string"):
                message = f"the function gives '{name}' as {outputs[name].dtype}, not {declared.dtype}"
                raise SpecError("function-error", message, at=("outputs", name))
        if extra := [name for name in outputs if self.outputs is not None and name not in self.outputs]:
            raise SpecError("function-error", f"the function also sets '{extra[0]}'", "Declare it too.", ("outputs",))
        found = {name: field_to_json(field) for name, field in outputs.items()}
        return {"outputs": found, "reads": sorted(traced.reads), "may_fail": traced.may_fail}

    def prepare(self) -> None:
        if self.function:
            self._load()

    def _load(self) -> Callable[..., Any]:
        return load_function(self.function or "", self.folder)

    def _specs(self, flow: Flow) -> dict[str, Tensor]:
        import_tensorflow()
        import tensorflow as tf

        specs = {name: tf.TensorSpec(flow.shape_of(name), field.dtype) for name, field in self._inputs(flow).items()}
        return specs | ({SEED: seed_spec()} if self.random else {})

    def traced(self, flow: Flow) -> TracedFunction:
        if not has_tensorflow():
            hint = f"Write it for NumPy and set `numpy: true`, or run {install_command('tensorflow')}."
            message = "this function needs TensorFlow, which is not installed"
            raise SpecError("missing-library", message, hint, ("function",))
        specs = self._specs(flow)
        return trace(self._load(), with_values(self.args), specs)

    def kernel(self, node: Node, seed: int) -> Kernel:
        if not self.function:
            return self._of_expressions(node)
        salted = salts(seed, node.id, 2)

        def seeds(keys: np.ndarray) -> np.ndarray:
            return random_bits(first_keys({KEY: keys}), salted) % 2**31

        return self._of_numpy(node, seeds) if self.numpy else self._of_tensorflow(node, seeds)

    def _of_expressions(self, node: Node) -> BlockKernel:
        terms = self.terms(node.before)[0]

        def run(block: Block, _: FieldAllocator) -> Block:
            for name, term in terms.items():
                block = block | {name: on_block(term, block, length(block))}
            return {name: block[name] for name in terms}

        return BlockKernel(run)

    def _of_numpy(self, node: Node, seeds: Callable[[np.ndarray], np.ndarray]) -> RecordKernel:
        function, inputs, outputs = self._load(), self._inputs(node.before), node.written_elements()
        names, args = list(self.outputs or ()), with_values(self.args)
        if generator := shared_generator(function):
            _warn_of_random_state(str(self.function), generator)

        def start(keys: np.ndarray) -> RecordFunction:
            drawn = seeds(keys) if self.random else None

            def run(number: int, record: Record, _: Record) -> None:
                given = record if drawn is None else record | {SEED: drawn[number]}
                returned = call_with_numpy(function, args, inputs, names, given)
                for name, field in outputs.items():
                    # The function may go on to change an array that it has returned.
                    array = conformed(name, returned[name], field)
                    record[name] = array.copy() if array.ndim else array[()]

            return run

        return RecordKernel(start)

    def _of_tensorflow(self, node: Node, seeds: Callable[[np.ndarray], np.ndarray]) -> BlockKernel:
        traced, specs, outputs = self.traced(node.before), self._specs(node.before), node.written_elements()
        # The seed is always passed, since a loop needs something to count by.
        specs = {name: spec for name, spec in specs.items() if name in traced.reads} | {SEED: seed_spec()}
        call, is_static = over_blocks(traced, specs, outputs), all(field.is_static for field in outputs.values())

        def run(block: Block, _: FieldAllocator) -> Block:
            block = block | {SEED: seeds(block[KEY])}
            return call(block) if is_static else concatenate(list(map(call, pieces(block, 1))))

        return BlockKernel(run)
