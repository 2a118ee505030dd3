"""The tables and charts that a task can put in a report, as plain data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

# Classes in a confusion matrix, whose cells must stay legible.
_MOST_CLASSES_DRAWN = 25
# Rows in a table of classes, which keeps the report small.
_MOST_CLASSES_LISTED = 200


@dataclass(frozen=True)
class Listing:
    """A table of text."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    # A colour for each row.
    swatches: Sequence[str] = ()


@dataclass(frozen=True)
class Matrix:
    """A confusion matrix: a row for each true class, and a column for each predicted one."""

    names: Sequence[str]
    # Each cell is its text, its share of its row, and whether it is on the diagonal.
    cells: Sequence[Sequence[tuple[str, float, bool]]]
    note: str = ""


@dataclass(frozen=True)
class Scatter:
    """A chart of points."""

    title: str
    x_label: str
    # Pairs of x and y.
    points: Sequence[Sequence[float]]


@dataclass(frozen=True)
class Section:
    """One task's part of the report."""

    title: str
    parts: Sequence[Listing | Matrix | Scatter]


class Observer(Protocol):
    """Gathers a task's section from a split's batches, in bounded memory."""

    def add(self, positions: np.ndarray, targets: np.ndarray, outputs: np.ndarray) -> None: ...

    def section(self) -> Section: ...


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def share(part: float, whole: float = 1) -> str:
    return f"{part / whole:.1%}" if whole else "\N{EN DASH}"


def margins(confusion: Counter[tuple[int, int]], classes: int) -> np.ndarray:
    """For each class, how many were rightly given it, how many were given it, and how many have it."""
    counts = np.zeros((3, classes), np.int64)
    for (actual, predicted), count in confusion.items():
        if actual == predicted:
            counts[0, actual] += count
        counts[1, predicted] += count
        counts[2, actual] += count
    return counts


def per_class(
    header: tuple[str, str], names: Sequence[str], counts: np.ndarray, more: Mapping[str, Sequence[str]] | None = None
) -> Listing:
    """From the counts of `margins`. With many classes, only the weakest."""
    right, predicted, actual = counts
    listed = np.arange(len(names))
    if len(names) > _MOST_CLASSES_LISTED:
        # Classes that no record has come last.
        strengths = np.where(actual, right / np.maximum(predicted + actual, 1), 2)
        listed = np.argsort(strengths, kind="stable")[:_MOST_CLASSES_LISTED]

    def row(n: int) -> list[str]:
        precision, recall = share(right[n], predicted[n]), share(right[n], actual[n])
        f1 = share(2 * right[n], predicted[n] + actual[n] if actual[n] else 0)
        return [names[n], f"{actual[n]:,}", precision, recall, f1, *(cells[n] for cells in (more or {}).values())]

    rows = list(map(row, listed.tolist()))
    note = f"The {len(rows)} with the lowest F1." if len(rows) < len(names) else ""
    return Listing([*header, "precision", "recall", "F1", *(more or ())], rows, note)


def confusion_matrix(confusion: Counter[tuple[int, int]], names: Sequence[str], *, as_shares: bool = False) -> Matrix:
    """With many classes, only those that are confused most."""
    right, predicted, actual = margins(confusion, len(names))
    drawn = sorted(np.argsort(2 * right - predicted - actual, kind="stable")[:_MOST_CLASSES_DRAWN].tolist())

    def cell(row: int, column: int) -> tuple[str, float, bool]:
        count = confusion[row, column]
        part = count / max(actual[row], 1)
        if as_shares:
            return (f"{part:.0%}", part, row == column) if part >= 0.005 else ("", 0, False)
        return f"{count:,}" if count else "", part, row == column

    note = f"The {len(drawn)} classes that are confused most." if len(drawn) < len(names) else ""
    return Matrix([names[index] for index in drawn], [[cell(a, b) for b in drawn] for a in drawn], note)
