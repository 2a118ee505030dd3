"""The options for a program's own objects, whether `load` is given them or a function returns them."""

from __future__ import annotations

from pipeline_cli.core.options import DistinctNames, Natural, option
from pipeline_cli.sources.base import Source
from pipeline_cli.sources.reading.declared import DeclaredColumn


class DataColumn(DeclaredColumn):
    """How to read one field of a program's data."""

    shape: list[Natural | None] | None = option("Its dimensions in one record; `null` for one that varies.", None)


class ObjectSource(Source):
    """The base class of the sources whose records are Python objects."""

    columns: dict[str, DataColumn] = option("The dates in a table, or a data set's types and shapes.", {})
    names: DistinctNames | None = option("Where a record is a tuple, the field for each of its items.", None)
    thread_safe: bool = option("Promise that several threads may read the data set at once.", False)
