"""Between instants and what the clocks of a time zone show. Both are counted in seconds since 1970."""

from __future__ import annotations

import datetime
import zoneinfo
from collections.abc import Callable

import numpy as np

from pipeline_cli.core.wording import counted

UTC = "UTC"
DAY = 86_400
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_HOUR = 3600
# In days since 1970: Python's dates, less a margin for any offset.
_FIRST_DAY = -719_160
_LAST_DAY = 2_932_893
# NumPy's NaT, which stays as it is.
_NO_TIME = np.iinfo(np.int64).min


def to_local(instants: np.ndarray, zone: str) -> np.ndarray:
    if zone == UTC:
        return instants
    clocks = zoneinfo.ZoneInfo(zone)
    return _shifted(instants, lambda instant: _offset(_in_utc(instant).astimezone(clocks)))


def from_local(shown: np.ndarray, zone: str) -> np.ndarray:
    """An hour that comes twice is the first, and one that is skipped is the next."""
    if zone == UTC:
        return shown
    clocks = zoneinfo.ZoneInfo(zone)

    def to_instant(seconds: int) -> int:
        time = _in_utc(seconds).replace(tzinfo=clocks)
        before, after = _offset(time), _offset(time.replace(fold=1))
        return _HOUR - after if after > before else -before

    return _shifted(shown, to_instant)


def _in_utc(seconds: int) -> datetime.datetime:
    return _EPOCH + datetime.timedelta(0, seconds)


def _offset(time: datetime.datetime) -> int:
    return int((time.utcoffset() or datetime.timedelta()).total_seconds())


def _shifted(times: np.ndarray, shift_at: Callable[[int], int]) -> np.ndarray:
    """Each time plus its shift. That is asked for at both ends of each day, and within it only if they differ."""
    flat = np.ravel(times)
    within = np.clip(flat, _FIRST_DAY * DAY, _LAST_DAY * DAY)
    days, places = np.unique(within // DAY, return_inverse=True)
    ends = np.array([(shift_at(day * DAY), shift_at((day + 1) * DAY)) for day in days.tolist()], np.int64)
    first, last = ends.reshape(-1, 2).T
    shifts, is_changing = first[places], (first != last)[places]
    shifts[is_changing] = list(map(shift_at, within[is_changing].tolist()))
    return np.where(flat == _NO_TIME, flat, flat + shifts).reshape(np.shape(times))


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
