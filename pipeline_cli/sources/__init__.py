"""The sources of tables and of files of any kind, and the base classes of all sources.

Limits:

- A second header row of plain text over text columns looks like a record. Splits are known only by the words train,
  validation and test and their usual short forms. Merged cells are not seen in `.xlsb`.
- A row index with no telling name is recognised only as the first column, and from 50 records.
- A source of `.npy` files over 256 MiB is mapped. A change to it stops the run with the file's name, but a file that is
  truncated in the instant of a read can still kill the process with SIGBUS.
- A JSON file that is one value is parsed whole, into several times its size in memory.
- Python parses workbooks, a `SequenceExample`, and the parts of JSON Lines or TFRecord that are unlike the records
  before them, which is several times slower than the rest.
- Each workbook is read in a process of its own.
- Long bytes in an uncompressed TFRecord stay in their file; those in a compressed one, or in Parquet, are copied.
- `join` holds the other parts' fields in memory, once for each record. A vocabulary is counted anew in each process.
- PostgreSQL's arrays of several dimensions, and its dates of `infinity`, are not read.
- Without pandas, Parquet's lists of timestamps finer than a microsecond are not read.
- A data set given as `data` costs about 25 µs a record in Python, besides its own work.
- Arrays of token ids are known by their names, and only in `data`. Others are scaled as features unless they are
  `unprepared`.
- Each process asks a database, or calls a `python` source or a `flat_map`, for itself. While an iterable is read, it
  takes about twice its size on the disk. Under the default budget, an endless one of small records runs long before it
  is refused; a notice after 10 seconds says how far it has come.
- Remote JSON Lines or CSV whose table is larger than the store is fetched at each `load`, and takes its full size on
  the disk while it is in use.
- A mix cannot lie within another source, and no `cache` or `window` can follow it in `train`.
- A mix keeps a copy of its parts' narrow columns in the store. Remote files that a part decodes are fetched ahead only
  if no part has a random step or a function. A record has draws of its own for 16,384 copies in an epoch, and later
  copies repeat them.
"""
