"""Small records go to a model many at a time to be scored or predicted, whatever the training batch."""

from __future__ import annotations

from collections.abc import Collection

from pipeline_cli.core.fields import Field

SMALL_RECORDS_AT_ONCE = 4096
# A record is small if that many of them take no more than 8 MB.
_SMALL_RECORD_BYTES = 2048


def is_small_record(fields: Collection[Field]) -> bool:
    # A sequence of ids is small, but what a model makes of it is not.
    is_plain = all(it.is_static and not it.kind.holds_ids for it in fields)
    return is_plain and sum(it.nbytes for it in fields) <= _SMALL_RECORD_BYTES
