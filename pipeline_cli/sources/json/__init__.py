"""Reads JSON: its text, the layouts that hold records in it, and the columns of those records."""
