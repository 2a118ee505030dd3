"""Evaluates an expression with NumPy, on whole columns or on a block. Text is worked once per word, not per row."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pipeline_cli.io.tables.columns import Column, Dense, Text, join, to_bytes, to_label
from pipeline_cli.steps.expressions.dates import part_of
from pipeline_cli.steps.expressions.terms import NUMBER, Term
from pipeline_cli.steps.flow import Flow, LazyColumn


def can_run_on_index(term: Term) -> bool:
    """Tensors are left to blocks, since a column of them may be far larger than memory."""
    return all(part.shape == () and part.dtype for part in term.walk())


def on_index(term: Term, column: Callable[[str], Column], length: int) -> Column:
    def load(field: Term) -> Any:
        found = column(field.value)
        return found if isinstance(found, Text) else found.whole()

    result = _evaluated(term, load)
    if isinstance(result, Text):
        return result.recoded(np.broadcast_to(result.codes, length))
    return Dense(np.broadcast_to(result, length))


def on_block(term: Term, block: Mapping[str, np.ndarray], length: int) -> np.ndarray:
    def load(field: Term) -> Any:
        values = block[field.value]
        return Text.of(values.flat, values.shape) if values.dtype == object else values

    if term.op == "field":
        return block[term.value]
    result = _evaluated(term, load)
    values = _values(result) if isinstance(result, Text) else np.asarray(result, term.dtype)
    return values if term.fields else np.repeat(values, length)


def _evaluated(term: Term, load: Callable[[Term], Any]) -> Any:
    with np.errstate(all="ignore"):
        return term.evaluate({**_OPS, "field": load})


def _constant(term: Term) -> Any:
    return Text.of([term.value], ()) if term.dtype == "string" else np.array(term.value).astype(str(term.dtype))


def _per_word(function: Callable[..., Any]) -> Callable[..., Any]:
    def op(term: Term, text: Text) -> Any:
        results = [function(word, term.value) for word in text.words()]
        if term.dtype == "string":
            return Text.coded(text.codes, results)
        return np.array(results, term.dtype)[text.codes]

    return op


def _per_pair(function: Callable[[bytes, bytes], Any]) -> Callable[..., Any]:
    def op(term: Term, left: Text, right: Text) -> Any:
        if not right.codes.ndim:
            only = right.words()[right.codes]
            return _per_word(lambda word, _: function(word, only))(term, left)
        lefts, rights = np.broadcast_arrays(_values(left), _values(right))
        results = list(map(function, lefts.flat, rights.flat))
        if term.dtype == "string":
            return Text.of(results, lefts.shape)
        return np.array(results, term.dtype).reshape(lefts.shape)

    return op


def _values(text: Text) -> np.ndarray:
    return text.words()[np.atleast_1d(text.codes)]


def _choose(_: Term, condition: Any, yes: Any, no: Any) -> Any:
    if not isinstance(yes, Text):
        return np.where(condition, yes, no)
    both = join([text.recoded(np.zeros(0, np.int64)) for text in (yes, no)])
    assert isinstance(both, Text)
    return both.recoded(np.where(condition, yes.codes, no.codes.astype(np.int64) + len(yes.starts)))


def _is_in(term: Term, value: Any) -> Any:
    if isinstance(value, Text):
        members = set(map(to_bytes, term.value))
        return _per_word(lambda word, _: word in members)(term, value)
    return np.isin(value, np.array(term.value).astype(value.dtype))


def _spell(_: Term, value: Any) -> Text:
    distinct, codes = np.unique(value, return_inverse=True)
    return Text.coded(codes.reshape(np.shape(value)), [b"%d" % number for number in distinct.tolist()])


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *values: function(*values)


def _rearranging(function: Callable[[Term, np.ndarray], np.ndarray]) -> Callable[..., Any]:
    def op(term: Term, value: Any) -> Any:
        return value.recoded(function(term, value.codes)) if isinstance(value, Text) else function(term, value)

    return op


def _dimension(term: Term, value: Any) -> np.ndarray:
    shape = (value.codes if isinstance(value, Text) else value).shape
    return np.full(shape[0], shape[term.value + 1], np.int64)


def _rows(value: np.ndarray) -> np.ndarray:
    """One contiguous row per record, so that a sum's order does not depend on the block."""
    return np.ascontiguousarray(value).reshape(len(value), value[0].size)


def _type_range(dtype: np.dtype) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


def _reduce_min(_: Term, value: np.ndarray) -> np.ndarray:
    """Of no values at all, it is the greatest of the type."""
    return np.asarray(_rows(value).min(1, initial=_type_range(value.dtype)[1]))


def _reduce_max(_: Term, value: np.ndarray) -> np.ndarray:
    return np.asarray(_rows(value).max(1, initial=_type_range(value.dtype)[0]))


_NUMBER = re.compile(NUMBER.encode())
_OPS: dict[str, Callable[..., Any]] = {
    **{
        op: _plain(getattr(np, op))
        for op in (
            "add subtract multiply divide power minimum maximum abs floor ceil round log log1p exp sqrt sin cos tanh "
            "equal not_equal less less_equal greater greater_equal"
        ).split()
    },
    "constant": _constant,
    "cast": lambda term, value: np.asarray(value).astype(term.dtype),
    "expand": _rearranging(lambda term, value: value.reshape(-1, *[1] * len(term.shape or ()))),
    "item": _rearranging(lambda term, value: value[:, term.value]),
    "dimension": _dimension,
    "reduce_sum": lambda _, value: _rows(value).sum(1, value.dtype),
    "reduce_mean": lambda _, value: _rows(value).sum(1) / value[0].size,
    "reduce_min": _reduce_min,
    "reduce_max": _reduce_max,
    "floor_divide": lambda term, a, b: np.floor(a / b) if term.is_float else np.floor_divide(a, b),
    "modulo": _plain(np.mod),
    "truncate": _plain(lambda value: np.where(np.abs(value) < 2.0**63, value, 0).astype(np.int64)),
    "and": _plain(np.logical_and),
    "or": _plain(np.logical_or),
    "not": _plain(np.logical_not),
    "choose": _choose,
    "is_in": _is_in,
    "calendar": lambda term, value: part_of(value, *term.value),
    "spell": _spell,
    "join": _per_pair(operator.add),
    "same_text": _per_pair(operator.eq),
    "text_order": _per_word(lambda word, other: (word > to_bytes(other)) - (word < to_bytes(other))),
    "text_length": _per_word(lambda word, _: sum(byte & 0xC0 != 0x80 for byte in word)),
    "parse": _per_word(lambda word, _: float(word) if _NUMBER.fullmatch(word) else np.nan),
    "lower": _per_word(lambda word, _: to_bytes(str(to_label(word)).lower())),
    "upper": _per_word(lambda word, _: to_bytes(str(to_label(word)).upper())),
    "strip": _per_word(lambda word, _: word.strip()),
    "replace": _per_word(lambda word, change: word.replace(*map(to_bytes, change))),
    "contains": _per_word(lambda word, part: to_bytes(part) in word),
    "startswith": _per_word(lambda word, part: word.startswith(to_bytes(part))),
    "endswith": _per_word(lambda word, part: word.endswith(to_bytes(part))),
}


def index_column(term: Term, flow: Flow) -> LazyColumn | None:
    """The expression's value for each of the source's records, if the index can give it."""
    count = flow.length
    if count is None or not can_run_on_index(term) or not term.fields <= flow.index.keys():
        return None
    return lambda: on_index(term, lambda name: flow.index[name](), count)
