"""Text in one encoding, as UTF-8 without a byte order mark."""

from __future__ import annotations


def decode(content: bytes, encoding: str | None) -> bytes:
    try:
        return content.decode(encoding or "utf-8").removeprefix("\ufeff").encode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"line {line} is not text in the encoding {encoding or 'utf-8'}; "
            "set the `encoding` of `decode`, since Windows programs often save cp1252 or utf-16"
        ) from None
