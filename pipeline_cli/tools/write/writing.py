"""Writes a spec's records as shards, from its plans to the finished folder.

A shard is known by the hash of what went into it. Records are cut into jobs that hold values and the addresses of
files, so a thread and a task of Ray's run the same function. A shard waits under its hash until all are whole, which is
how a later write finds it.
"""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic, SpecError, notices, refusal
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.locations.access import check_stamps, read_bytes
from pipeline_cli.io.locations.addresses import absolute, child, is_remote
from pipeline_cli.learning.runs.permissions import keep_as_private_as_data
from pipeline_cli.sources.mix import Mix
from pipeline_cli.sources.shards.index import FormatName, Shard, ShardIndex, field_as_json
from pipeline_cli.sources.shards.layout import SUFFIXES, format_named
from pipeline_cli.steps.blocks import KEY, length
from pipeline_cli.tools.write.files import Embedding, embed_files
from pipeline_cli.tools.write.folder import OutputFolder, content_hash, unfinished
from pipeline_cli.tools.write.records import Records, plan_to_write
from pipeline_cli.tools.write.shard import Job, UnreadFile
from pipeline_cli.tools.write.spec import SPEC, NewSpec
from pipeline_cli.tools.write.steps import divide_steps
from pipeline_cli.tools.write.workers import Workers, local_threads, ray_cluster


@dataclass(frozen=True)
class Written:
    """What a folder holds after a write."""

    # The address of the spec that reads it.
    spec: str
    shards: Sequence[Shard]
    # How many of them an earlier write had made.
    kept: int
    # How many bad records were left out.
    skipped: int
    steps_done: Sequence[str]


def write_shards(
    planner: Planner,
    format: FormatName,
    output: str,
    shard_bytes: int,
    ray: str | None = None,
    progress: Callable[[int, int | None], None] = lambda done, total: None,
) -> Written:
    """Raises PipeError or OSError. `progress` is told how many records are written, and of how many."""
    output, engine = absolute(output), Engine(planner)
    _refuse_mix(planner)
    _refuse_own_source(planner, output)
    steps = divide_steps(engine)
    plans = [plan_to_write(engine, steps, split) for split in planner.rows]
    embedding = embed_files(planner, steps, plans[0].result.schema.fields)
    records = Records(engine, embedding, format_named(format)(embedding.fields))
    for name in embedding.outside:
        notices.warning("The files in '%s' stay outside the shards, since %s still opens them by name.", name, SPEC)
    name, total = str(planner.spec.document.name), sum(plan.result.count.bound for plan in plans)
    pool = local_threads() if ray is None else ray_cluster(ray)
    with OutputFolder.opened(output, name) as folder, pool as workers:
        if not is_remote(output):
            keep_as_private_as_data(Path(output), planner)
        maker = _ShardMaker(folder, workers, records)
        for job in _jobs(plans, records, format, embedding, shard_bytes):
            maker.add(job)
            progress(maker.records_done, total or None)
        shards = _named(maker.finished(), SUFFIXES[format])
        if not any(shard.records for shard in shards):
            raise refusal("empty-dataset", "there is no record to write", planner.spec.path)
        check_stamps(planner.table.stamps)
        globs = {str(shard.split): f"{shard.split}-*{SUFFIXES[format]}" for shard in shards}
        other_files = NewSpec(planner.spec, steps, embedding, output).files(globs)
        index = ShardIndex(
            name=name,
            format=format,
            fields={name: field_as_json(field) for name, field in embedding.fields.items()},
            shards=shards,
            other_files={path: content_hash(content) for path, content in other_files.items()},
        )
        folder.finish(index, other_files)
    skipped = len(planner.table.faults) + len(engine.log.skipped)
    return Written(child(output, SPEC), shards, maker.kept, skipped, [listed.step.name for listed in steps.done])


def _refuse_mix(planner: Planner) -> None:
    if isinstance(planner.spec.document.source, Mix):
        message = "a mix draws other records in each epoch, so it cannot be written as one set of shards"
        hint = "Write each part from a spec of its own, and mix those folders as `{type: shards, path: DIR}`."
        raise planner.spec.refusal(SpecError("invalid-value", message, hint, ("source", "type")))


def _refuse_own_source(planner: Planner, output: str) -> None:
    real = (lambda address: address) if is_remote(output) else os.path.realpath
    inside = child(real(output), "")
    if any(real(file).startswith(inside) for file in planner.table.inputs):
        raise refusal("output-exists", "the spec reads its data from here", output, hint="Choose another --output.")


def _jobs(
    plans: Sequence[Plan], records: Records, format: FormatName, embedding: Embedding, shard_bytes: int
) -> Iterator[Job]:
    for plan in plans:
        first = 0
        for block in records.shards(plan, shard_bytes):
            yield Job(format, embedding.fields, list(embedding.files), plan.split, first, block)
            first += length(block)


def _named(shards: Sequence[Shard], suffix: str) -> list[Shard]:
    """Each name has its split's number of shards, by which anyone can see that one is missing."""
    named = []
    for split, group in itertools.groupby(shards, lambda shard: shard.split):
        own = list(group)
        for number, shard in enumerate(own):
            named.append(shard.model_copy(update={"name": f"{split}-{number:05}-of-{len(own):05}{suffix}"}))
    return named


class _ShardMaker:
    """Has each job's shard written, unless it is there already. Only a few jobs are held at a time."""

    def __init__(self, folder: OutputFolder, workers: Workers, records: Records) -> None:
        self._folder, self._workers, self._records = folder, workers, records
        # Each job with what waits for it, or with None if its shard is there.
        self._waiting: deque[tuple[Job, Callable[[], list[UnreadFile]] | None]] = deque()
        self._shards: list[Shard] = []
        self.records_done = self.kept = 0

    def add(self, job: Job) -> None:
        self._waiting.append((job, self._start(job)))
        while len(self._waiting) > self._workers.capacity():
            self._finish_oldest()

    def finished(self) -> list[Shard]:
        """In the order of their jobs, each under its key."""
        while self._waiting:
            self._finish_oldest()
        return self._shards

    def _start(self, job: Job) -> Callable[[], list[UnreadFile]] | None:
        if self._folder.size_of(job.key) is not None:
            return None
        return self._workers.start(job, self._folder.address, unfinished(job.key))

    def _finish_oldest(self) -> None:
        job, wait = self._waiting.popleft()
        while wait and (unread := wait()):
            for file in unread:
                self._reject(int(job.records[KEY][file.row]), file)
            job = job.without([file.row for file in unread])
            wait = self._start(job)
        size = self._folder.storage.size(unfinished(job.key)) if wait else self._folder.size_of(job.key)
        if size is None:
            message = "a shard was written, but is not here"
            hint = "Another `pipe write` may be at work, or Ray's machines may not share this folder."
            raise refusal("missing-shard", message, self._folder.address, hint=hint)
        count = length(job.records)
        shard = {"name": job.key, "split": job.split, "records": count, "bytes": size, "key": job.key}
        self._shards.append(Shard.model_validate(shard))
        self.records_done += count
        if not wait:
            self.kept += 1

    def _reject(self, key: int, file: UnreadFile) -> None:
        message = f"the file cannot be read: {file.cause}"
        try:
            read_bytes(file.address)
        except OSError:
            self._records.reject(key, Diagnostic("unreadable-file", message, file.address))
        else:
            # The record is good, so to skip it would lose it.
            hint = "It can be read here. With --ray, each machine must reach it under the same name."
            raise refusal("worker-failed", message, file.address, hint=hint)
