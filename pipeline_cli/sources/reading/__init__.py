"""The base classes of the sources that read tables, and helpers that turn files into columns."""
