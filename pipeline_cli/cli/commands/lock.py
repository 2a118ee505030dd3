"""`pipe lock` records a spec's data in a lock."""

from __future__ import annotations

import os
from typing import Annotated

import typer

from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat
from pipeline_cli.cli.opening import snapshot_of_spec
from pipeline_cli.cli.rendering.terminal import print_json, say
from pipeline_cli.compiler.spec.loading import default_spec
from pipeline_cli.core.diagnostics import shown_path
from pipeline_cli.core.wording import counted


def lock(
    specs: Annotated[
        list[str] | None, typer.Argument(metavar="SPEC...", help="By default, the usual one.", show_default=False)
    ] = None,
    overrides: Overrides = None,
    format: OutputFormat = PrintFormat.text,
) -> None:
    """Record the spec's data in pipe.lock beside it, for `validate --locked` and `diff`.

    The specs of one folder share its lock, each under its file's name. Under `validate --locked`, other files, fields,
    counts, classes or splits are the error `changed-data`. Other settings alone, such as `epochs`, are the warning
    `stale-lock`.

    Files are hashed on all cores, and the store keeps the hashes by each file's size and times. A machine with an empty
    store reads all the data, also from a bucket. A checkout that turns line ends into CRLF changes a file.

    The lock is JSON, with no times and no absolute paths:

    - `lock_version` is 1.
    - `settings` has those that are not at their defaults, without paths. An `inline` source and your functions' code
      are hashes.
    - `source_records` is the source's count, and `records` each split's before any step.
    - `fields` has each field's type and missing count. From 10 values on, it also has a number's rounded mean and
      deviation, or the shares of up to 20 categories, each under a hash.
    - `classes` has each target's classes by name, with their counts in each split.
    - `files` has, for each of up to 5,000 files, its CRC-32 and 64 bits of its SHA-256.
    - `file_sums` replaces that for more files, with 512 lines of sums. They show any change, and name a changed or
      added file unless another in its line changed too.
    - `members` has a digest of each split, and 40-bit hashes of up to 4,096 records, which stand for the rest if there
      are more.

    So a lock holds no row. It does show the names of files, fields and classes, and anyone who can guess a category or
    a whole row can confirm it by its hash.
    """
    from pipeline_cli.learning.snapshots.locks import lock_beside, other_specs, write_lock

    results = []
    for given in specs or [default_spec()]:
        spec = os.path.abspath(os.path.expanduser(given))
        path = lock_beside(spec)
        others, snapshot = other_specs(path), snapshot_of_spec(spec, overrides)
        write_lock(path, others | {os.path.basename(spec): snapshot})
        results.append(
            {
                "spec": shown_path(spec),
                "lock": shown_path(path),
                "files": snapshot.files.count,
                "records": snapshot.length,
            }
        )
        if format == PrintFormat.text:
            amounts = f"{counted(snapshot.length, 'record')} in {counted(snapshot.files.count, 'file')}"
            say(f"Locked {shown_path(spec)}, with {amounts}, in {shown_path(path)}")
    if format == PrintFormat.json:
        print_json({"locked": results})
