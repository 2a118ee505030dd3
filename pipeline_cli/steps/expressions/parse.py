"""From an expression's text to its typed tree. The text is parsed, and never run."""

from __future__ import annotations

import ast
import functools
import inspect
import itertools
import keyword
import re
import warnings

from pipeline_cli.core import limits
from pipeline_cli.core.fields import Schema
from pipeline_cli.core.wording import alternatives, counted, quoted
from pipeline_cli.steps.expressions import typing_rules as rules
from pipeline_cli.steps.expressions.dates import QUOTE_HINT
from pipeline_cli.steps.expressions.terms import Term, apply, constant, invalid_expression

_ARITHMETIC = {
    ast.Add: ("add", "'+'"), ast.Sub: ("subtract", "'-'"), ast.Mult: ("multiply", "'*'"), ast.Div: ("divide", "'/'"),
    ast.FloorDiv: ("floor_divide", "'//'"), ast.Mod: ("modulo", "'%'"), ast.Pow: ("power", "'**'"),
}  # fmt: skip
_COMPARISONS = {
    ast.Eq: "equal", ast.NotEq: "not_equal", ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater",
    ast.GtE: "greater_equal",
}  # fmt: skip
_WORDS = {"true": True, "false": False, "nan": float("nan")}


def parse(text: str, schema: Schema) -> Term:
    """Raises SpecError for text that is not an expression over these fields."""
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise invalid_expression(f"the expression is over the limit of {limits.EXPRESSION_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(" ".join(text.strip().splitlines()), mode="eval")
    except (SyntaxError, ValueError) as error:
        hint = "Compare with ==, and name an awkward field as col('capital-gain')."
        if re.search(r"(?<!['\"])\b\d{4}-\d\d-\d\d", text):
            hint = QUOTE_HINT
        raise invalid_expression(f"cannot read {quoted(text)}: {getattr(error, 'msg', error)}", hint) from None
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    return _Parser(schema, text).term(tree.body, 0)


def field_term(field: str) -> str:
    """How an expression names the field."""
    return field if field.isidentifier() and not keyword.iskeyword(field) else f"col({field!r})"


def presence_test(field: str, *, is_text: bool) -> str:
    """An expression that holds where the field is not missing."""
    name = field_term(field)
    return f"{name} != ''" if is_text else f"not isnan({name})"


def finite_test(field: str) -> str:
    """An expression that holds where a number is neither missing nor infinite."""
    return f"abs({field_term(field)}) < 1e999"


def _too_deep() -> Exception:
    return invalid_expression(f"the expression nests deeper than the limit of {limits.EXPRESSION_DEPTH}")


class _Parser:
    def __init__(self, schema: Schema, text: str) -> None:
        self._schema, self._text = schema, text

    def term(self, node: ast.expr, depth: int) -> Term:
        if depth > limits.EXPRESSION_DEPTH:
            raise _too_deep()
        inner = functools.partial(self.term, depth=depth + 1)
        match node:
            case ast.Constant(value):
                return constant(value)
            case ast.Name(name) if name in _WORDS and name not in self._schema.fields:
                return constant(_WORDS[name])
            case ast.Name(name) | ast.Call(ast.Name("col"), [ast.Constant(str(name))], []):
                return self._field(name)
            case ast.Attribute() if (dotted := _dotted(node)) in self._schema.fields:
                return self._field(dotted)
            case ast.UnaryOp(ast.USub(), ast.Constant(int(value) | float(value))):
                return constant(-value)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                factor = constant(-1 if isinstance(sign, ast.USub) else 1)
                return rules.arithmetic("multiply", "a sign", inner(operand), factor)
            case ast.UnaryOp(ast.Not(), operand):
                return apply("not", [rules.truth(inner(operand), "'not'")], "bool")
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return rules.arithmetic(*_ARITHMETIC[type(op)], inner(left), inner(right))
            case ast.BoolOp(op, values):
                name = "and" if isinstance(op, ast.And) else "or"
                return _chained(name, [rules.truth(inner(value), f"'{name}'") for value in values])
            case ast.Compare(left, ops, rights):
                pairs = zip(ops, itertools.pairwise([left, *rights]), strict=True)
                return _chained("and", [self._comparison(op, *pair, depth + 1) for op, pair in pairs])
            case ast.IfExp(test, yes, no):
                return rules.choice(inner(test), inner(yes), inner(no))
            case ast.Subscript(value, index):
                return rules.subscript(inner(value), inner(index))
            case ast.Call(ast.Name(name), args, []):
                return self._call(name, args, depth + 1)
        hint = "Use and/or for & and |, and functions for methods: lower(x), not x.lower()."
        raise invalid_expression(
            f"{quoted(self._text)} uses syntax that expressions do not have ({type(node).__name__})", hint
        )

    def _field(self, name: str) -> Term:
        if name not in self._schema.fields and not self._schema.open:
            for awkward in self._schema.fields:
                if awkward.startswith(name) and awkward in self._text and not awkward.isidentifier():
                    raise invalid_expression(f"'{awkward}' is not a plain name", f"Write it as col('{awkward}').")
        field = self._schema.need(name)
        return Term("field", (), field.dtype, field.shape, name, field.zone, field.has_channels_first)

    def _comparison(self, op: ast.cmpop, left: ast.expr, right: ast.expr, depth: int) -> Term:
        if type(op) in _COMPARISONS:
            return rules.compare(_COMPARISONS[type(op)], self.term(left, depth), self.term(right, depth))
        if not isinstance(op, ast.In | ast.NotIn):
            raise invalid_expression("expressions have no 'is'", "Use ==, or isnan(x) for a missing number.")
        if isinstance(right, ast.List | ast.Tuple | ast.Set):
            found = rules.membership(self.term(left, depth), [self.term(item, depth) for item in right.elts])
        else:
            found = rules.membership(self.term(left, depth), self.term(right, depth))
        return found if isinstance(op, ast.In) else apply("not", [found], "bool")

    def _call(self, name: str, args: list[ast.expr], depth: int) -> Term:
        if name == "col":
            raise invalid_expression("col() takes a field's name in quotes")
        if name not in rules.FUNCTIONS:
            raise invalid_expression(
                f"there is no function '{name}'", alternatives(name, sorted(rules.FUNCTIONS), "functions")
            )
        terms = [self.term(arg, depth) for arg in args]
        try:
            inspect.signature(rules.FUNCTIONS[name]).bind(*terms)
        except TypeError:
            raise invalid_expression(f"{name}() cannot take {counted(len(terms), 'argument')}") from None
        return rules.FUNCTIONS[name](*terms)


def _chained(op: str, terms: list[Term]) -> Term:
    return functools.reduce(lambda a, b: apply(op, [a, b], "bool"), terms)


def _dotted(node: ast.expr) -> str:
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(names)])
