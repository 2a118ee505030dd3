"""What the data looks like: its classes, its gaps and its image sizes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.wording import listing, quoted
from pipeline_cli.io.tables.columns import is_missing
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.supervision.classes import ClassCounts


def absent_classes(balance: ClassCounts, label: str | None) -> Iterator[Diagnostic]:
    for split in next(iter(balance.values()), ()):
        if absent := [quoted(name) for name, counts in balance.items() if not counts[split]]:
            message = f"{split} has no record whose '{label}' is {listing(absent)}"
            yield Diagnostic(
                "class-absent", message, hint="Stratify the split, or mend the labels.", severity="warning"
            )


def missing_values(table: Table) -> dict[str, int]:
    rows = np.arange(table.length)
    scalars = [name for name, field in table.fields.items() if field.shape == ()]
    counts = {name: int(is_missing(table.columns[name], rows).sum()) for name in scalars}
    return {name: count for name, count in counts.items() if count}


def image_sizes(sizes: Counter[tuple[int, int]]) -> dict[str, Any] | None:
    if not sizes:
        return None
    by_area = sorted(sizes, key=lambda size: size[0] * size[1])
    commonest = [{"size": size, "count": count} for size, count in sizes.most_common(5)]
    return {
        "count": sizes.total(),
        "distinct": len(sizes),
        "smallest": by_area[0],
        "largest": by_area[-1],
        "commonest": commonest,
    }
