"""The spec format as a JSON Schema, for editors."""

from __future__ import annotations

import json
from typing import Any

from pydantic.json_schema import models_json_schema

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.models import registered_models
from pipeline_cli.core.options import Options, type_name
from pipeline_cli.sources.base import registered_sources
from pipeline_cli.steps.base import Step, registered_steps


def spec_schema() -> dict[str, Any]:
    models: tuple[type[Options], ...] = (Document, *registered_sources, *registered_steps, *registered_models)
    _, shared = models_json_schema([(model, "validation") for model in models])
    definitions = shared["$defs"]
    definitions |= {
        "source": _by_type(tuple(registered_sources)),
        "model": {
            "anyOf": [
                {"enum": [type_name(model) for model in registered_models if _needs_nothing(model)]},
                _by_type(tuple(registered_models)),
            ]
        },
        "step": _step(),
    }
    document = definitions.pop("Document")
    # A spec that extends another may give any part of a section.
    whole = {"properties": document["properties"], "required": document.pop("required")}
    document["properties"] = {
        key: {"description": section["description"]} for key, section in document["properties"].items()
    }
    partial = {"properties": {"extends": {"type": "string"}, "transforms": whole["properties"]["transforms"]}}
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **document,
        "title": "pipe spec",
        "if": {"required": ["extends"]},
        "then": partial,
        "else": whole,
        "$defs": definitions,
    }
    return dict(json.loads(json.dumps(schema), object_hook=_finished))


def _finished(schema: dict[str, Any]) -> dict[str, Any]:
    if family := schema.pop("x-one-of", None):
        schema["$ref"] = f"#/$defs/{family}"
    if isinstance(schema.get("title"), str) and "$schema" not in schema:
        del schema["title"]
    if schema.get("type") in ("integer", "number", "boolean") or ("enum" in schema and "type" in schema):
        # A ${variable} may stand for any of these.
        notes: dict[str, Any] = {key: schema.pop(key) for key in ("description", "default") if key in schema}
        return {**notes, "anyOf": [schema, {"type": "string", "pattern": r"\$\{"}]}
    return schema


def _reference(model: type[Options]) -> dict[str, str]:
    return {"$ref": f"#/$defs/{model.__name__}"}


def _needs_nothing(model: type[Options]) -> bool:
    return not any(field.is_required() for name, field in model.model_fields.items() if name != "type")


def _by_type(models: tuple[type[Options], ...]) -> dict[str, Any]:
    return {
        "type": "object",
        "required": ["type"],
        "properties": {"type": {"enum": [type_name(model) for model in models]}},
        "allOf": [
            {
                "if": {"required": ["type"], "properties": {"type": {"const": type_name(model)}}},
                "then": _reference(model),
            }
            for model in models
        ],
    }


def _step() -> dict[str, Any]:
    def options(step: type[Step]) -> dict[str, Any]:
        forms = [_reference(step)]
        if _needs_nothing(step):
            forms.append({"type": "null"})
        return {"description": step.__doc__, "anyOf": forms}

    beside = Step.model_json_schema()["properties"]
    named = {
        "type": "object",
        "properties": {step.name: options(step) for step in registered_steps} | beside,
        "additionalProperties": False,
        "oneOf": [{"required": [step.name]} for step in registered_steps],
    }
    bare = [{"const": step.name, "description": step.__doc__} for step in registered_steps if _needs_nothing(step)]
    return {"anyOf": [*bare, named]}
