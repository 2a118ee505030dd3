"""`shards.json`, which lists a folder's shards and says what their formats cannot: each field's exact type and kind."""

from __future__ import annotations

import json
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BaseModel, ValidationError

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.fields import Field, field_for_worker, field_on_worker
from pipeline_cli.core.kinds import Kind
from pipeline_cli.core.options import SplitName

INDEX = "shards.json"
# Raise it with any change to the index, or to how a format holds a record.
VERSION = 1

FormatName = Literal["parquet", "tfrecord", "webdataset"]
# A path below the folder. No part starts with a dot, so it cannot lead out.
_OwnPath = Annotated[str, pydantic.Field(pattern=r"^[^./\\][^/\\]*(/[^./\\][^/\\]*)*$")]


class FileName(Kind):
    """The name that a file had before it was written into a shard. Unlike a path, it is never opened."""

    name = "file_name"


class Shard(BaseModel):
    """One file of records."""

    name: _OwnPath
    # The part of a mix that it holds records of, or "" if there was no mix.
    part: str
    split: SplitName
    records: int
    bytes: int
    # A hash of all that went into it, by which a later write tells that it need not be made again.
    key: str


class ShardIndex(BaseModel):
    """The content of `shards.json`. Any file that it names is either whole or absent."""

    version: int = VERSION
    # The name of the spec that was written.
    name: str
    format: FormatName
    # By part, each field as `field_as_json` gives it.
    fields: dict[str, dict[str, dict[str, Any]]]
    shards: list[Shard]
    # A hash of the spec and of each copied module, by its path, so that a later write loses no edit.
    other_files: dict[_OwnPath, str]

    @classmethod
    def parse(cls, content: bytes, address: str) -> ShardIndex:
        """Raises PipeError."""
        try:
            data = json.loads(content)
            if data["version"] > VERSION:
                raise refusal("bad-file", "a later release wrote these shards", address, hint="Upgrade pipe.")
            return cls.model_validate(data)
        except (ValidationError, ValueError, KeyError, TypeError, RecursionError):
            raise refusal("bad-file", "this is damaged, or `pipe write` did not write it", address) from None

    def content(self) -> bytes:
        return (json.dumps(self.model_dump(), indent=1) + "\n").encode()

    def typed_fields(self, part: str, address: str) -> dict[str, Field]:
        """Raises PipeError."""
        fields = {}
        for name, data in self.fields.get(part, {}).items():
            try:
                fields[name] = field_on_worker({key: _with_tuples(value) for key, value in data.items()})
            except (KeyError, TypeError):
                hint = "If a plugin gave it its kind, install that plugin."
                raise refusal("bad-file", f"the type of '{name}' is not known", address, hint=hint) from None
        return fields


def field_as_json(field: Field) -> dict[str, Any]:
    """All that is known of it. What has its default is left out."""
    data = field_for_worker(field) | {"classes": field.classes, "class_names": field.class_names}
    defaults = vars(Field())
    return {key: value for key, value in data.items() if key == "kind" or value != defaults[key]}


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
