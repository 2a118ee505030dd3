"""The index that a source gives: typed columns, read by position."""
