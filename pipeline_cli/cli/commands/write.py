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
    """Write the records as shards, as they are before the first step that decodes, draws or batches."""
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
