"""`pipe write` writes a spec's records as shards, beside a spec that reads them."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated

import typer

from pipeline_cli.cli.arguments import OutputFormat, Overrides, PrintFormat, SpecPath, Verbose, size_in_bytes
from pipeline_cli.cli.opening import opened
from pipeline_cli.cli.rendering.terminal import print_json, print_table, say, showing_progress
from pipeline_cli.core.diagnostics import shown_path
from pipeline_cli.core.wording import counted, size_text


class ShardFormatName(StrEnum):
    """The values of `--to`."""

    parquet = "parquet"
    tfrecord = "tfrecord"
    webdataset = "webdataset"


def write(
    to: Annotated[ShardFormatName, typer.Option(help="The shards' format.", show_default=False)],
    output: Annotated[str, typer.Option(metavar="DIR", help="A folder, on a disk or in a bucket.", show_default=False)],
    spec: SpecPath = None,
    shard_size: Annotated[str, typer.Option(metavar="SIZE", help="A shard's size, before compression.")] = "256MB",
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Write on this Ray cluster.", show_default=False)
    ] = None,
    overrides: Overrides = None,
    format: OutputFormat = PrintFormat.text,
    verbose: Verbose = False,
) -> None:
    """Write the records as shards, as they are before the first step that decodes, draws or batches.

    The folder gets shards such as `train-00000-of-00012.tar`, a `shards.json` with each field's type and kind, and a
    `pipe.yaml` with the remaining steps and `train`. A spec that is written to a bucket names its shards in full, so
    download it to use it. `--shard-size` needs a unit. The values of a few shards, but not their files, are in memory
    at a time.

    ### Steps that remain

    These steps also end the part that is written, and stay in the new spec:

    - `window`, `shard`, `repeat`, `cache` and `prefetch`, which belong to each run.
    - A `map` with a function, unless it has `numpy: true` and `pure: true`, since it may draw or need TensorFlow.
    - A step that leaves the splits with different fields, since one source reads them all.
    - With `train`: a fitted step, `tokenize`, or a step that changes a field in place, since the run needs it to
      prepare new data.
    - With `train` or `window`: a step that changes or drops the split's groups, times or series, since folds and
      windows go by that field.
    - With `train`, and no `group` or `order_by` in the split: a `flat_map`, so that its records stay in one fold.

    The modules of a remaining function are copied to `code/`, except in a bucket. A `${VAR}` in its `args` stays a
    name.

    If `train` is shuffled before anything depends on its order, it is written shuffled, so a folder of classes does not
    give shards of one class. An `explode` or `flat_map` that gives the files to decode is done, and its records are
    separate in the shards. Give the split a `group` to keep them in one fold.

    ### Writing a mix

    Each part is written as a spec of its own would be, with each of its records once, to shards such as
    `web-train-00000-of-00003.tar`. The new spec mixes those with the same weights, and has all the steps that follow
    the mix. So an epoch has the same shares, and a part's records take their turns in another order.

    ### Files in shards

    A file goes in as its own bytes, under the name of the field that `decode` makes of it, such as `image`. `path`
    stays, as a name that is never opened. If no step opens any file, the files go in as `path_bytes`. Files stay
    outside, with a warning, if a remaining step still needs their names. That is so for a function that opens them, a
    `dedupe` of them after `decode`, and a `decode` that only some splits have or whose path a remaining step makes.

    A missing or unreadable file stops the write, or is left out with `on_error: skip`. A folder on a disk gets
    permissions that are no wider than those of its data.

    ### Shards in other tools

    | Field | Parquet | TFRecord | WebDataset |
    |---|---|---|---|
    | A number or a boolean | Its own type | `int64_list` or `float_list` | In `N.json` |
    | `float64` or `uint64` | Its own type | Raw little-endian bytes, for `tf.io.decode_raw` | In `N.json` |
    | Text | A string, which must be UTF-8 | `bytes_list` | In `N.json` |
    | A date | A timestamp in UTC | Seconds since 1970 | Seconds since 1970 |
    | A missing value | Null | NaN, or empty text | `null`, or empty text |
    | An array | Nested lists | Flat; raw bytes for `uint8` | `N.FIELD.npy`; text is in `N.json` |
    | A file | Binary | `bytes_list` | `N.jpg`, or `N.FIELD.jpg` if there are several |

    An array with two dimensions that vary also has `FIELD.shape`. A field that a format cannot hold is refused by name.

    ### Stopping and writing again

    Shards are made in a hidden subfolder and get their names once all are whole, and `pipe.yaml` comes last. So a glob
    finds nothing of a write that was stopped, unless it stopped during the renaming. The source `shards` refuses a
    split in which a shard is missing or has another size.

    Running the command again keeps every shard whose values and files are unchanged, and replaces the rest. It refuses
    a folder that holds other things and no shards, the shards of a spec with another `name`, and a `pipe.yaml` that you
    have edited. On a disk, a second writer is refused at once. A bucket has no locks, so a writer there stops when it
    finds that another has changed the folder.

    ### Writing on Ray

    `--ray` needs the extra `ray` and a running cluster, and `--ray auto` finds one on this machine. The command runs
    the steps and divides the records into shards. Ray's tasks read the files, and encode and upload the shards, which
    get the same bytes as without Ray. A task whose worker dies is started again. Each machine needs the same versions
    of pipe and pyarrow, and must reach the files and the output under the same names, with its own credentials.
    """
    from pipeline_cli.tools.write.writing import write_shards

    shard_bytes, planner = size_in_bytes(shard_size, "--shard-size"), opened(spec, overrides)
    with showing_progress("Writing") as progress:
        written = write_shards(planner, to.value, output, shard_bytes, ray, progress)
    splits: dict[str, dict[str, int]] = {}
    for shard in written.shards:
        totals = splits.setdefault(shard.split, {"records": 0, "shards": 0, "bytes": 0})
        totals["records"] += shard.records
        totals["shards"] += 1
        totals["bytes"] += shard.bytes
    if format == PrintFormat.json:
        result = {"spec": shown_path(written.spec), "format": to.value, "splits": splits}
        print_json(result | {"steps_done": written.steps_done, "kept_shards": written.kept, "skipped": written.skipped})
        return
    rows = [[split, f"{it['records']:,}", f"{it['shards']:,}", size_text(it["bytes"])] for split, it in splits.items()]
    print_table(["split", "records", "shards", "size"], rows)
    say()
    if written.kept:
        say(f"Kept {counted(written.kept, 'shard')} of an earlier write.")
    if written.skipped:
        say(f"Left out {counted(written.skipped, 'bad record')}.")
    if written.steps_done:
        say(f"The records have been through {', '.join(written.steps_done)}.")
    say(f"{shown_path(written.spec)} reads them, and has the remaining steps.")
