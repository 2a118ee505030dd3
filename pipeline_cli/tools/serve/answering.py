"""Answers a batch of requests, on the model's thread: from their bytes to their replies.

The event loop only reads and queues. So the queue's size is known, and `/health` never waits for more than a quick
batch.
"""

from __future__ import annotations

import base64
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pydantic_core
from starlette.responses import Response

from pipeline_cli.core.diagnostics import Diagnostic, PipeError
from pipeline_cli.learning.predicting.description import OutputColumn, input_fields, output_columns
from pipeline_cli.learning.predicting.options import PredictOptions
from pipeline_cli.learning.predicting.predictor import Predictor
from pipeline_cli.learning.predicting.records import RecordDiagnostic
from pipeline_cli.tools.serve.bodies import BodyReader, Record, unpacked
from pipeline_cli.tools.serve.limits import Limits
from pipeline_cli.tools.serve.metrics import Metrics
from pipeline_cli.tools.web.errors import JSON, RequestError

# A batch takes no further request once it has this many records, since its first waits for its last.
_BATCH_RECORDS = 1024
# The same where records hold files, each of which takes milliseconds.
_BATCH_FILES = 32
# Nor once its bodies have this many bytes, since they are several times larger as records.
_BATCH_BYTES = 8 * 10**6
# More errors than this would bury the first.
_MOST_ERRORS = 20


class Job(NamedTuple):
    """A request that waits for the model. Its body is not yet parsed, so the queue's size in bytes is known."""

    body: bytes
    headers: dict[bytes, bytes]
    options: PredictOptions


class _Parsed(NamedTuple):
    place: int
    records: list[Record]
    # The request's Accept header.
    accepts: bytes


class Answerer:
    """`failed` is told of an exception that is no fault of a request's, and gives the reply."""

    def __init__(
        self, predictor: Predictor, limits: Limits, metrics: Metrics, failed: Callable[[BaseException], Response]
    ) -> None:
        self._predictor, self._limits, self._metrics, self._failed = predictor, limits, metrics, failed
        fields = input_fields(predictor)
        self._reader = BodyReader(fields, limits)
        self._batch_records = _BATCH_FILES if any(field.file for field in fields) else _BATCH_RECORDS
        self._array_columns = functools.lru_cache(64)(self._find_array_columns)

    def replies(self, jobs: Iterator[Job]) -> list[Response]:
        """Takes jobs until it has a batch, and gives a reply for each that it took."""
        replies, groups = dict[int, Response](), dict[PredictOptions, list[_Parsed]]()
        record_count = byte_count = 0
        for place, job in enumerate(jobs):
            try:
                body = unpacked(job.body, job.headers.get(b"content-encoding", b""), self._limits)
                records = self._reader.records(body, job.headers.get(b"content-type", b""))
                groups.setdefault(job.options, []).append(_Parsed(place, records, job.headers.get(b"accept", b"")))
                record_count += len(records)
                byte_count += len(body)
            except Exception as error:
                # Others must not wait while a stream of bad requests is read.
                replies[place] = error.response() if isinstance(error, RequestError) else self._failed(error)
                break
            if record_count >= self._batch_records or byte_count >= _BATCH_BYTES:
                break
        for options, group in groups.items():
            replies.update(zip((it.place for it in group), self._answered(group, options), strict=True))
        return [replies[place] for place in range(len(replies))]

    def _answered(self, group: Sequence[_Parsed], options: PredictOptions) -> list[Response]:
        inputs = [parsed.records for parsed in group]
        try:
            answers = self._predictor.answer(inputs, options, drift=self._metrics.drift)
            replies = [self._reply(it, options, parsed.accepts) for it, parsed in zip(answers, group, strict=True)]
        except BaseException as error:
            # A user's function may even call `sys.exit`. Alone, only the request that causes this fails.
            if len(group) == 1:
                return [self._failed(error)]
            return [self._answered([parsed], options)[0] for parsed in group]
        answered = [len(records) for records, it in zip(inputs, answers, strict=True) if not isinstance(it, PipeError)]
        self._metrics.count_batch(len(group), sum(answered))
        return replies

    def _reply(self, rows: list[Record] | PipeError, options: PredictOptions, accepts: bytes) -> Response:
        if isinstance(rows, PipeError):
            return _refusal(rows)
        for column in self._array_columns(options):
            assert column.encode and column.media_type
            if accepts == column.media_type.encode():
                if len(rows) > 1 or rows[0][column.name] is None:
                    message = f"only a single prediction can be sent as {column.media_type}; accept {JSON}"
                    return RequestError.of(406, "bad-request", message).response()
                return Response(column.encode(rows[0][column.name]), media_type=column.media_type)
            for row in rows:
                if row[column.name] is not None:
                    row[column.name] = base64.b64encode(column.encode(row[column.name]))
        return Response(pydantic_core.to_json({"predictions": rows}, inf_nan_mode="null"), media_type=JSON)

    def _find_array_columns(self, options: PredictOptions) -> list[OutputColumn]:
        return [column for column in output_columns(self._predictor, options) if column.media_type]


def _refusal(error: PipeError) -> Response:
    return RequestError(422, *map(_as_json, error.diagnostics[:_MOST_ERRORS])).response()


def _as_json(found: Diagnostic) -> dict[str, Any]:
    """Without its file, which is the server's own business."""
    place = {"record": found.record, "field": found.field} if isinstance(found, RecordDiagnostic) else {}
    return {"code": found.code, "message": found.message, **place, **({"hint": found.hint} if found.hint else {})}
