"""Turns a request's body into records: JSON, a form, or one file. The predictor checks their values."""

from __future__ import annotations

import binascii
import codecs
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import pydantic_core
from python_multipart.multipart import File, FormParser, parse_options_header

from pipeline_cli.core.wording import counted, listing
from pipeline_cli.learning.predicting.description import InputField
from pipeline_cli.tools.serve import limits
from pipeline_cli.tools.web.errors import RequestError

Record = dict[str, Any]
FORM = "multipart/form-data"
# The window size at which zlib takes either header.
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_JSON_START = re.compile(rb"\s*[{\[]")
_DATA_URL_START = re.compile(r"data:[^,]{0,200};base64,")


def unpacked(body: bytes, encoding: bytes, most: limits.Limits) -> bytes:
    """`encoding` is the request's Content-Encoding. Raises RequestError."""
    if encoding.lower() in (b"", b"identity"):
        return body
    if encoding.lower() not in (b"gzip", b"deflate"):
        raise RequestError.of(415, "bad-request", "Content-Encoding can be gzip or deflate")
    unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        content = unpacker.decompress(body, most.body_bytes + 1)
    except zlib.error:
        raise _malformed("the body is not compressed as Content-Encoding says") from None
    if len(content) > most.body_bytes:
        raise most.too_large()
    if not unpacker.eof or unpacker.unused_data:
        raise _malformed("the compressed body is cut short, or has more after its end")
    return content


def whole_body_field(fields: Sequence[InputField]) -> InputField | None:
    """The field that a body can be by itself: the run's one file, or its text if it takes nothing else."""
    files = [field for field in fields if field.file]
    required = [field for field in fields if field.required]
    candidates = files or [field for field in required if len(required) == 1 and field.type == "string"]
    return candidates[0] if len(candidates) == 1 and not is_list(candidates[0]) else None


def is_list(field: InputField) -> bool:
    """Whether it holds several values or files. An array that one file can stand for does not."""
    return bool(field.shape) and (field.type == "file" or not field.file)


class BodyReader:
    """For a run that takes these fields."""

    def __init__(self, fields: Sequence[InputField], most: limits.Limits) -> None:
        self._most = most
        self._fields = {field.name: field for field in fields}
        self._files = [field for field in fields if field.file]
        self._whole = whole_body_field(fields)

    def records(self, body: bytes, content_type: bytes) -> list[Record]:
        """Raises RequestError."""
        media_type = content_type.partition(b";")[0].strip().lower()
        if media_type.endswith(b"json"):
            return self._of_json(body)
        if media_type == FORM.encode():
            return self._of_form(list(self._named(_form_parts(body, content_type))))
        # With no type given, curl and urllib call any body a form of this sort.
        is_untyped = media_type in (b"", b"application/x-www-form-urlencoded")
        is_json, whole = is_untyped and _JSON_START.match(body), self._whole
        if whole and not is_json and (whole.file or media_type == b"text/plain"):
            return [{whole.name: _of_part(whole.name, whole, body, 1)}]
        if is_untyped or media_type == b"text/plain":
            return self._of_json(body)
        message = f"send application/json or {FORM}, with the fields {listing(list(self._fields))}"
        raise RequestError.of(415, "bad-request", message)

    def _of_json(self, body: bytes) -> list[Record]:
        # Each value but the first follows one of these marks.
        if len(body) > limits.JSON_VALUES and sum(map(body.count, b",[{")) > limits.JSON_VALUES:
            raise RequestError.of(413, "too-large", f"the body is over the limit of {limits.JSON_VALUES:,} values")
        try:
            # The parser refuses JSON that is over 200 levels deep.
            document = pydantic_core.from_json(body.removeprefix(codecs.BOM_UTF8), cache_strings=False)
        except ValueError as error:
            raise _malformed(f"the body is not valid JSON: {error}") from None
        records = document.get("records") if type(document) is dict else None
        if type(records) is not list or not records:
            raise RequestError.of(422, "bad-request", 'the body should be {"records": [{FIELD: value}, ...]}')
        if len(records) > limits.RECORDS:
            raise RequestError.of(413, "too-large", f"the body is over the limit of {limits.RECORDS:,} records")
        for number, record in enumerate(records, 1):
            if type(record) is not dict:
                raise _bad_record(number, None, "a record should be an object of fields and their values")
            for field in self._files:
                value = record.get(field.name)
                if type(value) is str:
                    record[field.name] = _of_base64(field.name, value, number)
                elif type(value) is list and is_list(field):
                    record[field.name] = [_of_base64(field.name, item, number) for item in value]
        return records

    def _named(self, parts: Sequence[tuple[str, bytes, bool]]) -> Iterator[tuple[str, bytes]]:
        """Where no part has the name of the run's one file, uploads of any other name stand for it."""
        whole = self._whole if self._whole and all(name != self._whole.name for name, *_ in parts) else None
        for name, content, is_upload in parts:
            if name in self._fields or not is_upload:
                yield name, content
            elif whole:
                yield whole.name, content

    def _of_form(self, parts: Sequence[tuple[str, bytes]]) -> list[Record]:
        """A name that comes several times gives one record each time. One that comes once is for all records."""
        columns: dict[str, list[Any]] = {}
        for name, content in parts:
            column = columns.setdefault(name, [])
            column.append(_of_part(name, self._fields.get(name), content, len(column) + 1))
        columns |= {it.name: [columns[it.name]] for it in self._files if is_list(it) and it.name in columns}
        count = max(map(len, columns.values()), default=1)
        for name, column in columns.items():
            if len(column) not in (1, count):
                message = f"the form has {counted(len(column), 'part')} for '{name}', and should have 1 or {count}"
                raise _bad_record(len(column) + 1, name, message)
        # A part that is for all records counts once for each.
        shared_bytes = sum(len(content) for name, content in parts if len(columns[name]) == 1)
        if count * shared_bytes > self._most.body_bytes or count * len(columns) > limits.JSON_VALUES:
            raise self._most.too_large()
        return [{name: column[row % len(column)] for name, column in columns.items()} for row in range(count)]


