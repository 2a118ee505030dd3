import math

import numpy as np
import pytest
import tensorflow as tf
from harness import inline
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline_cli.adapters.tensorflow.forms.expressions import evaluate
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field, Schema
from pipeline_cli.io.tables.columns import Dense, Text
from pipeline_cli.steps.expressions.evaluation import on_block, on_index
from pipeline_cli.steps.expressions.parse import parse

VALUES = {
    "i": np.array([0, 1, -7, 3, 20240001, -1, 255, 12]),
    "b": np.array([0, 1, 200, 3, 255, 9, 17, 2], np.uint8),
    "f": np.array([0, 0.1, -2.5, math.nan, 1e6, 39.1, 0.5, 3], np.float32),
    "d": np.array([1e10, 0.1, 0, -3, math.nan, 2, 1.5, 7]),
    "s": np.array([b"", b"a", b"A b ", "Éa".encode(), b"1.5", b" 12", b"a.b", b"b\n"], object),
    "t": np.array([b"a", b"a", b"", b"z", b"15", b"ab", b".", b"B"], object),
}
SCHEMA = Schema({name: Field("string" if it.dtype == object else it.dtype.name) for name, it in VALUES.items()})
COLUMNS = {name: Text.of(it) if it.dtype == object else Dense(it) for name, it in VALUES.items()}


def shaped(templates, *parts):
    return st.builds(str.format, st.sampled_from(templates), *parts)


WORDS = st.sampled_from(["'a'", "'.'", "'b '", "'É'"])
TEXT = st.deferred(
    lambda: (
        st.sampled_from("st")
        | WORDS
        | shaped(["lower({})", "upper({})", "strip({})"], TEXT)
        | shaped(["replace({}, {}, '\\\\1')", "({} + {})"], TEXT, WORDS)
        | shaped(["({} if {} else {})"], TEXT, TRUTH, TEXT)
        | shaped(["str(int({}) % 99)"], NUMBER)
    )
)
NUMBER = st.deferred(
    lambda: (
        st.sampled_from([*"ibfd", "2", "-3", "0.1", "39.1"])
        | shaped(
            [f"({{}} {op} {{}})" for op in ("+", "-", "*", "/", "//", "%")] + ["min({}, {})", "max({}, {})"],
            NUMBER,
            NUMBER,
        )
        | shaped(
            [f"{name}({{}})" for name in "- abs log log1p exp sqrt sin floor ceil round int float".split()], NUMBER
        )
        | shaped(["({} ** 2)", "(abs({}) ** 0.5)", "clip({}, -1, 2.5)"], NUMBER)
        | shaped(["len({})", "float({})"], TEXT)
        | shaped(["({} if {} else {})"], NUMBER, TRUTH, NUMBER)
    )
)
TRUTH = st.deferred(
    lambda: (
        shaped([f"({{}} {op} {{}})" for op in ("<", "<=", "==", "!=", ">")], NUMBER, NUMBER)
        | shaped(["isnan({})", "({} in [1, 0.1, 3])"], NUMBER)
        | shaped(["({} == {})", "({} != {})"], TEXT, TEXT)
        | shaped(["({0} < {1})", "({1} <= {0})", "({1} in {0})", "startswith({}, {})", "endswith({}, {})"], TEXT, WORDS)
        | shaped(["({} and {})", "({} or not {})"], TRUTH, TRUTH)
    )
)


@settings(max_examples=250)
@given(NUMBER | TEXT | TRUTH)
def test_all_evaluators_agree(text):
    term = parse(text, SCHEMA)
    by_index = on_index(term, COLUMNS.__getitem__, 8).take(np.arange(8))
    np.testing.assert_array_equal(
        on_block(term, {name: it.take(np.arange(8)) for name, it in COLUMNS.items()}, 8), by_index
    )
    by_graph = evaluate(term, {name: tf.constant(it) for name, it in VALUES.items()}, tf.range(8))
    assert by_graph.dtype.name == term.dtype
    # TensorFlow takes the tiniest floats for zero.
    if term.is_float:
        by_index = np.where(np.abs(by_index) < np.finfo(term.dtype).tiny, 0, by_index)
    np.testing.assert_array_equal(by_index, by_graph.numpy())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n / 2", 3.5),
        ("n // 2 + n % 2 - n ** 2", -45),
        ("x == 39.1 and 1 < n <= 7", True),
        ("n // zero", 0),
        ("big - 1.7e9", 1),
        ("col('capital-gain') + 1", 6),
        ("word not in ['a', 'b'] and 'e' in lower(word)", True),
        ("day < '2024-02-01'", True),
        ("replace(word, '.', '') + str(n)", "YES7"),
        ("box[-1] * n + sum(box)", 26),
    ],
)
def test_values(project, text, expected):
    fields = {"n": 7, "zero": 0, "x": 39.1, "big": 1_700_000_001, "capital-gain": 5, "word": "YES.", "box": [2, 3]}
    source = inline(**{name: [value] for name, value in fields.items()}, day=["2024-01-31"])
    assert project.columns(source, {"map": {"fields": {"y": text}}})["y"] == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "s.lower()",
        "i = 1",
        "i & 1",
        "lambda: 1",
        "[i for i in s]",
        "s + 1",
        "s == 1",
        "i and f",
        "i / 0",
        "log(i, 2)",
        "i is None",
        "9" * 30,
        "(" * 500 + "i" + ")" * 500,
        "-" * 5000 + "i",
        "i" + " + i" * 20_000,
        "",
    ],
    ids=lambda text: text[:20],
)
def test_what_is_not_an_expression_is_refused(text):
    with pytest.raises(SpecError) as raised:
        parse(text, SCHEMA)
    assert raised.value.code == "invalid-expression"
