"""UTF-8, without its byte order mark."""

from __future__ import annotations


def decode(content: bytes) -> bytes:
    return content.decode("utf-8-sig").encode()
