"""Remote files that are stored or sent with a `Content-Encoding`, such as gzip, which is no part of their content."""

from __future__ import annotations

import contextlib
import functools

from pipeline_cli.io.locations.addresses import compression_of, file_name
from pipeline_cli.io.locations.contents import Content
from pipeline_cli.io.locations.decompression import MAGIC_BYTES, Opener, compression_by_content, decompressed
from pipeline_cli.io.locations.failures import FILE_ERRORS

_COMPRESSIONS = {"gzip": ".gz", "x-gzip": ".gz", "zstd": ".zst", "br": ".br", "deflate": "zlib"}


def compression_of_encoding(header: str | None) -> str | None:
    """The compression that a `Content-Encoding` names. Other words, such as `aws-chunked`, mean none."""
    words = (word.strip().lower() for word in (header or "").split(","))
    return next((_COMPRESSIONS[word] for word in words if word in _COMPRESSIONS), None)


def named_compression(address: str) -> str | None:
    return ".gz" if file_name(address).lower().endswith(".tgz") else compression_of(address)


def decoder(sent: Content, encoding: str | None, address: str) -> Opener | None:
    """Opens the file's own bytes, given those that were sent. None if they are the same."""
    compression = compression_of_encoding(encoding)
    if not compression or not sent.size:
        return None
    head = sent.read(0, min(MAGIC_BYTES, sent.size))
    if compression in (".gz", ".zst") and compression_by_content(head) != compression:
        # The label is wrong, or something on the way has already undone it.
        return None
    opener = functools.partial(decompressed, sent.open, compression, address, sent.size)
    if compression != named_compression(address):
        return opener
    # For `a.csv.gz`, the encoding usually describes the file's own compression. Only a second layer is undone.
    with contextlib.suppress(*FILE_ERRORS), opener() as stream:
        if compression_by_content(stream.read(MAGIC_BYTES)) == compression:
            return opener
    return None
