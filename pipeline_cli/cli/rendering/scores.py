"""Scores in a terminal."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pipeline_cli.cli.rendering.terminal import print_table
from pipeline_cli.tools.displays.terminal import figure

_BySplit = Mapping[str, Mapping[str, Any]]


def print_scores(scores: _BySplit, ranges: _BySplit, baselines: _BySplit) -> None:
    rows = []
    for split, values in scores.items():
        for number, (name, value) in enumerate(values.items()):
            ends, baseline = ranges.get(split, {}).get(name, ()), baselines.get(split, {})
            beside = [" to ".join(map(figure, ends)), figure(baseline[name]) if name in baseline else ""]
            rows.append(["" if number else split, name, figure(value), *beside])
    print_table(["split", "score", "value", "95% range", "baseline"], rows, wraps=False)


def setting_figure(setting: Any) -> str:
    from pipeline_cli.learning.snapshots.settings import setting_text

    return f"{setting:.5g}" if isinstance(setting, float) else setting_text(setting)
