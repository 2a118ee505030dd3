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

    The function may return:

    - A list of dicts, a DataFrame, or anything with `len` and `[i]`, such as a PyTorch data set. It is read by
      position. As a part of another source, a data set is read once into the store.
    - A generator, or any other iterable of dicts or of DataFrames. It is read once into the store, in flat memory, and
      is then counted, split, shuffled and resumed as a file is.
    - A mapping from split name to any of these.

    Values may be numbers, text, bytes, lists, arrays, tensors, dates, paths and PIL images. Each column of an iterable
    is typed from all of its values. An exception, or a call of `sys.exit`, is reported with its own file and line. With
    `--format json`, what the function prints goes to standard error.

    An iterable must end. It is refused once it has given more than the store's budget, or 1 GB with the store off. Each
    process of a job calls the function for itself, so seed whatever it draws.

    `pipe validate` runs no code, so it checks the spec without its data unless it has `--trust-code`. `run`, `lock` and
    `audit` read all of a data set first, and keep only a hash of each array. An array that differs between two
    readings, as with random augmentation, is left out of the hashes with a warning.

    A run keeps a signed copy of the module, and `evaluate` calls that copy. So name the function's files in `args`, and
    not from `__file__`. A `${VAR}` in `args` is saved as it is written. `predict` takes a table file, and does not call
    the function.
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

        function, args = load_function(self.function, self.folder), with_values(self.args)
        try:
            records = function(**args)
        except USER_FAILURES as error:
            message = f"{self.function} raised {describe_failure(error)}"
            raise SpecError("function-error", message, at=("function",)) from None
        options = {name: getattr(self, name) for name in ObjectSource.model_fields if name != "type"}
        return Data.of(records, options, returned_by=self.function).read_table(context)
