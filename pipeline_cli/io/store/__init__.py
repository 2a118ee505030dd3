"""A disposable, size-bounded cache of arrays in memory-mapped files."""
