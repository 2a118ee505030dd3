"""The `parquet` source.

`source` has the options, `reader` reads the files, and `arrow_cells` converts their types. `partitions`, `delta` and
`hub` read what Hive, Delta Lake and the Hugging Face hub add to them, and `present_files` leaves out the files
that a table has removed.
"""
