"""The scores of a split's groups of records, in a terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pipeline_cli.cli.rendering.terminal import print_table, say
from pipeline_cli.core.wording import counted
from pipeline_cli.tools.displays.terminal import figure

# Rows of the table, which then fits a screen.
_MOST_SHOWN = 30
# Characters of a value. A whole text would push the scores out of sight.
_WIDEST_VALUE = 48


def print_groups(title: str, groups: Mapping[str, Mapping[str, Any]]) -> None:
    """Of many groups it shows the largest, and among equals those with the highest loss."""
    ranked = sorted(groups, key=lambda name: (-groups[name]["records"], -(groups[name]["loss"] or 0)))
    shown = set(ranked[:_MOST_SHOWN])
    rows = [
        [_shortened(name), *("" if value is None else figure(value) for value in scores.values())]
        for name, scores in groups.items()
        if name in shown
    ]
    say()
    print_table([title, *groups[ranked[0]]], rows, wraps=False)
    if rest := ranked[_MOST_SHOWN:]:
        records = counted(sum(groups[name]["records"] for name in rest), "record")
        say(f"Not shown: {counted(len(rest), 'group')}, with {records}. `--format json` has them all.", "dim")


def _shortened(value: str) -> str:
    """Keeps both ends, since paths and ranges differ at theirs."""
    value, half = value.replace("\n", " "), _WIDEST_VALUE // 2
    return value if len(value) <= _WIDEST_VALUE else f"{value[:half]}…{value[-half:]}"
