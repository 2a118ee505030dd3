"""`pipeline_cli.extend` is the API for plugins. Whatever it does not export may change in any release.

A plugin names a module under the entry point `pipeline_cli.plugins`, and lists what it adds there, in `STEPS`,
`SOURCES`, `FORMATS`, `KINDS` or `PREVIEWS`. docs/plugins.md is the guide. Leave pipe out of the package's dependencies,
since its users may have either distribution. Rules, audit checks, `init` layouts, tasks and learners go through the
same registry, but their base classes are not yet public.

The store's key covers a plugin's version and its code, so an edit is never served old results. A plugin that fails at
import, or that takes a name which is in use, is named in a warning, and only the specs that use it stop.

### A plugin's step

- A step is a Pydantic model. `option(description, default, ...)` declares an option, which is required if it has no
  default, and takes Pydantic's limits, such as `gt`. `main = "limit"` makes `clip: 5` stand for that option.
  `Annotated[str, PathOption()]` makes a path count from the spec's folder.
- With no `fields`, an `ArrayStep` takes the images. `apply` is called on any thread, and an exception in it is reported
  with the record's file and row. `field_after` returns `Field(dtype, shape)`, with None for a size that varies, or
  raises `SpecError(code, message, hint)`.
- `chance: 0.2` applies an `ArrayStep`, or a map with `random=True` among its traits, to a fifth of the records, and by
  default in `train` alone. A step that declares an option of that name applies it itself.
- In `infer`, `flow.schema.need(name)` raises the error for an unknown field.
- In `traits`, a field that is not in `reads` may be absent. `costly=True` makes the result worth storing, and
  `may_fail=True` says that some value may raise.
- A `RecordKernel`'s `start` gets the keys of a block of records, and returns a function to call for each. That gets the
  record's number in the block, the record, whose fields it assigns, and `buffers`, any arrays of the batch that it may
  write a field into to save a copy.
- `BlockKernel(run)` needs `takes="batch"` among the traits. `run(block, allocate)` returns the fields that it writes.

### A plugin's source, format or preview

- `suffixes` are the files that a `RecordSource` takes from a folder. With `claimed_suffixes` too, `pipe init` and `pipe
  predict` choose the source by a file's name. A `RecordError` that is yielded is one bad record, and one that is raised
  gives up the rest of the file.
- A `FileFormat` that reads another part of a file in each epoch, as video does, also gives `draws` and `random_reader`.
- A plugin's `Preview` comes before a built-in one. Its looks are data and never HTML, so pipe escapes their text and
  cuts them to size. They are `Picture(image, frames, legend)` of PIL images, `Sound(samples, rate)`, of which ten
  seconds are played, `Text([(piece, style), ...])`, with the styles `plain`, `marked`, `faint` and `label`, and
  `Line(values, future)`. An exception in `looks` becomes a note on that record's card.
"""

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Count, Field, Schema
from pipeline_cli.core.kinds import Kind
from pipeline_cli.core.markers import PathOption
from pipeline_cli.core.options import option
from pipeline_cli.learning.reports.looks import Line, Look, Picture, Sound, Text
from pipeline_cli.learning.reports.previews import Preview, Sample
from pipeline_cli.sources.records import RecordSource
from pipeline_cli.steps.array_step import ArrayStep
from pipeline_cli.steps.base import Node, Scope, Step, Traits, map_traits
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.formats.base import FileFormat
from pipeline_cli.steps.kernels import BlockKernel, RecordError, RecordKernel
from pipeline_cli.steps.randomness import drawing
from pipeline_cli.tools.step_check import check_step

__all__ = [
    "ArrayStep", "BlockKernel", "Count", "Field", "FileFormat", "Flow", "Kind", "Line", "Look", "Node", "PathOption",
    "Picture", "Preview", "RecordError", "RecordKernel", "RecordSource", "Sample", "Schema", "Scope", "Sound",
    "SpecError", "Step", "Text", "Traits", "check_step", "drawing", "map_traits", "option",
]  # fmt: skip
