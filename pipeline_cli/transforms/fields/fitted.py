"""Steps whose values are fitted on the training split: from the index if it can tell, or else in one pass."""

from __future__ import annotations

import contextlib
import functools
import itertools
import tempfile
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from pipeline_cli.accents import spellings
from pipeline_cli.diagnostics import Mistake, quoted
from pipeline_cli.options import DistinctNames, Scalar, option
from pipeline_cli.schema import Field, Label, comparable
from pipeline_cli.tables.columns import Column, Dense, Text, factorize, natural_key, objects, to_bytes, to_label
from pipeline_cli.transforms.base import FieldsStep, Node, Pass, Scope, Traits, map_traits
from pipeline_cli.transforms.blocks import KEY, Block, in_multiples, pieces
from pipeline_cli.transforms.flow import Flow, LazyColumn
from pipeline_cli.transforms.kernels import BadRecord, BlockKernel, Room
from pipeline_cli.transforms.time.series import Windows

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

    @abstractmethod
    def _applying(self, name: str, fit: Any, node: Node) -> Callable[[np.ndarray, Room], np.ndarray]: ...

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        functions = {name: self._applying(name, node.scope.learned[name], node) for name in self.fields}
        return BlockKernel(lambda block, room: {name: apply(block[name], room) for name, apply in functions.items()})

    def _fit_column(self, about: Field, column: Column, rows: np.ndarray) -> Any:
        step = max(1, _CHUNK_BYTES // about.nbytes)
        return self._fit(about, (column.take(rows[start : start + step]) for start in range(0, len(rows), step)))

    def learns(self) -> Literal["values"] | None:
        return "values"

    def learn(self, flow: Flow) -> Any:
        self.infer(flow, Scope())
        if not flow.fits_on_index or not all(name in flow.index and about.is_static for name, about in self.each(flow)):
            return None
        return {name: self._fit_rows(about, flow.index[name](), flow.fit_rows) for name, about in self.each(flow)}

    def _fit_rows(self, about: Field, column: Column, rows: np.ndarray) -> Any:
        """A row counts once, however many windows hold it."""
        if not isinstance(column, Windows):
            return self._fit_column(about, column, rows)
        about = replace(about, shape=(about.shape or ())[1:], over_rows=False)
        return self._fit_column(about, column.column, column.neighbours.covered(rows))

    def _applied(self, lazy: LazyColumn, fit: Any) -> Column:
        if not isinstance(column := lazy(), Windows):
            return self._on_index(column, fit)
        values = self._on_index(column.column, fit)
        assert isinstance(values, Dense)
        return Windows(values, column.neighbours)

    def learn_by_running(self, flow: Flow, blocks: Pass) -> Any:
        def chunks(name: str, about: Field) -> Iterator[np.ndarray]:
            """Their sizes decide how sums are rounded, so they do not follow the blocks'."""
            alone: Iterable[Block] = ({KEY: block[KEY], name: block[name]} for block in blocks())
            if flow.batch or not about.is_static:
                return (value for block in alone for value in block[name])
            size = max(1, min(1024, _CHUNK_BYTES // about.nbytes))
            return (np.asarray(part[name]) for block in in_multiples(alone, size) for part in pieces(block, size))

        return {name: self._fit(about, chunks(name, about)) for name, about in self.each(flow)}

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        fields, index = {}, {}
        for number, (name, about) in enumerate(self.each(flow)):
            fit = (scope.learned or {}).get(name)
            try:
                fields[name] = self._after(name, about, fit, scope)
            except Mistake as mistake:
                raise mistake.under("fields", number) from None
            if fit is not None and name in flow.index and _holds_single_values(fields[name]):
                index[name] = functools.partial(self._applied, flow.index[name], fit)
        return flow.writing(fields, index)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        widens = any(about.is_image for _, about in self.each(flow))
        return map_traits(self.fields, self.fields, takes="batch", widens=widens)


def _holds_single_values(about: Field) -> bool:
    return about.shape is not None and len(about.shape) == about.over_rows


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
        return Dense(_filled(column.whole(), fit))

    def _applying(self, name: str, fit: Any, node: Node) -> Callable[[np.ndarray, Room], np.ndarray]:
        return lambda values, _: _filled(values, fit)


def _filled(values: np.ndarray, fit: Any) -> np.ndarray:
    if values.dtype == object:
        return np.where(values.astype(bool), values, objects([to_bytes(fit)]))
    return np.where(np.isfinite(values), values, values.dtype.type(fit)) if values.dtype.kind == "f" else values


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

    A window's rows share one mean and deviation. A number that never varied in training is always 0,
    since a model has learnt nothing of it.
    """

    name = "normalize"

    def _after(self, name: str, about: Field, fit: Any, scope: Scope) -> Field:
        if about.is_text:
            raise Mistake("invalid-value", f"'{name}' is text, which cannot be normalised", "Use `categorize`.")
        if about.kind == "tokens":
            raise Mistake("invalid-value", f"'{name}' holds the ids of tokens, which are no amounts")
        about = about.undated()
        if about.kind in ("audio", "spectrogram") and fit:
            about = replace(about, blank=(about.blank - fit["mean"][0]) / fit["deviation"][0])
        kind = "image" if about.is_image else about.kind
        return replace(about, dtype="float32", kind=kind, scaled="normalize", classes=None, bounds=None)

    def _fit(self, about: Field, chunks: Iterable[np.ndarray]) -> dict[str, Any]:
        is_grey = about.is_image and len(about.shape or ()) == 2
        width = (
            about.shape[-1]
            if about.shape and not (is_grey or _holds_single_values(about) or about.kind == "audio")
            else None
        )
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
    def constants(dtype: str, fit: Any) -> tuple[Any, Any]:
        working = np.float32 if dtype in ("uint8", "float16", "float32") else np.float64
        factor = np.where(fit.get("constant", False), 0, 1 / np.array(fit["deviation"]))
        return np.squeeze(fit["mean"]).astype(working), np.squeeze(factor).astype(working)

    def _on_index(self, column: Column, fit: Any) -> Column:
        assert isinstance(column, Dense)
        mean, factor = self.constants(column.dtype.name, fit)
        return Dense(((column.whole().astype(mean.dtype) - mean) * factor).astype(np.float32))

    def _applying(self, name: str, fit: Any, node: Node) -> Callable[[np.ndarray, Room], np.ndarray]:
        mean, factor = self.constants(str(node.before.schema.fields[name].dtype), fit)

        def normalized(values: np.ndarray, room: Room) -> np.ndarray:
            result, means, factors = room(name, values.shape, np.float32), mean, factor
            if mean.ndim and values.ndim > 2 and values.size:
                # NumPy is several times slower along three channels than along a whole row.
                means, factors = np.tile(mean, values.shape[-2]), np.tile(factor, values.shape[-2])
                values = values.reshape(-1, len(means))
            written = result.reshape(values.shape)
            centred = np.subtract(values, means, written if mean.dtype == np.float32 else None, dtype=mean.dtype)
            np.multiply(centred, factors, written)
            return result

        return normalized


class Categorize(FittedStep):
    """Gives the N values seen in training the int64 indices 0 to N-1, in natural order, and any other value N."""

    name = "categorize"
    one_hot: bool = option("Give float32 vectors instead: of N+1 values, or of N for the target.", False)
    values: DistinctNames | None = option("The values in the order of their indices, in place of those seen.", None)

    def learn(self, flow: Flow) -> Any:
        if self.values is None or any(about.dtype is None for _, about in self.each(flow)):
            return super().learn(flow)
        return {name: [_typed(text, name, about) for text in self.values] for name, about in self.each(flow)}

    def _after(self, name: str, about: Field, fit: Any, scope: Scope) -> Field:
        shape = about.shape
        if self.one_hot and shape is not None:
            shape = (*shape, None if fit is None else len(fit) + (name not in scope.targets))
        dtype = "float32" if self.one_hot else "int64"
        return Field(
            dtype,
            shape,
            classes=tuple(fit or ()),
            one_hot=self.one_hot,
            over_rows=about.over_rows,
            spelling=about.undated().spelling,
        )

    def _fit_column(self, about: Field, column: Column, rows: np.ndarray) -> Any:
        if about.shape:
            return super()._fit_column(about, column, rows)
        return _one_form_each([value for value in factorize(column, rows)[1] if value == value])

    def _fit(self, about: Field, chunks: Iterable[np.ndarray]) -> list[Label]:
        values = {to_label(value) for chunk in chunks for value in set(chunk.ravel().tolist()) if value == value}
        return _one_form_each(sorted(values, key=lambda value: natural_key(value) if isinstance(value, str) else value))

    def _on_index(self, column: Column, fit: Any) -> Column:
        indices, values = factorize(column, np.arange(len(column)))
        known = indices_of(fit)
        return Dense(np.array([known.get(value, len(fit)) for value in values], np.int64)[indices])

    def _applying(self, name: str, fit: Any, node: Node) -> Callable[[np.ndarray, Room], np.ndarray]:
        look_up, is_target = _looking_up(fit, node.before.schema.fields[name]), name in node.scope.targets

        def categorized(values: np.ndarray, _: Room) -> np.ndarray:
            indices = look_up(values)
            if is_target and values.ndim == 1 and len(unseen := values[indices == len(fit)]):
                message = f"the target '{name}' is {quoted(to_label(unseen[0]))}, which is not a class in train"
                raise BadRecord(message, "unknown-class", UNSEEN_HINT)
            if self.one_hot:
                return (indices[..., None] == np.arange(len(fit) + (not is_target))).astype(np.float32)
            return indices

        return categorized


UNSEEN_HINT = "Mend the spelling with `map`, leave such records out with `filter`, or stratify the split."


def _typed(text: str, name: str, about: Field) -> Label:
    if about.is_text:
        return text
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        if about.dtype == "bool":
            return {"true": True, "false": False}[text.lower()]
        return to_label(about.array_type.type(text))
    raise Mistake("unknown-class", f"'{name}' is {about.dtype}, so it cannot be {quoted(text)}", at=("values",))


def _one_form_each(classes: list[Label]) -> list[Label]:
    """Without a class that is another one with its accents in the other Unicode form."""
    firsts: dict[Label, Label] = {}
    for label in classes:
        firsts.setdefault(comparable(label), label)
    return list(firsts.values())


def indices_of(classes: list[Label]) -> dict[Label, int]:
    exact = {label: index for index, label in enumerate(classes)}
    accented = {label: index for label, index in exact.items() if isinstance(label, str) and not label.isascii()}
    return {**{form: index for label, index in accented.items() for form in spellings(label)}, **exact}


def _looking_up(classes: list[Label], about: Field) -> Callable[[np.ndarray], np.ndarray]:
    if not classes:
        return lambda values: np.zeros(values.shape, np.int64)
    if about.is_text:
        index_of = {to_bytes(str(word)): index for word, index in indices_of(classes).items()}.get

        def of_words(values: np.ndarray) -> np.ndarray:
            found = map(index_of, values.ravel().tolist(), itertools.repeat(len(classes)))
            return np.fromiter(found, np.int64, values.size).reshape(values.shape)

        return of_words
    known = np.array(classes, np.float64 if about.is_float else np.uint64 if about.dtype == "uint64" else np.int64)
    order = np.argsort(known)
    ascending = known[order]

    def of_numbers(values: np.ndarray) -> np.ndarray:
        places = np.searchsorted(ascending[:-1], values)
        return np.where(ascending[places] == values, order[places], len(classes))

    return of_numbers
