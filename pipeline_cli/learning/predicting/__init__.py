"""A finished run on new data."""
