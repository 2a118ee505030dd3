"""Reads the query of `/predict`, whose parameters are the fields of `PredictOptions`."""

from __future__ import annotations

import functools
from typing import Any
from urllib.parse import parse_qsl

from pydantic import TypeAdapter, ValidationError

from pipeline_cli.core.wording import listing
from pipeline_cli.learning.predicting.options import PredictOptions
from pipeline_cli.tools.web.errors import RequestError


@functools.cache
def option_schemas() -> dict[str, Any]:
    """The JSON Schema of each option. A caller has its records already, so it has no use for `keep`."""
    return {name: it for name, it in TypeAdapter(PredictOptions).json_schema()["properties"].items() if name != "keep"}


@functools.lru_cache(64)
def options_of(query: bytes) -> PredictOptions:
    """A name alone means true. Raises RequestError."""
    if not query:
        return PredictOptions()
    given = {name: text or "true" for name, text in parse_qsl(query.decode(errors="replace"), keep_blank_values=True)}
    if unknown := given.keys() - option_schemas().keys():
        raise _bad_option(f"there is no option '{min(unknown)}'; there is {listing(list(option_schemas()))}")
    try:
        return TypeAdapter(PredictOptions).validate_python(given)
    except ValidationError as error:
        first = error.errors()[0]
        raise _bad_option(": ".join([*map(str, first["loc"][:1]), first["msg"]])) from None


def _bad_option(message: str) -> RequestError:
    return RequestError.of(400, "bad-option", message)
