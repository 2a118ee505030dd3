"""The step that begins a plan whose records come one at a time from a program's data set."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from pydantic import PrivateAttr

from pipeline_cli.core.kinds import BYTES, PATH
from pipeline_cli.io.tables.table import Fetch, Table
from pipeline_cli.steps.base import Node, Scope, Step, Traits, map_traits
from pipeline_cli.steps.blocks import POSITION_MASK, Record
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordFunction, RecordKernel


class ReadRecords(Step):
    """Sets all of the source's fields from one call of the table's `fetch`.

    The data set may augment at random, so the step is not pure, and nothing after it is stored.
    """

    name = "read"
    _fetch: Fetch = PrivateAttr()

    @classmethod
    def fetching(cls, fetch: Fetch) -> ReadRecords:
        step = cls()
        step._fetch = fetch
        return step

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return replace(flow.thinned(), fits_on_index=False) if scope.skip_errors else flow

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits((), flow.schema.fields, pure=False, may_fail=True, may_drop=scope.skip_errors, costly=True)

    def lineage(self, node: Node) -> Mapping[str, frozenset[str]]:
        return {name: frozenset([name]) for name in node.written()}

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        # Which records are skipped must not depend on the fields that a pass happens to need.
        fetch, names = self._fetch, list(node.written() if node.scope.skip_errors else node.passed_on())

        def start(keys: np.ndarray) -> RecordFunction:
            positions = (keys & POSITION_MASK).tolist()

            def run(number: int, record: Record, _: Record) -> None:
                for name, array in fetch(positions[number], names).items():
                    record[name] = array if array.ndim else array[()]

            return run

        return RecordKernel(start)


def indexed_fields(table: Table, steps: Iterable[Step]) -> list[str]:
    """The columns that planning may use. A data set's files are not among them, or sizing those would read it all."""
    if table.fetch is None:
        return list(table.columns)
    files = {step.field for step in steps if isinstance(step, Decode)}
    return [name for name in table.columns if name not in files and table.fields[name].kind not in (PATH, BYTES)]
