"""`pipe cache` lists or clears the store."""

from __future__ import annotations

import time
from enum import StrEnum
from typing import Annotated

import typer

from pipeline_cli.cli.arguments import OutputFormat, PrintFormat
from pipeline_cli.cli.rendering.terminal import print_json, print_table, say
from pipeline_cli.core.wording import size_text
from pipeline_cli.io.store.store import Store


class Action(StrEnum):
    list = "list"
    clear = "clear"


def cache(
    action: Annotated[Action, typer.Argument(metavar="list|clear", help="What to do.")] = Action.list,
    format: OutputFormat = PrintFormat.text,
) -> None:
    """List or clear the store of parsed tables and decoded images. Clearing it loses nothing."""
    store = Store.from_environment()
    stored = store.evict(0) if action == Action.clear else store.entries()[::-1]
    total = sum(entry.size for entry in stored)
    if format == PrintFormat.json:
        entries = [
            {"key": it.folder.name, "holds": it.label, "bytes": it.size, "last_used": it.last_used} for it in stored
        ]
        key = "removed" if action == Action.clear else "entries"
        print_json({"folder": str(store.root), "budget_bytes": store.budget, "bytes": total, key: entries})
    elif action == Action.clear:
        say(f"Freed {size_text(total)} in {store.root}")
    else:
        if stored:
            rows = [
                [it.label, size_text(it.size), time.strftime("%Y-%m-%d %H:%M", time.localtime(it.last_used))]
                for it in stored
            ]
            print_table(["holds", "size", "last used"], rows)
            say()
        say(f"{size_text(total)} of {size_text(store.budget)} used in {store.root}")
