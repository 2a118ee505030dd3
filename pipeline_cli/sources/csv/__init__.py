"""The `csv` source. `excel` and `manifest` use its reader too.

`source` has the options. `layout` finds the delimiter and the header, whose rows `headers` joins if it has several.
`blocks` cuts and parses the records with the help of `quotes` and `escapes`, and `cell_types` types them. `mixtures`,
`totals` and `footers` find what is no plain record or value, and `reader` runs all of these.
"""
