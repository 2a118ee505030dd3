"""Time series: windows over rows, and forecasts."""
