"""Time zones and ISO times, which pipe works out without pandas, held to pandas."""

import datetime
import zoneinfo

import numpy as np
import pandas as pd
import pytest

from pipeline_cli.io.tables.chronology import times_of
from pipeline_cli.io.tables.columns import Text
from pipeline_cli.io.tables.dates.zones import from_local, to_local


@pytest.mark.parametrize("zone", ["Europe/Dublin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kolkata"])
def test_clocks_are_read_and_set_through_every_change(zone):
    years = [pd.date_range(f"{year}", f"{year + 1}", freq="20min", unit="s") for year in (1968, 2024, 2050)]
    times, clocks = years[0].append(years[1:]), zoneinfo.ZoneInfo(zone)
    shown = times.tz_localize("UTC").tz_convert(clocks).tz_localize(None)
    np.testing.assert_array_equal(to_local(times.asi8, zone), shown.asi8)
    instants = times.tz_localize(clocks, np.ones(len(times), bool), datetime.timedelta(hours=1))
    np.testing.assert_array_equal(from_local(times.asi8, zone), instants.asi8)


@pytest.mark.parametrize(
    "texts",
    [
        ["2024-01-02", "2024-01-02 9:30", "2024-01-02T09:30:01.25-0530", "9999-12-31 23:59:59.5 +01:00"],
        ["1960-01-01 00:00:00.5", "2024-01-02T09:30:01.123456789Z"],
        ["2024-01-02T093001", "2024-02", "20240302"],
    ],
)
def test_iso_times_keep_their_zones_and_fractions(texts):
    column = Text.of([text.encode() for text in texts])
    expected = pd.to_datetime(texts, format="ISO8601", utc=True).tz_localize(None).to_numpy()
    np.testing.assert_array_equal(times_of("at", column, np.arange(len(texts))), expected)
