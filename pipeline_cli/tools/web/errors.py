"""Replies to the requests that a server refuses."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

JSON = "application/json"


class RequestError(Exception):
    """Why a request is refused. Each of `errors` has a `code` and a `message`, and may say more."""

    def __init__(self, status: int, *errors: Mapping[str, Any], headers: Mapping[str, str] | None = None) -> None:
        self.status, self.errors, self.headers = status, errors, headers

    @classmethod
    def of(cls, status: int, code: str, message: str, headers: Mapping[str, str] | None = None) -> RequestError:
        return cls(status, {"code": code, "message": message}, headers=headers)

    def response(self) -> Response:
        return Response(json.dumps({"errors": self.errors}, separators=(",", ":")), self.status, self.headers, JSON)
