"""Takes a few values of a column, from which `pipe init` and the layouts tell what it holds."""

from __future__ import annotations

import numpy as np

from pipeline_cli.io.tables.columns import is_missing
from pipeline_cli.io.tables.table import Table

# Each may be a file to fetch, so they are few.
_VALUES_SAMPLED = 16


def sample_rows(table: Table, field: str, rows: np.ndarray) -> np.ndarray:
    """A few of the rows that have a value, evenly spread."""
    rows = rows[~is_missing(table.columns[field], rows)]
    return rows[:: max(1, len(rows) // _VALUES_SAMPLED)]


def sample_paths(table: Table, field: str, rows: np.ndarray) -> list[str]:
    """The values of those rows, as paths with forward slashes."""
    values = (str(table.value(field, row)) for row in sample_rows(table, field, rows))
    return [value.replace("\\", "/").replace("\0", "") for value in values]
