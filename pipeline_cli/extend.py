"""The API for plugins: all that a package needs to add steps, sources, formats, kinds and previews to pipe.

A plugin names a module under the entry point `pipeline_cli.plugins`, and lists what it adds there, as in
`STEPS = [Posterize]`. docs/plugins.md is the guide. Whatever is not exported here may change in any release.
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
