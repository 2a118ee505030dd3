"""Steps that leave records out: by an expression, or because an audit found their files bad."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from pydantic import PrivateAttr

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.options import Name, option
from pipeline_cli.io.tables.columns import Dense
from pipeline_cli.steps.base import Node, Scope, Step, Traits, refuse_after_batch
from pipeline_cli.steps.blocks import OK, length
from pipeline_cli.steps.expressions.evaluation import index_column, on_block
from pipeline_cli.steps.expressions.parse import parse
from pipeline_cli.steps.expressions.terms import Term
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel


class Filter(Step):
    """Keeps the records for which an expression holds. Over a source's columns, the count stays exact."""

    name = "filter"
    effect = "filter"
    main = "where"
    selects_records = True

    where: Name = option("An expression that is true or false for each record.")

    def _term(self, flow: Flow) -> Term:
        try:
            term = parse(self.where, flow.schema)
            if term.dtype not in ("bool", None) or term.shape:
                raise SpecError("invalid-expression", "a filter needs one true or false per record", "Compare a value.")
        except SpecError as error:
            raise error.under("where") from None
        return term

    def keep(self, flow: Flow) -> np.ndarray | None:
        column = index_column(self._term(flow), flow)
        answers = column() if column else None
        return answers.whole() if isinstance(answers, Dense) else None

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        refuse_after_batch(self, flow)
        keep = self.keep(flow)
        if keep is None:
            return replace(flow.thinned(), fits_on_index=False)
        return replace(flow.keeping(keep), fit_rows=flow.fit_rows[keep[flow.fit_rows]])

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("filter", self._term(flow).fields, takes="batch", may_drop=True)

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        term = self._term(node.before)
        return BlockKernel(lambda block, _: {OK: on_block(term, block, length(block))})


class LeaveOutUnreadable(Step):
    """Stands before a decode whose bad files an audit has found, which makes the count exact."""

    name = "leave_out_unreadable"
    _keep: np.ndarray = PrivateAttr()

    @classmethod
    def keeping(cls, keep: np.ndarray) -> LeaveOutUnreadable:
        step = cls()
        step._keep = keep
        return step

    def keep(self, flow: Flow) -> np.ndarray:
        return self._keep

    def fingerprint(self) -> object:
        return [self.name, np.flatnonzero(~self._keep).tolist()]

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return flow if self._keep.all() else flow.keeping(self._keep)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return Traits("filter", takes="batch", may_drop=True)
