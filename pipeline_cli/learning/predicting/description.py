"""Describes the records that `Predictor.answer` takes and the rows that it gives, as a server publishes them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.core.kinds import DATE, Shape
from pipeline_cli.learning.predicting.answers import json_cell
from pipeline_cli.learning.predicting.booleans import known_words
from pipeline_cli.learning.predicting.future import step_columns
from pipeline_cli.learning.predicting.options import PLAIN, PredictOptions
from pipeline_cli.learning.predicting.parts import part_columns
from pipeline_cli.learning.predicting.predictor import Predictor
from pipeline_cli.learning.predicting.rows import answer_columns
from pipeline_cli.learning.runs.parts import array_output
from pipeline_cli.learning.tasks.base import Cells
from pipeline_cli.sources.objects.values import file_format_for

InputType = Literal["number", "integer", "boolean", "string", "date", "file"]
OutputType = Literal["number", "integer", "boolean", "string", "array"]
_OUTPUT_TYPES: dict[type, OutputType] = {bool: "boolean", int: "integer", str: "string"}


@dataclass(frozen=True)
class InputField:
    """A field of a record. Unless it is a file or a date, its value may be None."""

    name: str
    type: InputType
    # With None for a size that varies. For the type `file`, that of a list of files.
    shape: Shape
    # The format of the file that it holds, or that may stand for its array.
    file: str | None
    required: bool
    # The values that training had, if they are categories. Others are allowed.
    categories: tuple[str, ...]


@dataclass(frozen=True)
class OutputColumn:
    """A column of the rows. Any of its cells may be None."""

    name: str
    type: OutputType
    # For an array, what makes a file's content of it, and the type of that file.
    encode: Callable[[np.ndarray], bytes] | None = None
    media_type: str | None = None


def input_fields(predictor: Predictor) -> list[InputField]:
    """For records that must open no path. Raises PipeError if the run cannot take those."""
    preparation, files = predictor.preparation(for_requests=True), predictor.planner.files
    described = []
    for name, field in preparation.reader.record_fields.items():
        format = files[name].step.file_format if name in files else file_format_for(field)
        kind = "file" if name in files else _input_type(field)
        words = known_words(predictor.run, name) if kind == "string" else []
        is_required = name in preparation.reader.required
        file = format.name if format else None
        described.append(InputField(name, kind, field.shape or (), file, is_required, tuple(filter(None, words))))
    return described


def _input_type(field: Field) -> InputType:
    if field.kind == DATE:
        return "date"
    if field.dtype == "bool":
        return "boolean"
    return "string" if field.is_text else "integer" if field.is_integer else "number"


def output_columns(predictor: Predictor, options: PredictOptions = PLAIN) -> list[OutputColumn]:
    """Without the fields that are kept. Raises PipeError for an option that the run cannot give."""
    decoding, tasks = predictor.decoding, predictor.tasks
    outline, whole = predictor.planner.outline, array_output(tasks[0])
    expanding = [node for node in outline.nodes if node.traits.kind == "expand"]
    is_joined = whole is not None and whole.joiner(outline, tasks[0]) is not None
    places = ["row", *part_columns(expanding[:-1] if is_joined else expanding)]
    columns = [OutputColumn(name, "integer") for name in places]
    # The cells of one made-up output show the types.
    additions = predictor.additions(options)
    outputs = additions.placeholders(tasks, 1)
    answers: list[tuple[str, Cells]]
    if options.future:
        forecaster = predictor.forecaster
        columns, answers = [], [(name, [cell]) for name, cell in forecaster.example.items()]
        answers += step_columns(tasks, outputs, forecaster.horizon, options, additions)
    else:
        answers = answer_columns(tasks, outputs, options, additions)
    for name, [cell, *_] in answers:
        if name in decoding.arrays:
            arrays = decoding.arrays[name][1]
            columns.append(OutputColumn(name, "array", arrays.encoded, arrays.media_type))
        else:
            example: Any = decoding.classes[name][cell] if name in decoding.classes else json_cell(cell)
            columns.append(OutputColumn(name, _OUTPUT_TYPES.get(type(example), "number")))
    return columns
