"""The `excel` source: `workbooks` turns a sheet into CSV text, which `source` gives to the reader of `csv`."""
