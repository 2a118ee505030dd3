"""Shards as TFRecord files of tf.train.Example messages, with a feature for each field. Arrays are flat."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np

from pipeline_cli.core import limits
from pipeline_cli.core.fields import Field
from pipeline_cli.io.locations.access import open_file
from pipeline_cli.sources.shards.layout import Columns, Piece, ShardFormat, gathered, is_content
from pipeline_cli.sources.tfrecord.frames import framed, read_frames
from pipeline_cli.sources.tfrecord.messages import example_message, parse_message


class TfRecordShards(ShardFormat):
    """An Example holds only bytes, float32 and int64. What those would round or swell goes in as raw bytes."""

    record_overhead = 20
    value_overhead = 16
    # This leaves room for integers, which may take more bytes in a message than in memory.
    largest_record = limits.TFRECORD_BYTES // 4 * 3

    def write(self, file: IO[bytes], pieces: Iterable[Piece]) -> None:
        lists = {name: _list_for(field) for name, field in self.fields.items()}
        for piece in pieces:
            columns = [_as_lists(piece.columns[name], field) for name, field in self.fields.items()]
            for values in zip(*columns, strict=True):
                file.writelines(framed(example_message(zip(lists, lists.values(), values, strict=True))))

    def read(self, address: str) -> Iterator[Columns]:
        return gathered(self._records(address))

    def _records(self, address: str) -> Iterator[tuple[dict[str, Any], int]]:
        with open_file(address) as stream:
            for row, (offset, content) in enumerate(read_frames(stream, address), 1):
                if content is None:
                    raise ValueError(f"record {row} fails its checksum")
                features = parse_message(content)[0]
                record = {name: _value(features[name], field, content, offset) for name, field in self.fields.items()}
                yield record, len(content)


def _is_raw(field: Field) -> bool:
    return field.dtype in ("float64", "uint64") or (field.dtype == "uint8" and bool(field.shape))


def _list_for(field: Field) -> str:
    if field.is_text or _is_raw(field):
        return "bytes_list"
    return "float_list" if field.is_float else "int64_list"


def _as_lists(values: Any, field: Field) -> list[list[Any]]:
    """Each record's feature."""
    if _is_raw(field):
        return [[np.asarray(value, field.array_type.newbyteorder("<")).tobytes()] for value in values]
    if field.is_text and not field.shape:
        return [[value] for value in values]
    dtype = np.int64 if field.dtype == "bool" else field.array_type
    if isinstance(values, list):
        return [np.asarray(value, dtype).ravel().tolist() for value in values]
    return list(values.astype(dtype, copy=False).reshape(len(values), values[:1].size).tolist())


def _value(feature: list[Any], field: Field, content: bytes, offset: int) -> Any:
    if is_content(field):
        # The parser does not tell where a value lay. Any place that holds the same bytes is as good.
        start = offset + content.index(feature[0])
        return start, start + len(feature[0])
    return np.frombuffer(feature[0], field.array_type.newbyteorder("<")) if _is_raw(field) else feature


FORMAT = TfRecordShards
