"""The step that gives each window what its forecast's error is divided by in `mase`."""

from __future__ import annotations

from collections.abc import Sequence

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Name, option
from pipeline_cli.modalities.time.steps.window import naive_error_column
from pipeline_cli.steps.base import Node, Scope, Step, Traits, map_traits
from pipeline_cli.steps.blocks import KEY, POSITION_MASK
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import BlockKernel


class NaiveError(Step):
    """Gives each window its series' mean absolute change over a season. `train` adds it, and `mase` divides by it.

    That is taken from the series' rows in the splits before, or from its own split's if those give none or 0. Before
    those, the change over one step stands in. It is 0 for a constant series, which `mase` leaves out.
    """

    name = "naive_error"
    main = "field"

    field: Name = option("The `target` of a `window`.")
    output: Name = option("The field to set.", "naive_error")

    def adds(self) -> Sequence[str]:
        return [self.output]

    @property
    def futures(self) -> Sequence[str]:
        return [self.output]

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        column = flow.index.get(naive_error_column(self.field))
        if column is None and flow.index:
            message = f"'{self.field}' is not a number that an earlier `window` has as its target"
            raise SpecError("invalid-value", message, at=("field",))
        return flow.writing({self.output: Field("float32", ())}, column and {self.output: column})

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits([], [self.output], takes="batch", looks_up=frozenset([naive_error_column(self.field)]))

    def kernel(self, node: Node, seed: int) -> BlockKernel:
        take = node.before.index[naive_error_column(self.field)]().take
        return BlockKernel(
            lambda block, _: {self.output: take(block[KEY].ravel() & POSITION_MASK).reshape(block[KEY].shape)}
        )
