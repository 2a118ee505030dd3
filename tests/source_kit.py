"""Reads a source's table directly, with no graph."""

import numpy as np

from pipeline_cli import PipeError
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.io.locations.lookup_cache import reset_lookup_cache
from pipeline_cli.io.store.store import Store
from pipeline_cli.io.tables.tensors import parse
from pipeline_cli.sources.base import ReadContext, parse_source


def read(source, **reading):
    store = Store.from_environment()
    reset_lookup_cache(store)
    return parse_source(source).read(ReadContext(store, **reading))


def values(source, **reading):
    """Each field's values, as Python objects."""
    table = read(source, **reading)
    assert reading.get("tolerant") or not table.faults, table.faults
    found = {name: table.all_values(name).tolist() for name in table.fields}
    return {
        name: [cell.decode(errors="surrogateescape") if isinstance(cell, bytes) else cell for cell in cells]
        for name, cells in found.items()
    }


def _plain(value):
    """Adding zero makes minus zero plain."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    return value.dtype, (value + 0 if value.dtype.kind == "f" else value).tolist()


def everything(source):
    """All that can be seen of a reading, to compare two ways to read."""
    try:
        table = read(source, tolerant=True)
    except PipeError as error:
        return error.diagnostics
    except SpecError as spec_error:
        return spec_error.message
    cells = {name: table.all_values(name) for name in table.columns}
    cells = {name: column if table.fields[name].is_static else map(parse, column) for name, column in cells.items()}
    cells = {name: repr(list(map(_plain, column))) for name, column in cells.items()}
    return list(table.fields.items()), cells, table.origins.rows().tolist(), table.faults, table.remarks


def refusal(source):
    """The first fault, whether it stops the reading or costs one record."""
    try:
        return read(source).faults[0]
    except PipeError as error:
        return error.diagnostics[0]
