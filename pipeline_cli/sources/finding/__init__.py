"""A source's files are found from the paths in its spec.

A list is read in its own order, and the matches of each entry in natural order (1, 2, 10). A path that exists as
written is never read as a pattern. An accented name matches in either Unicode form, macOS's (NFD) or a table's (NFC),
in paths, globs and classes.

Hidden files and folders, `__MACOSX`, `Thumbs.db`, `desktop.ini` and the working files of Spark and Hive, such as
`_temporary` and `_SUCCESS`, are never data. Other files that a folder source does not take are counted in one notice,
and `pipe audit` lists them.

- `not-data` is the error for a file that turns out to be a web page, a server's error or a Git LFS pointer, and for
  JSON that is read as CSV.
- `changed-file` is the error for a table that changes while it is read, or between planning and training, and for a
  `.npy` file that is written again during a run.
- `pooled-splits` is the error for a folder whose files or subfolders name several splits, as `train-00001.parquet`,
  `adult_test.csv`, `val2017/` and `split=test/` do. To read them as one, name their files with a glob or a list, or set
  `pool_splits: true`. New data for a run is read whole.
"""
