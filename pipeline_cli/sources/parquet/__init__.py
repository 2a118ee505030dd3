"""Reads Parquet: its files, the columns in their folders' names, and Arrow's types."""
