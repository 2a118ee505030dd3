"""What each operator and function accepts, and the term that it makes. `operation` names it in errors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from pipeline_cli.steps.expressions import dates
from pipeline_cli.steps.expressions.terms import Term, apply, cast, constant, invalid_expression

_MIRRORED = {"less": "greater", "less_equal": "greater_equal", "greater": "less", "greater_equal": "less_equal"}


def number(term: Term, operation: str) -> Term:
    if term.dtype == "string":
        raise invalid_expression(
            f"{operation} needs a number, but was given text", "float(x) reads a number from text."
        )
    if term.is_float:
        return cast(term, "float32") if term.dtype == "float16" else term
    return cast(term, "int64")


def truth(term: Term, operation: str) -> Term:
    if term.dtype not in ("bool", None):
        raise invalid_expression(
            f"{operation} needs true or false, but was given {term.dtype}", "Compare it, as in x != 0."
        )
    return term


def _text(term: Term, operation: str) -> Term:
    if term.dtype not in ("string", None):
        raise invalid_expression(
            f"{operation} needs text, but was given {term.dtype}", "str(x) makes text of a whole number."
        )
    return term


def _literal(term: Term, operation: str) -> str:
    if not (term.is_constant and isinstance(term.value, str) and term.value):
        raise invalid_expression(f"{operation} needs quoted text that is not empty")
    return term.value


def _result_type(terms: list[Term]) -> str | None:
    dtypes = {term.dtype for term in terms}
    return next((dtype for dtype in (None, "float64", "float32") if dtype in dtypes), "int64")


def _working_type(terms: list[Term]) -> str | None:
    """float32 would change a large whole number, so one that meets a float is worked in float64."""
    is_large = any(term.dtype == "int64" and not (term.is_constant and abs(term.value) <= 2**24) for term in terms)
    result = _result_type(terms)
    return "float64" if result == "float32" and is_large else result


def _numeric(op: str, *operands: Term, operation: str) -> Term:
    terms = [number(term, operation) for term in operands]
    working = _working_type(terms)
    return cast(apply(op, [cast(term, working) for term in terms], working), _result_type(terms))


def _in_float64(op: str, *operands: Term, dtype: str | None = "float32") -> Term:
    """In float32, these ops would differ in the last bit between a record and a batch."""
    return cast(apply(op, [cast(number(term, op), "float64") for term in operands], "float64"), dtype)


def arithmetic(op: str, symbol: str, left: Term, right: Term) -> Term:
    left, right = dates.on_one_clock(left, right)
    result = _arithmetic(op, symbol, left, right)
    # A date and some seconds make a date.
    is_date = (op == "add" and not (left.zone and right.zone)) or (op == "subtract" and not right.zone)
    return dates.with_zone_of(result, left, right) if is_date else result


def _arithmetic(op: str, symbol: str, left: Term, right: Term) -> Term:
    if op == "add" and "string" in (left.dtype, right.dtype):
        return apply("join", [_text(left, "'+' after text"), _text(right, "'+' after text")], "string")
    if op in ("divide", "floor_divide", "modulo") and right.is_constant and not right.value:
        raise invalid_expression("this divides by zero")
    result = _result_type([number(left, symbol), number(right, symbol)])
    if op == "power":
        if result in ("int64", "float64", None) and right.is_constant and right.value in range(1, 9):
            return functools.reduce(functools.partial(arithmetic, "multiply", symbol), [left] * int(right.value), _ONE)
        return _in_float64(op, left, right)
    if op == "divide" and result == "int64":
        return _in_float64(op, left, right)
    return _numeric(op, left, right, operation=symbol)


def compare(op: str, left: Term, right: Term) -> Term:
    left, right = dates.on_one_clock(left, right)
    dates.refuse_bare_number(left, right)
    if "string" not in (left.dtype, right.dtype):
        terms = [number(left, op), number(right, op)]
        return apply(op, [cast(term, _working_type(terms)) for term in terms], "bool")
    if not {left.dtype, right.dtype} <= {"string", None}:
        raise invalid_expression(
            f"cannot compare {left.dtype} with {right.dtype}", "Quote a value to make it text, as in '1'."
        )
    if op in ("equal", "not_equal"):
        same = apply("same_text", [left, right], "bool")
        return same if op == "equal" else apply("not", [same], "bool")
    if left.is_constant and not right.is_constant:
        return compare(_MIRRORED[op], right, left)
    return compare(op, apply("text_order", [left], "int64", _literal(right, "ordering text")), constant(0))


def membership(item: Term, container: Term | list[Term]) -> Term:
    if isinstance(container, Term):
        return apply("contains", [_text(container, "'in'")], "bool", _literal(item, "'in' before text"))
    if not all(member.is_constant for member in container):
        raise invalid_expression("a list after 'in' holds only numbers or quoted text")
    if not container:
        return constant(False)
    item, *container = dates.on_one_clock(item, *container)
    for member in container:
        compare("equal", item, member)
    if item.dtype != "string":
        item = cast(number(item, "'in'"), _working_type([number(term, "'in'") for term in (item, *container)]))
    return apply("is_in", [item], "bool", tuple(member.value for member in container))


def choice(condition: Term, yes: Term, no: Term) -> Term:
    yes, no = dates.on_one_clock(yes, no)
    dtype = yes.dtype if yes.dtype == no.dtype else None
    if yes.dtype != no.dtype and yes.dtype and no.dtype:
        if "string" in (yes.dtype, no.dtype):
            raise invalid_expression(f"one branch is {yes.dtype} and the other {no.dtype}")
        dtype = _result_type([number(yes, "if"), number(no, "if")])
    chosen = apply("choose", [truth(condition, "'if'"), cast(yes, dtype), cast(no, dtype)], dtype)
    return dates.with_zone_of(chosen, yes, no)


def subscript(term: Term, index: Term) -> Term:
    if not (index.is_constant and index.dtype == "int64"):
        raise invalid_expression("an index is a whole number, as in box[0]")
    if term.shape == () or (term.shape and term.shape[0] and not -term.shape[0] <= index.value < term.shape[0]):
        raise invalid_expression(f"there is no item {index.value} in a value of shape {list(term.shape or ())}")
    return Term("item", (term,), term.dtype, term.shape and term.shape[1:], index.value, term.zone)


def _reduction(op: str, term: Term) -> Term:
    if term.shape == ():
        raise invalid_expression(f"{op}() of one value needs a tensor, such as an image or a list")
    term = number(term, f"{op}()")
    wide = cast(term, "float64") if op == "mean" or (op == "sum" and term.is_float) else term
    return cast(Term(f"reduce_{op}", (wide,), wide.dtype), "float32" if wide.dtype != term.dtype else term.dtype)


def _extreme(op: str, first: Term, *rest: Term) -> Term:
    terms = dates.on_one_clock(first, *rest)
    if not rest:
        return dates.with_zone_of(_reduction(op, first), *terms)
    of_two = functools.partial(_numeric, {"min": "minimum", "max": "maximum"}[op], operation=f"{op}()")
    return dates.with_zone_of(functools.reduce(of_two, terms), *terms)


def _dimension(name: str, axis: int, term: Term) -> Term:
    if name == "len" and term.dtype == "string" and not term.shape:
        return apply("text_length", [term], "int64")
    if term.shape is not None and len(term.shape) <= axis:
        raise invalid_expression(f"{name}() needs a tensor, but was given a value of shape {list(term.shape)}")
    if name != "len" and term.shape and any(it.has_channels_first and it.shape == term.shape for it in term.walk()):
        axis += len(term.shape) - 2
    return Term("dimension", (term,), "int64", value=axis)


def _rounding(op: str, term: Term) -> Term:
    term = number(term, f"{op}()")
    return apply(op, [term], term.dtype) if term.is_float else term


def _isnan(term: Term) -> Term:
    if term.dtype == "string":
        raise invalid_expression(
            "isnan() needs a number, but was given text", "Missing text is '', so compare with that."
        )
    return compare("not_equal", term, term)


def _float(term: Term) -> Term:
    if term.dtype == "string":
        return cast(apply("parse", [term], "float64"), "float32")
    return term if term.dtype == "float64" else cast(term, "float32")


def _int(term: Term) -> Term:
    term = apply("parse", [term], "float64") if term.dtype == "string" else number(term, "int()")
    return apply("truncate", [term], "int64") if term.dtype != "int64" else replace(term, zone=None)


def _str(term: Term) -> Term:
    if term.is_float:
        raise invalid_expression("str() of a float has no single spelling", "Round it first, as in str(int(x)).")
    if term.dtype == "bool":
        return choice(term, constant("true"), constant("false"))
    return term if term.dtype == "string" else apply("spell", [number(term, "str()")], "string")


def _replace(term: Term, old: Term, new: Term) -> Term:
    replacement = "" if new.is_constant and new.value == "" else _literal(new, "replace()")
    return apply("replace", [_text(term, "replace()")], "string", (_literal(old, "replace()"), replacement))


def _text_op(op: str) -> Callable[[Term], Term]:
    return lambda term: apply(op, [_text(term, f"{op}()")], "string")


def _text_test(op: str) -> Callable[[Term, Term], Term]:
    return lambda term, part: apply(op, [_text(term, f"{op}()")], "bool", _literal(part, f"{op}()"))


def _transcendental(op: str) -> Callable[[Term], Term]:
    return lambda term: _in_float64(op, term)


_ONE = constant(1)
FUNCTIONS: dict[str, Callable[..., Term]] = {
    **{op: _transcendental(op) for op in ("log", "log1p", "exp", "sqrt", "sin", "cos", "tanh")},
    **{op: functools.partial(_rounding, op) for op in ("floor", "ceil", "round")},
    **{op: functools.partial(_reduction, op) for op in ("mean", "sum")},
    **{op: functools.partial(_extreme, op) for op in ("min", "max")},
    **{op: _text_op(op) for op in ("lower", "upper", "strip")},
    **{op: _text_test(op) for op in ("startswith", "endswith", "contains")},
    **{part: functools.partial(dates.calendar, part) for part in dates.PARTS},
    "date": dates.literal,
    "abs": lambda term: _numeric("abs", term, operation="abs()"),
    "clip": lambda term, low, high: _extreme("min", _extreme("max", term, low), high),
    "isnan": _isnan,
    "float": _float,
    "int": _int,
    "str": _str,
    "replace": _replace,
    "len": functools.partial(_dimension, "len", 0),
    "height": functools.partial(_dimension, "height", 0),
    "width": functools.partial(_dimension, "width", 1),
}
