"""Describes a server in OpenAPI 3.1, with the fields and the columns of its run."""

from __future__ import annotations

import contextlib
from typing import Any

from pipeline_cli.core.diagnostics import PipeError
from pipeline_cli.core.installation import own_version
from pipeline_cli.learning.predicting.description import InputField, OutputColumn, input_fields, output_columns
from pipeline_cli.learning.predicting.options import PredictOptions
from pipeline_cli.learning.predicting.predictor import Predictor
from pipeline_cli.tools.serve import limits
from pipeline_cli.tools.serve.bodies import FORM, is_list, whole_body_field
from pipeline_cli.tools.serve.options import option_schemas
from pipeline_cli.tools.web.errors import JSON

Schema = dict[str, Any]
_BINARY = {"type": "string", "format": "binary"}
# A field's known values are given as examples, up to this many.
_MOST_EXAMPLES = 20
_REFUSALS = {
    "400": "The body or an option cannot be read.",
    "413": "The body is past a limit.",
    "422": "A record is bad. The error gives its number, from 1, and its field.",
    "503": "The queue is full. Try again after Retry-After seconds.",
    "default": "The request is refused for another reason.",
}


def description(predictor: Predictor, *, has_token: bool) -> Schema:
    fields, columns = input_fields(predictor), output_columns(predictor)
    records = {"type": "array", "items": _named("Record"), "minItems": 1, "maxItems": limits.RECORDS}
    required = [field.name for field in fields if field.required]
    bodies = {JSON: _object({"records": records}), FORM: _object({it.name: _part(it) for it in fields}, required)}
    if whole := whole_body_field(fields):
        bodies |= {"application/octet-stream": _BINARY} if whole.file else {"text/plain": {"type": "string"}}
    replies = {JSON: _object({"predictions": {"type": "array", "items": _named("Prediction")}})}
    replies |= {column.media_type: _BINARY for column in columns if column.media_type}
    refusal = {JSON: _object({"errors": {"type": "array", "items": _named("Error")}})}
    predict = {
        "operationId": "predict",
        "summary": "Predict records",
        "parameters": [{"name": name, "in": "query", "schema": it} for name, it in option_schemas().items()],
        "requestBody": {"required": True, **_content("The records.", bodies)},
        "responses": {
            "200": _content("Their predictions, in order.", replies),
            **{status: _content(meaning, refusal) for status, meaning in _REFUSALS.items()},
        },
    }
    health = {"200": _content("The model is ready.", {JSON: _object({"status": {"const": "ready"}})})}
    metrics = {"200": _content("Counts, latency and drift, for Prometheus.", {"text/plain": {"type": "string"}})}
    text = {"type": "string"}
    error = {"code": text, "message": text, "hint": text, "record": {"type": "integer"}, "field": _or_null(text)}
    cells = {column.name: _cell(column) for column in columns}
    prediction = _object(_added_cells(predictor) | cells, list(cells))
    return {
        "openapi": "3.1.0",
        "info": {"title": f"Predicts {', '.join(task.field for task in predictor.tasks)}", "version": own_version()},
        "security": [{"token": []}] if has_token else [],
        "paths": {
            "/predict": {"post": predict},
            "/health": {"get": {"operationId": "health", "security": [], "responses": health}},
            "/metrics": {"get": {"operationId": "metrics", "responses": metrics}},
        },
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": {
                "Record": _object({field.name: _value(field) for field in fields}, required),
                "Prediction": {**prediction, "additionalProperties": {"description": "The columns that options add."}},
                "Error": _object(error, ["code", "message"]),
            },
        },
    }


def _added_cells(predictor: Predictor) -> Schema:
    """The columns that the run can give with `interval` or `explain`."""
    cells: Schema = {}
    for options in (PredictOptions(interval=0.5), PredictOptions(explain=True)):
        with contextlib.suppress(PipeError):
            cells |= {column.name: _cell(column) for column in output_columns(predictor, options)}
    return cells


def _value(field: InputField) -> Schema:
    """As JSON has it, where null is a missing value."""
    schema: Schema
    file: Schema = {"type": "string", "contentEncoding": "base64", "description": f"A file's content: {field.file}."}
    if field.type == "file":
        schema = file
    elif field.type == "date":
        schema = {"type": "string", "description": "A date, as the run's data or ISO 8601 writes it."}
    else:
        schema = _or_null({"type": field.type})
    if field.categories:
        schema["examples"] = list(field.categories[:_MOST_EXAMPLES])
    for size in reversed(field.shape):
        schema = {"type": "array", "items": schema, **({} if size is None else {"minItems": size, "maxItems": size})}
    return {"anyOf": [file, schema]} if field.file and field.type != "file" else schema


def _part(field: InputField) -> Schema:
    """As a form has it."""
    if field.file:
        return {"type": "array", "items": _BINARY} if is_list(field) else _BINARY
    return {"type": "string", "description": "A JSON list."} if field.shape else _value(field)


def _cell(column: OutputColumn) -> Schema:
    if column.media_type:
        return _or_null({"type": "string", "contentEncoding": "base64", "contentMediaType": column.media_type})
    return _or_null({"type": column.type})


def _or_null(schema: Schema) -> Schema:
    return {**schema, "type": [schema["type"], "null"]}


def _object(properties: Schema, required: list[str] | None = None) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties) if required is None else required}


def _named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def _content(meaning: str, schemas: dict[str, Schema]) -> Schema:
    return {"description": meaning, "content": {media_type: {"schema": it} for media_type, it in schemas.items()}}
