"""Steps whose values are fitted on the training split: from the index if it can tell, or else in one pass."""

from __future__ import annotations

import functools
import tempfile
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from pipeline_cli.accents import spellings
from pipeline_cli.diagnostics import Mistake
from pipeline_cli.options import Scalar, option
from pipeline_cli.schema import Field, Label, comparable
from pipeline_cli.tables.columns import Column, Dense, Text, factorize, natural_key, to_bytes, to_label
from pipeline_cli.transforms.base import (
    KEY,
    Dataset,
    FieldsStep,
    Graph,
    Node,
    Record,
    Scope,
    Tensor,
    Traits,
    map_traits,
)
from pipeline_cli.transforms.flow import Flow

_CHUNK_BYTES = 2**24
_MOST_BYTES_IN_MEMORY = 2**27


class FittedStep(FieldsStep):
    @abstractmethod
    def _after(self, name: str, about: Field, fit: Any, scope: Scope) -> Field:
        """Raises Mistake if the field does not suit the step. `fit` is None until it is known."""

    @abstractmethod
    def _fit(self, about: Field, chunks: Iterable[np.ndarray]) -> Any: ...

    @abstractmethod
    def _on_index(self, column: Column, fit: Any) -> Column: ...

    def _fit_column(self, about: Field, column: Column, rows: np.ndarray) -> Any:
        step = max(1, _CHUNK_BYTES // about.nbytes)
        return self._fit(about, (column.take(rows[start : start + step]) for start in range(0, len(rows), step)))

    def learns(self) -> Literal["values"] | None:
        return "values"

    def learn(self, flow: Flow) -> Any:
        self.infer(flow, Scope())
        if not flow.fits_on_index or not all(name in flow.index and about.is_static for name, about in self.each(flow)):
            return None
        return {name: self._fit_column(about, flow.index[name](), flow.fit_rows) for name, about in self.each(flow)}

    def learn_by_running(self, flow: Flow, dataset: Callable[[], Dataset]) -> Any:
        def chunks(name: str, about: Field) -> Iterator[np.ndarray]:
            values = dataset().map(lambda element: element[name])
            if about.is_static and not flow.batch:
                values = values.batch(max(1, min(1024, _CHUNK_BYTES // about.nbytes)))
            return (np.asarray(value, object if about.is_text else None) for value in values.as_numpy_iterator())

        return {name: self._fit(about, chunks(name, about)) for name, about in self.each(flow)}

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        fields, index = {}, {}
        for number, (name, about) in enumerate(self.each(flow)):
            fit = (scope.learned or {}).get(name)
            try:
                fields[name] = self._after(name, about, fit, scope)
            except Mistake as mistake:
                raise mistake.under("fields", number) from None
            if fit is not None and name in flow.index and fields[name].shape == ():
                index[name] = functools.partial(
                    lambda column, fit: self._on_index(column(), fit), flow.index[name], fit
                )
        return flow.writing(fields, index)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        widens = any(about.is_image for _, about in self.each(flow))
        return map_traits(self.fields, self.fields, takes="batch", widens=widens)


class Fill(FittedStep):
    """Replaces missing values: NaN and infinity with the training median, and empty text with the commonest text."""

    name = "fill"
    strategy: Literal["median", "mean"] = option("What replaces a missing number.", "median")
    value: Scalar | None = option("A fixed value to use instead.", None)

    def _after(self, name: str, about: Field, fit: Any, scope: Scope) -> Field:
        if isinstance(self.value, str) and about.dtype not in ("string", None):
            raise Mistake("invalid-value", f"'{name}' is {about.dtype}, but the fill value is text")
        return replace(about, filled=True)

    def _fit(self, about: Field, chunks: Iterable[np.ndarray]) -> Label:
        if self.value is not None:
            return str(self.value) if about.is_text else self.value
        if about.is_text:
            counts = Counter(word for chunk in chunks for word in chunk.flat if word)
            return to_label(min(counts, key=lambda word: (-counts[word], word), default=b""))
        present = (chunk[np.isfinite(chunk)].astype(np.float64) for chunk in chunks)
        return _mean(present) if self.strategy == "mean" else _median(present)

    def _on_index(self, column: Column, fit: Any) -> Column:
        if isinstance(column, Text):
            return Text.coded(column.codes, [word or to_bytes(fit) for word in column.words()])
        values = column.whole()
        return (
            Dense(np.where(np.isfinite(values), values, values.dtype.type(fit))) if values.dtype.kind == "f" else column
        )

    def apply(self, record: Record, node: Node, graph: Graph) -> Record:
        import tensorflow as tf

        def filled(values: Tensor, fit: Any) -> Tensor:
            if values.dtype == tf.string:
                return tf.where(values == "", to_bytes(fit), values)
            if not values.dtype.is_floating:
                return values
            return tf.where(tf.math.is_finite(values), values, values.dtype.as_numpy_dtype(fit))

        return {name: filled(record[name], node.scope.learned[name]) for name in self.fields}


def _mean(chunks: Iterable[np.ndarray]) -> float:
    total, count = 0.0, 0
    for values in chunks:
        total, count = total + float(values.sum()), count + len(values)
    return total / max(count, 1)


def _median(chunks: Iterable[np.ndarray]) -> float:
    """Of all the values. Those that would crowd memory wait on disk."""
    with tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY) as spool:
        size = sum(spool.write(values.data) for values in chunks)
        spool.seek(0)
        if size > _MOST_BYTES_IN_MEMORY:
            return float(np.median(np.memmap(spool, np.float64, "r+"), overwrite_input=True))
        return float(np.median(np.frombuffer(spool.read()))) if size else 0.0


class Normalize(FittedStep):
    """Scales numbers to float32 with mean 0 and deviation 1 in training. Tensors go by their last axis.

    A number that never varied in training is always 0, since a model has learnt nothing of it.
    """

    name = "normalize"

    def _after(self, name: str, about: Field, fit: Any, scope: Scope) -> Field:
        if about.is_text:
            raise Mistake("invalid-value", f"'{name}' is text, which cannot be normalised", "Use `categorize`.")
        role = "image" if about.is_image else about.role
        return replace(about, dtype="float32", role=role, scaled="normalize", classes=None, bounds=None)

    def _fit(self, about: Field, chunks: Iterable[np.ndarray]) -> dict[str, Any]:
        is_grey = about.is_image and len(about.shape or ()) == 2
        width = about.shape[-1] if about.shape and not is_grey else None
        count, mean, squares = np.zeros((3, width or 1))
        for chunk in chunks:
            values = np.ma.masked_invalid(chunk.reshape(-1, width or 1).astype(np.float64), copy=False)
            added, their_mean = values.count(0), values.mean(0).filled(0)
            # Merging deviations about each chunk's own mean keeps large values, such as times, accurate.
            share, shift = added / np.maximum(count + added, 1), their_mean - mean
            squares = squares + ((values - their_mean) ** 2).sum(0).filled(0) + shift**2 * count * share
            count, mean = count + added, mean + shift * share
        deviation = np.sqrt(squares / np.maximum(count, 1))
        is_constant = deviation <= np.abs(mean) * 1e-12
        fit = {"mean": mean.tolist(), "deviation": np.where(is_constant, 1, deviation).tolist()}
        return fit | ({"constant": is_constant.tolist()} if is_constant.any() else {})

    @staticmethod
    def _constants(dtype: str, fit: Any) -> tuple[Any, Any]:
        working = np.float32 if dtype in ("uint8", "float16", "float32") else np.float64
        factor = np.where(fit.get("constant", False), 0, 1 / np.array(fit["deviation"]))
        return np.squeeze(fit["mean"]).astype(working), np.squeeze(factor).astype(working)

    def _on_index(self, column: Column, fit: Any) -> Column:
        assert isinstance(column, Dense)
        mean, factor = self._constants(column.dtype.name, fit)
        return Dense(((column.whole().astype(mean.dtype) - mean) * factor).astype(np.float32))

    def apply(self, record: Record, node: Node, graph: Graph) -> Record:
        import tensorflow as tf

        def normalized(values: Tensor, fit: Any) -> Tensor:
            mean, factor = self._constants(values.dtype.name, fit)
            return tf.cast((tf.cast(values, mean.dtype) - mean) * factor, tf.float32)

        return {name: normalized(record[name], node.scope.learned[name]) for name in self.fields}


class Categorize(FittedStep):
    """Gives the N values seen in training the int64 indices 0 to N-1, in natural order, and any other value N."""

    name = "categorize"
    one_hot: bool = option("Give float32 vectors instead: of N+1 values, or of N for the target.", False)

    def _after(self, name: str, about: Field, fit: Any, scope: Scope) -> Field:
        shape = about.shape
        if self.one_hot and shape is not None:
            shape = (*shape, None if fit is None else len(fit) + (name != scope.target))
        dtype = "float32" if self.one_hot else "int64"
        return Field(dtype, shape, classes=tuple(fit or ()), one_hot=self.one_hot, spelling=about.spelling)

    def _fit_column(self, about: Field, column: Column, rows: np.ndarray) -> Any:
        if about.shape:
            return super()._fit_column(about, column, rows)
        return _one_form_each([value for value in factorize(column, rows)[1] if value == value])

    def _fit(self, about: Field, chunks: Iterable[np.ndarray]) -> list[Label]:
        values = {to_label(value) for chunk in chunks for value in set(chunk.ravel().tolist()) if value == value}
        return _one_form_each(sorted(values, key=lambda value: natural_key(value) if isinstance(value, str) else value))

    def _on_index(self, column: Column, fit: Any) -> Column:
        indices, values = factorize(column, np.arange(len(column)))
        known = _indices_of(fit)
        return Dense(np.array([known.get(value, len(fit)) for value in values], np.int64)[indices])

    def apply(self, record: Record, node: Node, graph: Graph) -> Record:
        import tensorflow as tf

        results = {}
        for name in self.fields:
            classes, values = node.scope.learned[name], record[name]
            indices = _look_up(values, classes)
            if name == node.scope.target and values.shape.rank == 1:
                message = f"the target '{name}' is {{}}, which is not a class in train"
                known = graph.require(
                    indices < len(classes), record[KEY], values, "unknown-class", message, UNSEEN_HINT
                )
                with tf.control_dependencies([known]):
                    indices = tf.identity(indices)
            results[name] = tf.one_hot(indices, len(classes) + (name != node.scope.target)) if self.one_hot else indices
        return results


UNSEEN_HINT = "Mend the spelling with `map`, leave such records out with `filter`, or stratify the split."


def _one_form_each(classes: list[Label]) -> list[Label]:
    """Without a class that is another one with its accents in the other Unicode form."""
    firsts: dict[Label, Label] = {}
    for label in classes:
        firsts.setdefault(comparable(label), label)
    return list(firsts.values())


def _indices_of(classes: list[Label]) -> dict[Label, int]:
    exact = {label: index for index, label in enumerate(classes)}
    accented = {label: index for label, index in exact.items() if isinstance(label, str) and not label.isascii()}
    return {**{form: index for label, index in accented.items() for form in spellings(label)}, **exact}


def _look_up(values: Tensor, classes: list[Label]) -> Tensor:
    """A binary search, which unlike a lookup table holds no state, and so can run on any worker."""
    import tensorflow as tf

    if not classes:
        return tf.zeros_like(values, tf.int64)
    indices = _indices_of(classes)
    if values.dtype == tf.string:
        with tf.init_scope():
            known = tf.strings.to_hash_bucket_fast([to_bytes(str(word)) for word in indices], 2**63 - 1).numpy()
        values = tf.strings.to_hash_bucket_fast(values, 2**63 - 1)
    else:
        known = np.array(classes, np.float64 if values.dtype.is_floating else np.int64)
        values = tf.cast(values, known.dtype)
    order = np.argsort(known)
    places = tf.reshape(tf.searchsorted(known[order][:-1], tf.reshape(values, [-1])), tf.shape(values))
    return tf.where(
        tf.gather(known[order], places) == values,
        tf.gather(np.array(list(indices.values()))[order], places),
        len(classes),
    )
