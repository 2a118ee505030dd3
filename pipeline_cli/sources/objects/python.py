"""The `python` source, whose records come from a function of the user's."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.markers import PathOption
from pipeline_cli.core.options import FunctionName, option
from pipeline_cli.core.variables import with_values
from pipeline_cli.io.tables.table import Table
from pipeline_cli.sources.base import ReadContext
from pipeline_cli.sources.objects.options import ObjectSource
from pipeline_cli.steps.base import UserFunction
from pipeline_cli.steps.computed.user_code import USER_FAILURES, describe_failure, load_function


class PythonSource(ObjectSource):
    """The records that your function returns or yields. It is called each time that the data is opened.

    A sequence of dicts is read by position. Any other iterable, such as a generator, is read once into the store. It
    may also return a table, or a mapping from split name to any of these.
    """

    type: Literal["python"]
    function: FunctionName = option("`module:name`. It returns the records, or yields them.")
    args: dict[str, Any] = option("Keyword arguments for the function.", {})
    folder: Annotated[str | None, PathOption(on_disk=True, implied_by="function")] = option(
        "Where to look for the module first. By default, beside the spec.", None
    )

    @property
    def user_function(self) -> UserFunction:
        return UserFunction(self.function, self.folder)

    def read_table(self, context: ReadContext) -> Table:
        # This imports pyarrow, which `validate --no-data` does without.
        from pipeline_cli.sources.objects.source import Data

        try:
            function, args = load_function(self.function, self.folder), with_values(self.args)
        except SpecError as error:
            raise error.under("function") from None
        try:
            records = function(**args)
        except USER_FAILURES as error:
            message = f"{self.function} raised {describe_failure(error)}"
            raise SpecError("function-error", message, at=("function",)) from None
        options = {name: getattr(self, name) for name in ObjectSource.model_fields if name != "type"}
        return Data.of(records, options, returned_by=self.function).read_table(context)
