"""Between instants and what the clocks of a time zone show. Both are counted in seconds since 1970."""

from __future__ import annotations

import datetime
import zoneinfo

import numpy as np

from pipeline_cli.core.wording import counted

UTC = "UTC"
DAY = 86_400
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def to_local(instants: np.ndarray, zone: str) -> np.ndarray:
    if zone == UTC:
        return instants
    import pandas as pd

    times = pd.DatetimeIndex(np.ravel(instants).view("M8[s]"), tz=UTC).tz_convert(zoneinfo.ZoneInfo(zone))
    return np.asarray(times.tz_localize(None).asi8).reshape(np.shape(instants))


def from_local(shown: np.ndarray, zone: str) -> np.ndarray:
    """An hour that comes twice is the first, and one that is skipped is the next."""
    if zone == UTC:
        return shown
    import pandas as pd

    times, is_first = pd.DatetimeIndex(shown.view("M8[s]")), np.ones(len(shown), bool)
    return np.asarray(times.tz_localize(zoneinfo.ZoneInfo(zone), is_first, datetime.timedelta(hours=1)).asi8)


def date_text(instant: int, zone: str) -> str:
    """As ISO 8601 has it, without a time of midnight or the offset of UTC."""
    try:
        time = (_EPOCH + datetime.timedelta(seconds=int(instant))).astimezone(zoneinfo.ZoneInfo(zone))
    except OverflowError:
        return str(instant)
    text = time.isoformat(" ")
    if zone == UTC:
        text = text.removesuffix("+00:00")
    return text.removesuffix(" 00:00:00")


def duration_text(seconds: int) -> str:
    units = {"day": DAY, "hour": 3600, "minute": 60, "second": 1}
    noun, size = next((noun, size) for noun, size in units.items() if seconds % size == 0)
    return counted(seconds // size, noun)
