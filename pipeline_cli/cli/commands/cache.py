from __future__ import annotations

import time
from enum import StrEnum
from typing import Annotated

import typer

from pipeline_cli.cli.arguments import Format, OutputFormat
from pipeline_cli.cli.rendering.terminal import print_json, print_table, say
from pipeline_cli.diagnostics import size_text
from pipeline_cli.store.store import Store


class Action(StrEnum):
    list = "list"
    clear = "clear"


def cache(
    action: Annotated[Action, typer.Argument(metavar="list|clear", help="What to do.")] = Action.list,
    format: OutputFormat = Format.text,
) -> None:
    """List or clear the store of parsed tables and decoded images. Clearing it loses nothing."""
    store = Store.from_environment()
    holdings = store.evict(0) if action == Action.clear else store.holdings()[::-1]
    total = sum(holding.size for holding in holdings)
    if format == Format.json:
        entries = [
            {"key": it.folder.name, "holds": it.label, "bytes": it.size, "last_used": it.used} for it in holdings
        ]
        key = "removed" if action == Action.clear else "entries"
        print_json({"folder": str(store.root), "budget_bytes": store.budget, "bytes": total, key: entries})
    elif action == Action.clear:
        say(f"Freed {size_text(total)} in {store.root}")
    else:
        if holdings:
            rows = [
                [it.label, size_text(it.size), time.strftime("%Y-%m-%d %H:%M", time.localtime(it.used))]
                for it in holdings
            ]
            print_table(["holds", "size", "last used"], rows)
            say()
        say(f"{size_text(total)} of {size_text(store.budget)} used in {store.root}")
