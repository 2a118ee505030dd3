"""The errors of a query that any database may give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from pipeline_cli.core.diagnostics import SpecError


def failed_query(cause: str) -> SpecError:
    is_refused = any(words in cause for words in ("syntax error", "read-only", "data-modifying", "one statement"))
    hint = "`query` is one SELECT, which may begin with WITH. It may only read." if is_refused else None
    return SpecError("query-failed", f"the query failed: {cause}", hint, ("query",))


def unreadable_column(name: str, cause: str, hint: str) -> SpecError:
    return SpecError("bad-value", f"the column '{name}' {cause}", hint, ("query",))


def refuse_repeated_names(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SpecError("column-mismatch", f"two columns are named '{name}'", "Rename one with AS.", ("query",))
