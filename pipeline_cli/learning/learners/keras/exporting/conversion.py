"""Writes a run's model in one format, and holds the file to the model's own answers."""

from __future__ import annotations

import contextlib
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import keras
import tensorflow as tf

from pipeline_cli.core.diagnostics import PipeError, notices, refusal
from pipeline_cli.core.frameworks import silenced_stderr
from pipeline_cli.io.atomic_writes import WriteError, writing
from pipeline_cli.learning.exporting.description import tensor_names
from pipeline_cli.learning.exporting.files import mismatch
from pipeline_cli.learning.exporting.samples import one_by_one, together
from pipeline_cli.learning.learners.keras.exporting import keras_model
from pipeline_cli.learning.learners.keras.exporting.formats import Arrays, ModelFormat, Runtime, Signature, traced
from pipeline_cli.learning.learners.keras.exporting.signatures import model_inputs, signature
from pipeline_cli.learning.learners.keras.models.building import named_outputs
from pipeline_cli.learning.learners.keras.models.parts import all_layers
from pipeline_cli.learning.predicting.predictor import Predictor

_NAME = "exported"


@dataclass(frozen=True)
class Conversion:
    """A run's model on its way into one format.

    Its arrays go by the run's fields and targets. Only the file has the names that its format allows.
    """

    format: ModelFormat
    predictor: Predictor
    model: keras.Model
    signature: Signature
    output_names: dict[str, str]

    @classmethod
    def of(cls, predictor: Predictor, format: ModelFormat) -> Conversion:
        trained = keras_model(predictor).network
        # Neither runtime computes in 16 bits on a CPU, and the weights are float32 anyway.
        for layer in all_layers(trained):
            if layer.dtype_policy.name.startswith("mixed_"):
                layer.dtype_policy = "float32"
        names = tensor_names([*trained.input, *predictor.supervision.targets])
        outputs = {names[target]: it for target, it in named_outputs(trained.output, predictor.tasks).items()}
        model = keras.Model(trained.input, outputs, name=_NAME)
        output_names = {target: names[target] for target in predictor.supervision.targets}
        return cls(format, predictor, model, signature(model_inputs(model)), output_names)

    @property
    def takes_batches(self) -> bool:
        return all(spec.shape[0] is None for spec in self.signature.values())

    def write(self, path: Path, records: Sequence[Arrays]) -> Conversion:
        """Returns the conversion that worked, which may take only one record at a time."""
        try:
            self._write_checked(path, records)
            return self
        except PipeError:
            # LiteRT must know the size of a recurrent layer's state.
            single = {name: tf.TensorSpec([1, *it.shape[1:]], it.dtype, it.name) for name, it in self.signature.items()}
            one_at_a_time = replace(self, signature=single)
            one_at_a_time._write_checked(path, records)
            return one_at_a_time

    def _write_checked(self, path: Path, records: Sequence[Arrays]) -> None:
        with self._converting(), writing(path):
            self.format.write(self.model, self.signature, path)
        runtime = self.load(path)
        # A file may also go wrong on a second size of batch, or keep state from one call to the next.
        for batch in (*records, together([records[0]] * 3)):
            expected, found = self.answers(batch), runtime(batch)
            for task in self.predictor.tasks:
                if message := mismatch(task, self.format.runtime_name, expected[task.field], found[task.field]):
                    hint = "Look for a layer that draws random numbers outside training, or try another --format."
                    raise refusal("export-mismatch", message, self.predictor.folder.model, hint=hint)

    def quantize(self, written: Path, path: Path, records: Sequence[Arrays] | None) -> None:
        renamed = [self._renamed(record) for record in records] if records else None
        with self._converting(), writing(path):
            self.format.quantize(self.model, self.signature, written, path, renamed)

    def answers(self, batch: Arrays) -> Arrays:
        """What the Keras model gives, by target."""
        with _quietly():
            outputs = self.model(batch, training=False)
        return {target: outputs[name].numpy() for target, name in self.output_names.items()}

    def load(self, path: Path) -> Runtime:
        with self._converting():
            runtime = self.format.load(path)

        def answers(batch: Arrays) -> Arrays:
            parts = [batch] if self.takes_batches else one_by_one(batch)
            with self._converting():
                outputs = together([runtime(self._renamed(part)) for part in parts])
            return {target: outputs[name] for target, name in self.output_names.items()}

        return answers

    def _renamed(self, batch: Arrays) -> Arrays:
        return {spec.name: batch[field] for field, spec in self.signature.items()}

    @contextlib.contextmanager
    def _converting(self) -> Iterator[None]:
        try:
            with _quietly():
                yield
        except WriteError:
            raise
        except Exception as error:
            # Each converter and runtime has errors of its own.
            notices.debug("%s", error)
            raise self._refusal(str(error)) from None

    def _operation_on_text(self) -> str | None:
        """The name of the first one, if there is any. A converter's error about its lookup table names none."""
        operations = traced(self.model, self.signature).get_operations()
        return next((it.name for it in operations if any(given.dtype == tf.string for given in it.inputs)), None)

    def _refusal(self, cause: str) -> PipeError:
        layer, operations = _layer_named_in(cause, self.model), self.format.lacking_operations(cause)
        if layer is None and (on_text := self._operation_on_text()):
            layer, cause = _layer_named_in(on_text, self.model), "it works on text, which must be tokenised first"
        why = f"it has no operation {operations[0]}" if operations else cause.strip().partition("\n")[0][:300]
        message = f"{self.format.name} cannot hold {layer or 'this model'}: {why}"
        hint = "Train another model, or use `--format saved_model`, which holds any layer. `--verbose` shows more."
        return refusal("unsupported-layer", message, self.predictor.folder.model, hint=hint)


def _layer_named_in(message: str, model: keras.Model) -> str | None:
    """An operation's name is the path of the layers around it, where a second use of one adds a number."""
    operation = re.search(rf"\b{_NAME}(?:_\d+)?/([\w./-]+)", message)
    if operation is None:
        return None
    layer, path = model, []
    for scope in operation[1].split("/"):
        inner = {it.name: it for it in getattr(layer, "layers", ())}
        if (found := inner.get(scope) or inner.get(re.sub(r"_\d+$", "", scope))) is None:
            break
        layer = found
        path.append(layer.name)
    return f"the layer '{'/'.join(path)}' ({type(layer).__name__})" if path else None


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The converters log from Python and from C++, also about what they go on to do well."""
    if notices.isEnabledFor(logging.DEBUG):
        yield
        return
    handlers = list(logging.root.handlers)
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), silenced_stderr():
            yield
    finally:
        logging.disable(logging.NOTSET)
        # Their first line adds one, which would repeat each notice.
        logging.root.handlers[:] = handlers
