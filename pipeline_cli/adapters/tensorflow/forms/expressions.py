"""Evaluates an expression on a batch of records with TensorFlow ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from pipeline_cli.io.tables.columns import to_bytes
from pipeline_cli.io.tables.dates.zones import DAY
from pipeline_cli.steps.expressions.terms import NUMBER, Term


def evaluate(term: Term, batch: Mapping[str, Any], keys: Any) -> Any:
    """`keys` has one item per record, and gives a constant result its length."""
    result = term.evaluate({**_ops(), "field": lambda field: batch[field.value]})
    return result if term.fields else tf.fill(tf.shape(keys), result)


def _escaped(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def _calendar(seconds: Any, part: str) -> Any:
    """In UTC. The calendar repeats every 400 years, so one cycle of months' first days tells it all."""
    firsts = np.arange("1970-01", "2370-02", dtype="M8[M]").astype("M8[D]").astype(np.int64)
    days = seconds // DAY
    cycles, day = days // firsts[-1], days % firsts[-1]
    month = tf.reshape(tf.searchsorted(firsts, tf.reshape(day, [-1]), "right", tf.int64), tf.shape(day)) - 1
    return {
        "year": 1970 + cycles * 400 + month // 12,
        "month": month % 12 + 1,
        "day": day - tf.gather(firsts, month) + 1,
        "day_of_year": day - tf.gather(firsts, month // 12 * 12) + 1,
        "weekday": (days + 3) % 7,
        "hour": seconds % DAY // 3600,
        "minute": seconds % 3600 // 60,
    }[part]


@functools.cache
def _ops() -> dict[str, Callable[..., Any]]:
    def plain(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda _, *values: function(*values)

    def whole_division(function: Callable[..., Any], a: Any, b: Any) -> Any:
        # Both branches of an `if` are evaluated, so dividing by zero must not stop the run.
        return function(a, tf.where(b == 0, tf.ones_like(b), b)) * tf.cast(b != 0, b.dtype)

    def reduction(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda _, value: function(value, axis=tf.range(1, tf.rank(value)))

    def matching(template: str) -> Callable[..., Any]:
        return lambda term, text: tf.strings.regex_full_match(text, template.format(_escaped(term.value)))

    def constant(value: Any, dtype: Any) -> Any:
        with np.errstate(over="ignore"):
            return tf.constant(value if dtype == "string" else np.array(value).astype(dtype))

    def parse(_: Term, text: Any) -> Any:
        readable = tf.where(tf.strings.regex_full_match(text, NUMBER), tf.strings.strip(text), "nan")
        return tf.strings.to_number(readable, tf.float64)

    def text_order(term: Term, text: Any) -> Any:
        other = np.frombuffer(to_bytes(term.value) + b"\0", np.uint8).astype(np.int64)
        signs = tf.sign(tf.cast(tf.io.decode_raw(text, tf.uint8, fixed_length=len(other)), tf.int64) - other)
        # Weights that fall along the text let the first difference outweigh the others.
        weighted = signs * np.arange(len(other), 0, -1)
        return tf.sign(tf.reduce_max(tf.maximum(weighted, 0), -1) + tf.reduce_min(tf.minimum(weighted, 0), -1))

    same_name = (
        "add subtract multiply divide minimum maximum abs floor ceil round log log1p exp sqrt sin cos tanh "
        "equal not_equal less less_equal greater greater_equal"
    )
    return {
        **{op: plain(getattr(tf.math, op)) for op in same_name.split()},
        **{op: reduction(getattr(tf, op)) for op in ("reduce_sum", "reduce_mean", "reduce_min", "reduce_max")},
        "constant": lambda term: constant(term.value, term.dtype),
        "cast": lambda term, value: tf.cast(value, term.dtype),
        "expand": lambda term, value: tf.reshape(value, [-1] + [1] * len(term.shape)),
        "item": lambda term, value: value[:, term.value],
        "dimension": lambda term, value: tf.fill(tf.shape(value)[:1], tf.shape(value, tf.int64)[term.value + 1]),
        "power": plain(tf.pow),
        "floor_divide": lambda term, a, b: tf.floor(a / b) if term.is_float else whole_division(tf.math.floordiv, a, b),
        "modulo": lambda term, a, b: a % b if term.is_float else whole_division(tf.math.floormod, a, b),
        "truncate": plain(
            lambda value: tf.cast(tf.where(tf.abs(value) < 2.0**63, value, value.dtype.as_numpy_dtype(0)), tf.int64)
        ),
        "and": plain(tf.logical_and),
        "or": plain(tf.logical_or),
        "not": plain(tf.logical_not),
        "choose": plain(tf.where),
        "is_in": lambda term, value: tf.reduce_any(value[..., None] == constant(term.value, term.args[0].dtype), -1),
        "calendar": lambda term, value: _calendar(value, term.value[0]),
        "spell": plain(tf.strings.as_string),
        "join": plain(tf.add),
        "same_text": plain(tf.equal),
        "text_order": text_order,
        "text_length": plain(lambda text: tf.cast(tf.strings.length(text, unit="UTF8_CHAR"), tf.int64)),
        "parse": parse,
        "lower": plain(lambda text: tf.strings.lower(text, "utf-8")),
        "upper": plain(lambda text: tf.strings.upper(text, "utf-8")),
        "strip": plain(tf.strings.strip),
        "replace": lambda term, text: tf.strings.regex_replace(
            text, _escaped(term.value[0]), term.value[1].replace("\\", "\\\\")
        ),
        "contains": matching(r"\C*{}\C*"),
        "startswith": matching(r"{}\C*"),
        "endswith": matching(r"\C*{}"),
    }