def _form_parts(body: bytes, content_type: bytes) -> list[tuple[str, bytes, bool]]:
    """Each part's name, its content, and whether it was sent as a file."""
    parts, ends = list[tuple[str, bytes, bool]](), list[bool]()

    def add(part: Any) -> None:
        if len(parts) == limits.FORM_PARTS:
            raise RequestError.of(413, "too-large", f"the form is over the limit of {limits.FORM_PARTS:,} parts")
        is_upload = isinstance(part, File)
        content = part.file_object.getvalue() if is_upload else part.value
        parts.append((part.field_name.decode(errors="replace"), content, is_upload))

    # No part is as large as this, so none goes to a temporary file.
    sizes = dict.fromkeys(("MAX_MEMORY_FILE_SIZE", "MAX_FIELD_SIZE", "MAX_FIELDS"), len(body) + 1)
    try:
        boundary = parse_options_header(content_type)[1].get(b"boundary")
        FormParser(FORM, add, add, lambda: ends.append(True), boundary, config=sizes).write(body)
    except ValueError:
        raise _malformed("the body is not a valid form") from None
    if not ends:
        raise _malformed("the form is cut short")
    return parts


def _of_part(name: str, field: InputField | None, content: bytes, number: int) -> Any:
    """A file's bytes, a list that is written as JSON, or else text."""
    if field and field.file:
        return content
    is_json = bool(field and field.shape)
    try:
        return pydantic_core.from_json(content, cache_strings=False) if is_json else content.decode("utf-8-sig")
    except ValueError:
        raise _bad_record(number, name, f"'{name}' should be {'a JSON list' if is_json else 'UTF-8 text'}") from None


def _of_base64(name: str, value: Any, number: int) -> Any:
    if type(value) is not str:
        return value
    start = found.end() if (found := _DATA_URL_START.match(value)) else 0
    try:
        return binascii.a2b_base64(value[start:].encode().translate(None, b"\r\n"), strict_mode=True)
    except ValueError:
        message = f"'{name}' should be a file's content in base64: the server opens no path or address"
        raise _bad_record(number, name, message) from None


def _malformed(message: str) -> RequestError:
    return RequestError.of(400, "bad-request", message)


def _bad_record(number: int, field: str | None, message: str) -> RequestError:
    return RequestError(422, {"code": "bad-record", "message": message, "record": number, "field": field})
