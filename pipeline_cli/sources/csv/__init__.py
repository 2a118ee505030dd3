"""The `csv` source. `excel` and `manifest` use its reader too.

`source` has the options. `layout` finds the delimiter and the header, `blocks` cuts and parses the rows with the help
of `quotes`, and `cell_types` types them. `mixtures`, `totals` and `footers` find what is no plain record or value, and
`reader` runs all of these.
"""
