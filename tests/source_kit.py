"""Reads a source's table directly, with no graph."""

import numpy as np

from pipeline_cli import PipeError
from pipeline_cli.sources import Reading, parse_source
from pipeline_cli.store.shelf import Store


def read(source, **reading):
    return parse_source(source).read(Reading(Store.from_environment(), **reading))


def values(source, **reading):
    """Each field's values, as Python objects."""
    table = read(source, **reading)
    assert reading.get("tolerant") or not table.faults, table.faults
    found = {name: table.columns[name].take(np.arange(table.length)).tolist() for name in table.fields}
    return {name: [it.decode() if isinstance(it, bytes) else it for it in cells] for name, cells in found.items()}


def refusal(source):
    """The first fault, whether it stops the reading or costs one record."""
    try:
        return read(source).faults[0]
    except PipeError as error:
        return error.diagnostics[0]
