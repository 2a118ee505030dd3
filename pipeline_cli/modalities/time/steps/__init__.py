"""The steps for time series, as the registry finds them."""

from pipeline_cli.modalities.time.steps.naive_error import NaiveError
from pipeline_cli.modalities.time.steps.scale_window import ScaleWindow
from pipeline_cli.modalities.time.steps.window import Window

STEPS = (Window, ScaleWindow, NaiveError)
