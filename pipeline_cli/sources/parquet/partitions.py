"""Reads the columns that Spark, Hive and pandas keep in folder names such as year=2024."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Collection, Mapping, Sequence
from urllib.parse import unquote

import pyarrow as pa

from pipeline_cli.core.accents import composed
from pipeline_cli.io.tables.arrow import strings_to_arrow

_SPARK_TYPES = {"byte": "int8", "short": "int16", "integer": "int32", "long": "int64", "float": "float32"}
# Numbers as programs write them. 007 and 1.10 are codes.
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.(0|[0-9]*[1-9]))?(e[-+][0-9]{1,3})?|-?[1-9]\.[0-9]+E-?[0-9]{1,3}")


def partitions_of(file: str) -> dict[str, str | None]:
    """From the file's own folder upwards, as long as the folders are named so."""
    folders = reversed(file.split("/")[:-1])
    return dict(map(_name_and_value, itertools.takewhile(lambda name: "=" in name[1:], folders)))


@functools.lru_cache(maxsize=2**12)
def _name_and_value(folder: str) -> tuple[str, str | None]:
    """The value is read as text, since Arrow would take a code such as 007 for a number."""
    import pyarrow.dataset as ds

    name, _, value = folder.encode(errors="replace").decode().partition("=")
    partitioning = ds.HivePartitioning(pa.schema({"key": pa.string()}))
    text = ds.get_partition_keys(partitioning.parse(f"key={value}/"))["key"]
    return composed(unquote(name)), text and composed(text)


class Partitions:
    """Gives each partition column one type for all files."""

    def __init__(self, files: Sequence[str], metadata: Mapping[bytes, bytes], text: Collection[str]) -> None:
        """`metadata` is that of one of the files, and `text` names columns that are known to be text."""
        values: dict[str, set[str]] = {}
        for file in files:
            for name, value in partitions_of(file).items():
                words = values.setdefault(name, set())
                if value is not None:
                    words.add(value)
        stated = _stated_types(metadata) | dict.fromkeys(text, "string")
        self.types = {name: _type(list(words), stated.get(name)) for name, words in values.items()}

    def column(self, name: str, value: str | None, length: int) -> pa.Array:
        if value is None:
            return pa.nulls(length, self.types[name])
        return pa.repeat(strings_to_arrow([value]).cast(self.types[name])[0], length)


def _stated_types(metadata: Mapping[bytes, bytes]) -> dict[str, str]:
    stated: dict[str, str] = {}
    # The metadata is optional, so a file is still read if it is absent or of another form.
    with contextlib.suppress(ValueError, KeyError, TypeError):
        for field in json.loads(metadata[b"org.apache.spark.sql.parquet.row.metadata"])["fields"]:
            stated[field["name"]] = _SPARK_TYPES.get(str(field["type"]), str(field["type"]))
    with contextlib.suppress(ValueError, KeyError, TypeError):
        for field in json.loads(metadata[b"pandas"])["columns"]:
            is_text = field["pandas_type"] == "unicode" or str(field["numpy_type"]).startswith("str")
            stated[field["name"]] = "string" if is_text else str(field["pandas_type"])
    return stated


def _type(words: list[str], stated: str | None) -> pa.DataType:
    if stated and re.fullmatch(r"string|bool|boolean|double|u?int\d+|float\d+", stated):
        with contextlib.suppress(pa.ArrowException, ValueError):
            return strings_to_arrow(words).cast(pa.type_for_alias(stated)).type
    if all(map(_WHOLE.fullmatch, words)):
        return pa.int64()
    if all(map(_FLOAT.fullmatch, words)):
        return pa.float64()
    return pa.bool_() if {word.lower() for word in words} <= {"true", "false"} else pa.string()
