"""The typed tree of an expression. Every cast is explicit, so that evaluators need no rules of their own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import shape_text
from pipeline_cli.core.kinds import Shape

# Text that float() reads; anything else gives NaN.
NUMBER = r"[ \t]*[-+]?(?:[0-9]{1,24}\.?[0-9]{0,24}|\.[0-9]{1,24})(?:[eE][-+]?[0-9]{1,3})?[ \t]*"


@dataclass(frozen=True, eq=False)
class Term:
    """A node of an expression: an operation on its arguments, with the type and shape of its result."""

    op: str
    args: tuple[Term, ...]
    # None where a field's type is not known yet.
    dtype: str | None
    shape: Shape | None = ()
    # A field's name, a constant, or the op's fixed argument.
    value: Any = None
    # For a date, its time zone. A literal that names none has "", and takes the zone of what it meets.
    zone: str | None = None
    # For a field, whether it ends in [channels, height, width].
    has_channels_first: bool = False

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and "float" in self.dtype

    def walk(self) -> list[Term]:
        """Each distinct term, its arguments before it."""
        order: dict[Term, None] = {}
        pending = [(self, False)]
        while pending:
            term, expanded = pending.pop()
            if expanded:
                order[term] = None
            elif term not in order:
                pending += [(term, True), *((arg, False) for arg in term.args)]
        return list(order)

    @property
    def fields(self) -> frozenset[str]:
        return frozenset(term.value for term in self.walk() if term.op == "field")

    def evaluate(self, ops: Mapping[str, Callable[..., Any]]) -> Any:
        """Each op is called with its term, and then the values of its arguments."""
        values: dict[Term, Any] = {}
        for term in self.walk():
            values[term] = ops[term.op](term, *(values[arg] for arg in term.args))
        return values[self]


def invalid_expression(message: str, hint: str | None = None) -> SpecError:
    return SpecError("invalid-expression", message, hint)


def constant(value: object) -> Term:
    dtypes = {bool: "bool", int: "int64", float: "float32", str: "string"}
    if type(value) not in dtypes:
        raise invalid_expression(
            f"{value!r} is not a number, text, True or False", "Test for a missing number with isnan()."
        )
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise invalid_expression(f"{value} does not fit in int64")
    return Term("constant", (), dtypes[type(value)], value=value)


def cast(term: Term, dtype: str | None) -> Term:
    if dtype is None or term.dtype in (dtype, None):
        return term
    if term.is_constant and "float" in dtype:
        # The literal keeps all its digits until its type is settled.
        return Term("constant", (), dtype, value=float(term.value))
    return Term("cast", (term,), dtype, term.shape)


def apply(op: str, args: list[Term], dtype: str | None, value: Any = None) -> Term:
    """An elementwise op. A single value may stand beside a tensor."""
    if any(arg.shape is None for arg in args):
        return Term(op, tuple(args), dtype, None, value)
    shapes = [arg.shape for arg in args if arg.shape]
    sizes = [{size for size in axis if size} for axis in zip(*shapes, strict=False)]
    if len({len(shape) for shape in shapes}) > 1 or any(len(axis) > 1 for axis in sizes):
        raise SpecError("shape-mismatch", f"cannot combine the shapes {' and '.join(map(shape_text, shapes))}")
    shape = tuple(min(axis, default=None) for axis in sizes)
    lined_up = [
        Term("expand", (arg,), arg.dtype, shape) if shape and not arg.shape and arg.fields else arg for arg in args
    ]
    return Term(op, tuple(lined_up), dtype, shape, value)
