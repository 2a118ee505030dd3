"""A function that is written as a module does what it did, or is refused with the cause."""

import functools
import linecache
import sys

import numpy as np
import pytest

from pipeline_cli.steps.computed.function_source import UnwritableError, module_files

CELL = """
import functools, math, re, xml.sax.saxutils
import numpy as np
from os.path import basename as base
from pathlib import PurePosixPath

MEANS, WORD, ROOT = np.float32([[1, np.inf]]), re.compile("a+", re.I), PurePosixPath("/a/b")
TABLE = {"k": (1, {2}), 3: [None, b"x", np.int8(4), -math.inf]}
def logged(function):
    @functools.wraps(function)
    def wrapper(*args): return ["logged", function(*args)]
    return wrapper
def is_even(n): return n == 0 or is_odd(n - 1)
def is_odd(n): return n != 0 and is_even(n - 1)
def values(x: np.ndarray, scale=len(TABLE), *, root=ROOT):
    texts = WORD.sub("-", "bAa"), base(root), xml.sax.saxutils.escape("<")
    return [MEANS * scale, TABLE, texts, [x + n for n in (1, 2)]]
@logged
def decorated(x): return x + 1
def adding(amount): return lambda x: [x + amount for _ in range(2)]
first, second = lambda x: x + 1, lambda x: x - 1
closure, bound, installed = adding(3), functools.partial(values, scale=np.float32(5)), np.sqrt
class Scaler: pass
def with_class(x): return Scaler()
LARGE, KEY = np.zeros(200_000), "a-long-secret"
def with_data(x): return LARGE[x]
def with_secret(x): return KEY
"""


def run_cell(text, monkeypatch):
    """As IPython does, which keeps a cell's lines in `linecache`."""
    monkeypatch.setitem(linecache.cache, "<cell>", (len(text), None, text.splitlines(keepends=True), "<cell>"))
    exec(compile(text, "<cell>", "exec"), names := {"__name__": "__main__"})
    return names


def written(function, name="lambda"):
    exec(module_files(function, "given", name)["given.py"], names := {})
    return names[name]


@pytest.mark.parametrize("name", ["values", "is_even", "decorated", "first", "second", "closure", "bound", "installed"])
def test_it_gives_the_same(name, monkeypatch):
    function = run_cell(CELL, monkeypatch)[name]
    for known_as in (name, "lambda"):
        np.testing.assert_equal(written(function, known_as)(4), function(4))


@pytest.mark.parametrize(("name", "cause"), [("with_class", "'Scaler', which is a class"), ("with_data", "'LARGE'")])
def test_what_is_no_code_or_small_value_is_refused(name, cause, monkeypatch):
    with pytest.raises(UnwritableError, match=cause):
        written(run_cell(CELL, monkeypatch)[name])


def test_source_that_was_edited_since_is_not_taken_for_the_function(monkeypatch):
    function = run_cell("def f(x): return x + 1", monkeypatch)["f"]
    run_cell("def f(x): return x - 1", monkeypatch)
    with pytest.raises(UnwritableError, match="has changed"):
        written(function)


def test_a_secret_stays_in_its_variable(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "a-long-secret")
    function = run_cell(CELL, monkeypatch)["with_secret"]
    assert b"a-long-secret" not in module_files(function, "given", "f")["given.py"]
    assert written(function)(0) == "a-long-secret"


def test_the_users_own_modules_are_kept_beside_it(project, monkeypatch):
    project.write("src/shop_tools/__init__.py", "")
    project.write("src/shop_tools/rates.py", "RATE = 2")
    project.write("src/shop_tools/prices.py", "from .rates import RATE\ndef price(x, y): return x * RATE")
    monkeypatch.syspath_prepend(project.root / "src")
    price = run_cell("from shop_tools.prices import price", monkeypatch)["price"]
    files = module_files(functools.partial(price, y=1), "given", "price")
    for name in [name for name in sys.modules if name.startswith("shop_tools")]:
        del sys.modules[name]
    assert files.keys() == {"given.py", *(f"shop_tools/{it}.py" for it in ("__init__", "rates", "prices"))}
