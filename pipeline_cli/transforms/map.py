from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import model_validator

from pipeline_cli.diagnostics import Mistake
from pipeline_cli.expressions import in_graph
from pipeline_cli.expressions.parse import parse
from pipeline_cli.expressions.terms import Term
from pipeline_cli.options import FunctionName, Name, Names, Natural, Options, invalid, option
from pipeline_cli.schema import DType, Field, field_from_json, field_to_json, shape_text
from pipeline_cli.transforms.base import KEY, Dataset, Graph, Node, Record, Scope, Tensor, Traits, map_traits
from pipeline_cli.transforms.columns import MappingStep
from pipeline_cli.transforms.filter import index_column
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.functions import SEED, Traced, call_with_numpy, trace
from pipeline_cli.transforms.randomness import random_bits
from pipeline_cli.transforms.user_code import code_fingerprint, load_function

_FUNCTION_OPTIONS = ("args", "outputs", "numpy", "inputs", "random", "pure")


class Output(Options):
    """A field that a function returns."""

    main = "dtype"
    dtype: DType = option("Its type.")
    shape: list[Natural | None] = option("Its dimensions in one record; `null` for one that varies.", [])


class Map(MappingStep):
    """Adds or replaces fields, with expressions or with your own function."""

    name = "map"

    fields: dict[str, Name] | None = option("An expression for each field. Each may use the ones above it.", None)
    function: FunctionName | None = option("`module:name`. It takes a record and returns fields to set.", None)
    args: dict[str, Any] = option("Keyword arguments for the function.", {})
    outputs: dict[str, Output] | None = option("The fields that it returns, so that later steps can be checked.", None)
    numpy: bool = option("Call it with one NumPy value per name in `inputs`; it returns one per output.", False)
    inputs: Names | None = option("The fields that it is given. By default, all of them.", None)
    random: bool = option("Also pass `seed`: two integers, fixed by the spec's seed, the epoch and the record.", False)
    pure: bool = option("Promise the same result for the same record, so that it can be stored.", False)
    folder: str | None = option("Where to look for the module first. By default, beside the spec.", None)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if bool(self.fields) == bool(self.function):
            raise invalid("a map needs either `fields` or `function`", "For example, {fields: {ratio: a / b}}.")
        for key in _FUNCTION_OPTIONS if self.fields else ():
            if getattr(self, key):
                raise invalid(f"'{key}' goes with `function`, not with `fields`", at=(key,))
        if self.numpy and (self.inputs is None or not self.outputs):
            raise invalid("a NumPy function needs `inputs` and `outputs`", code="missing-key", at=("numpy",))
        return self

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        kept: dict[str, str] = {}
        for name, reads in reversed(self.expression_inputs(flow).items()):
            if self.fields and name in wanted:
                kept, wanted = {name: self.fields[name], **kept}, wanted - {name} | reads
        return self.model_copy(update={"fields": kept}) if self.fields else self

    def fingerprint(self) -> object:
        return [super().fingerprint(), self.function and code_fingerprint(self.function, self.folder)]

    def _terms(self, flow: Flow) -> tuple[dict[str, Term], Flow]:
        terms = {}
        for name, text in (self.fields or {}).items():
            try:
                term = terms[name] = parse(text, flow.schema)
            except Mistake as mistake:
                raise mistake.under("fields", name) from None
            about = flow.schema.need(term.value) if term.op == "field" else Field(term.dtype, term.shape)
            if about.is_text and any(flow.schema.need(read).role == "path" for read in term.fields & {name}):
                about = replace(about, role="path")
            column = index_column(term, flow)
            flow = flow.writing({name: about}, {name: column} if column else None)
        return terms, flow

    def expression_inputs(self, flow: Flow) -> dict[str, frozenset[str]]:
        return {name: term.fields for name, term in self._terms(flow)[0].items()}

    def _inputs(self, flow: Flow) -> dict[str, Field]:
        names = flow.schema.fields if self.inputs is None else self.inputs
        return {name: flow.schema.need(name, ("inputs", number)) for number, name in enumerate(names)}

    def _outputs(self, scope: Scope) -> dict[str, Field] | None:
        if self.outputs is not None:
            return {name: Field(output.dtype, tuple(output.shape)) for name, output in self.outputs.items()}
        return scope.learned and {name: field_from_json(about) for name, about in scope.learned["outputs"].items()}

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        if not self.function:
            return self._terms(flow)[1]
        self._inputs(flow)
        outputs = self._outputs(scope)
        flow = flow.opaque() if outputs is None else flow.writing(outputs)
        return flow.thinned() if self.traits(flow, scope).may_drop else flow

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        if not self.function:
            terms, reads = self._terms(flow)[0], frozenset[str]()
            for name, term in reversed(terms.items()):
                reads = reads - {name} | term.fields
            widens = any(flow.schema.need(name).is_image for name in reads)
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
            needs_python=self.numpy,
        )

    def adds(self) -> list[str] | None:
        return list(self.fields or self.outputs or ()) or None

    def learns(self) -> Literal["trace"] | None:
        return "trace" if self.function and not self.numpy else None

    def learn_by_running(self, flow: Flow, dataset: Callable[[], Dataset]) -> Any:
        traced, outputs = self._traced(flow), {}
        for name, spec in traced.outputs.items():
            shape = None if spec.shape.rank is None else tuple(spec.shape[len(flow.batch) :])
            outputs[name] = Field(spec.dtype.name, shape)
        for name, declared in (self.outputs or {}).items():
            if name not in outputs:
                raise Mistake("function-error", f"the function does not set '{name}'", at=("outputs", name))
            if not traced.outputs[name].shape.is_compatible_with([*flow.batch, *declared.shape]):
                message = f"the function gives '{name}' as {outputs[name]}, not of shape {shape_text(declared.shape)}"
                raise Mistake("shape-mismatch", message, at=("outputs", name))
            if (outputs[name].dtype == "string") != (declared.dtype == "string"):
                message = f"the function gives '{name}' as {outputs[name].dtype}, not {declared.dtype}"
                raise Mistake("function-error", message, at=("outputs", name))
        if extra := [name for name in outputs if self.outputs is not None and name not in self.outputs]:
            raise Mistake("function-error", f"the function also sets '{extra[0]}'", "Declare it too.", ("outputs",))
        found = {name: field_to_json(about) for name, about in outputs.items()}
        return {"outputs": found, "reads": sorted(traced.reads), "may_fail": traced.may_fail}

    def prepare(self) -> None:
        if self.function:
            self._load()

    def _load(self) -> Callable[..., Any]:
        try:
            return load_function(str(self.function), self.folder)
        except Mistake as mistake:
            raise mistake.under("function") from None

    def _traced(self, flow: Flow) -> Traced:
        import tensorflow as tf

        specs = {name: tf.TensorSpec(flow.shape_of(name), about.dtype) for name, about in self._inputs(flow).items()}
        return trace(self._load(), self.args, specs | ({SEED: tf.TensorSpec([2], tf.int64)} if self.random else {}))

    def apply(self, record: Record, node: Node, graph: Graph) -> Record:
        import tensorflow as tf

        if not self.function:
            for name, term in self._terms(node.before)[0].items():
                record = record | {name: in_graph.evaluate(term, record, record[KEY])}
            return {name: record[name] for name in self.fields or ()}
        if self.random:
            record = record | {SEED: random_bits(tf.reshape(record[KEY], [-1])[0], graph.seed, node.id, 2) % 2**31}
        outputs = {name: replace(about, shape=node.after.shape_of(name)) for name, about in node.written().items()}
        if self.numpy:
            inputs, names = self._inputs(node.before), list(self.outputs or ())
            call = functools.partial(call_with_numpy, self._load(), self.args, inputs, names)
            return graph.call_python(node, record, call, outputs)
        traced = self._traced(node.before)

        def compute(values: Record) -> Record:
            return {name: _as(value, outputs[name]) for name, value in traced.call(values).items()}

        return graph.guard(node, record, compute, outputs)


def _as(value: Tensor, about: Field) -> Tensor:
    import tensorflow as tf

    return tf.ensure_shape(value if about.is_text else tf.cast(value, about.dtype), about.shape)
