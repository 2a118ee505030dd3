"""Works out the geometry of the report's charts, which its template draws as SVG."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline_cli.io.tables.dates.zones import DAY, date_text, to_local

# In pixels: a chart's size, of which two fit across the page, and the edges that leave room for its labels.
WIDTH = 440
HEIGHT = 270
LEFT = 62
RIGHT = WIDTH - 14
TOP = 10
BOTTOM = HEIGHT - 42

_YEAR = 365.2425 * DAY  # seconds, on average

Point = tuple[float, float]


@dataclass(frozen=True)
class Band:
    """The area between two curves, such as an interval."""

    name: str
    lower: list[Point]
    upper: list[Point]


@dataclass(frozen=True)
class Chart:
    """Some series of points, and their axes, as places in a picture."""

    title: str
    x_label: str
    # Each tick is a place in the picture, and its text.
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: dict[str, list[Point]]
    joined: bool
    band: Band | None = None


def chart(
    title: str,
    x_label: str,
    series: Mapping[str, Sequence[Sequence[float]]],
    *,
    joined: bool,
    zone: str | None = None,
    least_step: float = 1,
    band: Band | None = None,
) -> Chart:
    """Joined points are a curve, whose ticks are at least `least_step` apart, or with a `zone` are dates."""
    finite = {
        name: [(x, y) for x, y in points if y is not None and math.isfinite(y)] for name, points in series.items()
    }
    edges = [[it for it in edge if math.isfinite(it[1])] for edge in (band.lower, band.upper)] if band else []
    everything = [point for points in (*finite.values(), *edges) for point in points] or [(0, 0)]
    # Numbers of five digits or more need more room between them.
    gaps = 4 if max(abs(x) for x, _ in everything) >= 10_000 else 6
    xs = _ticks([x for x, _ in everything], least_step if joined else 0, gaps)
    ys = _ticks([y for _, y in everything])
    dates = _date_ticks(min(everything)[0], max(everything)[0], zone) if zone else {}
    xs = list(dates) or xs

    def place(value: float, ticks: list[float], start: float, end: float) -> float:
        return round(start + (value - ticks[0]) / (ticks[-1] - ticks[0]) * (end - start), 1)

    def in_picture(points: Sequence[Point]) -> list[Point]:
        return [(place(x, xs, LEFT, RIGHT), place(y, ys, BOTTOM, TOP)) for x, y in points]

    placed = {name: in_picture(points) for name, points in finite.items()}
    x_ticks = [(place(tick, xs, LEFT, RIGHT), dates.get(tick) or _x_text(tick, xs)) for tick in xs]
    y_ticks = [(place(tick, ys, BOTTOM, TOP), f"{tick:,.6g}") for tick in ys]
    return Chart(title, x_label, x_ticks, y_ticks, placed, joined, band and Band(band.name, *map(in_picture, edges)))


def learning_curve(history: Sequence[Mapping[str, Any]], name: str) -> Chart:
    """A score after each epoch, on train and on any validation."""
    keys = {"train": name, "validation": f"val_{name}"}
    series = {
        split: [(entry["epoch"], entry[key]) for entry in history] for split, key in keys.items() if key in history[0]
    }
    return chart(name, "epoch", series, joined=True)


def _x_text(tick: float, ticks: Sequence[float]) -> str:
    """Numbers of four digits may be years, which have no comma."""
    return f"{tick:.6g}" if max(map(abs, ticks)) < 10_000 else f"{tick:,.6g}"


def _date_ticks(low: float, high: float, zone: str) -> dict[float, str]:
    """Whole years, or else four, at whole days or minutes."""
    if high - low >= 3 * _YEAR:
        years = _ticks([1970 + low / _YEAR, 1970 + high / _YEAR], least_step=1)
        return {(year - 1970) * _YEAR: f"{year:.0f}" for year in years}
    unit = DAY if high - low >= 3 * DAY else 60
    first = int(low - to_local(np.array([int(low)]), zone)[0] % unit)
    step = max(1, math.ceil((high - first) / 3 / unit)) * unit
    ticks = range(first, first + 4 * step, step)
    if unit == DAY:
        # Two hours later, so that a change of the clocks cannot move a midnight into the day before.
        return {tick: date_text(tick + 7200, zone)[:10] for tick in ticks}
    return {tick: date_text(tick, zone)[5:16] for tick in ticks}


def _ticks(values: Sequence[float], least_step: float = 0, most_gaps: int = 6) -> list[float]:
    low, high = min(values), max(values)
    rough = max((high - low) / most_gaps, abs(high) * 1e-4, least_step) or 1
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return [number * step for number in range(first, max(math.ceil(high / step), first + 1) + 1)]
