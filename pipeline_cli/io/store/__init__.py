"""The store is a disposable cache of arrays in memory-mapped files, which keeps to a budget.

An entry's key covers the source, the steps, their fitted values and code, and the installed packages that a function
imports (by their files' sizes and times). Each stored record also carries the size and times of its files. A file that
a function opens is covered only if a field names it. A file is looked at when a dataset or loader first needs its
record, and not between epochs.

Records are added as they are computed, by any number of runs at once, so a pass that is cut short keeps what it did. A
later run verifies each record's checksum when it first reads it, and a damaged entry is rebuilt. With a full or
read-only disk, the run says so and goes on without the store.

### What is stored

Records are stored only where that pays, as estimated from the files' headers. The result of the fixed steps is stored:

- At once, if it is under 67 MB in all.
- In the first pass, if writing it is cheap beside computing it, as after a `resize`.
- A share in each of up to four passes, if writing costs more than a tenth of computing. If four passes are too few, it
  is not stored.

Images of varying size follow the same rules, but are not stored past 4 GB in all, nor at over 1 MB each.

### Sharing the store

pipe makes `PIPE_CACHE_DIR` with mode 0700. If that folder exists, its mode is left alone, and the `store` folder inside
it is private. To share a store, open its folder to a group before the first use:

```sh
mkdir /data/pipe-cache && chgrp team /data/pipe-cache && chmod 2770 /data/pipe-cache
```

Whatever any member stores is then open to all of them, whoever could read the original. A folder counts as shared if it
was made writable for a group, or was given the setgid bit. The mode that your umask gives to any new folder does not
count, nor does a public folder such as `/tmp`. To share a store that is already in use, delete its `store` folder
first.
"""
