"""The steps for time series, as the registry finds them."""

from pipeline_cli.modalities.time.steps.window import Window

STEPS = (Window,)
