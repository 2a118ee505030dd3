"""Writes a spec's records as shards, from its plans to the finished folder.

A shard is known by the hash of what went into it. Records are cut into jobs that hold values and the addresses of
files, so a thread and a task of Ray's run the same function. A shard waits under its hash until all are whole, which is
how a later write finds it.

Each part of a mix is written as a spec of its own would be, into the same folder. Any other source is the one part "".
"""

from __future__ import annotations

import itertools
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic, notices, refusal
from pipeline_cli.engine.engine import Engine
from pipeline_cli.io.locations.access import check_stamps, read_bytes
from pipeline_cli.io.locations.addresses import absolute, child, is_remote
from pipeline_cli.learning.runs.permissions import keep_as_private_as_data
from pipeline_cli.sources.shards.index import FormatName, Shard, ShardIndex, field_as_json
from pipeline_cli.sources.shards.layout import SUFFIXES, format_named
from pipeline_cli.steps.blocks import KEY, length
from pipeline_cli.steps.stream.shuffle import Shuffle
from pipeline_cli.tools.write.files import Embedding, embed_files
from pipeline_cli.tools.write.folder import OutputFolder, content_hash, unfinished
from pipeline_cli.tools.write.records import Records, plan_to_write
from pipeline_cli.tools.write.shard import Job, UnreadFile
from pipeline_cli.tools.write.spec import SPEC, NewSpec
from pipeline_cli.tools.write.steps import divide_steps, names_done
from pipeline_cli.tools.write.workers import Workers, local_threads, ray_cluster

# The characters of a part's name that go into the names of its shards.
_LONGEST_LABEL = 64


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
    _refuse_own_source(planner, output)
    engines = {name: engine.of_part(name) for name in planner.parts} or {"": engine}
    # A mix takes each part's records in a random order, before the spec's own steps.
    later = [Shuffle(), *planner.spec.document.transforms] if planner.parts else []
    steps = {part: divide_steps(own, later) for part, own in engines.items()}
    plans = {part: [plan_to_write(own, steps[part], split) for split in planner.rows] for part, own in engines.items()}
    # Those of a mix were made before its parts' steps had learnt anything.
    planner.plans.clear()
    embeddings = embed_files(planner, steps, {part: own[0].result.schema.fields for part, own in plans.items()})
    records = {part: Records(engines[part], it, format_named(format)(it.fields)) for part, it in embeddings.items()}
    for name in dict.fromkeys(name for it in embeddings.values() for name in it.outside):
        notices.warning("The files in '%s' stay outside the shards, since %s still opens them by name.", name, SPEC)
    name = str(planner.spec.document.name)
    total = sum(plan.result.count.bound for own in plans.values() for plan in own)
    pool = local_threads(any(it.files for it in embeddings.values())) if ray is None else ray_cluster(ray)
    with OutputFolder.opened(output, name) as folder, pool as workers:
        if not is_remote(output):
            keep_as_private_as_data(Path(output), planner)
        maker = _ShardMaker(folder, workers, records)
        for part, embedding in embeddings.items():
            for job in _jobs(part, plans[part], records[part], format, embedding, shard_bytes):
                maker.add(job)
                progress(maker.records_done, total or None)
        starts, suffix = _name_starts(list(engines)), SUFFIXES[format]
        shards = _named(maker.finished(), starts, suffix)
        for part in engines:
            if not any(shard.records for shard in shards if shard.part == part):
                message = f"part '{part}' has no record to write" if part else "there is no record to write"
                raise refusal("empty-dataset", message, planner.spec.path)
        check_stamps(planner.table.stamps)
        globs = {part: {split: f"{starts[part]}{split}-*{suffix}" for split in planner.rows} for part in engines}
        other_files = NewSpec(planner.spec, steps, embeddings, output).files(globs)
        index = ShardIndex(
            name=name,
            format=format,
            fields={
                part: {name: field_as_json(field) for name, field in embedding.fields.items()}
                for part, embedding in embeddings.items()
            },
            shards=shards,
            other_files={path: content_hash(content) for path, content in other_files.items()},
        )
        folder.finish(index, other_files)
    skipped = len(planner.table.faults) + len(engine.log.skipped)
    return Written(child(output, SPEC), shards, maker.kept, skipped, names_done(steps))


def _refuse_own_source(planner: Planner, output: str) -> None:
    real = (lambda address: address) if is_remote(output) else os.path.realpath
    inside = child(real(output), "")
    if any(real(file).startswith(inside) for file in planner.table.inputs):
        raise refusal("output-exists", "the spec reads its data from here", output, hint="Choose another --output.")


def _jobs(
    part: str, plans: Sequence[Plan], records: Records, format: FormatName, embedding: Embedding, shard_bytes: int
) -> Iterator[Job]:
    for plan in plans:
        first = 0
        for block in records.shards(plan, shard_bytes):
            yield Job(format, embedding.fields, list(embedding.files), part, plan.split, first, block)
            first += length(block)


def _name_starts(parts: Sequence[str]) -> dict[str, str]:
    """What the names of each part's shards begin with. It is safe in a glob, and on a disk that ignores case."""
    labels = [re.sub(r"[^a-z0-9]+", "_", part.lower())[:_LONGEST_LABEL] for part in parts]
    if len(set(labels)) < len(labels):
        labels = [f"{number}_{label}" for number, label in enumerate(labels, 1)]
    return {part: label and f"{label}-" for part, label in zip(parts, labels, strict=True)}


def _named(shards: Sequence[Shard], starts: Mapping[str, str], suffix: str) -> list[Shard]:
    """Each name has its split's number of shards, by which anyone can see that one is missing."""
    named = []
    for start, group in itertools.groupby(shards, lambda shard: starts[shard.part] + shard.split):
        own = list(group)
        for number, shard in enumerate(own):
            named.append(shard.model_copy(update={"name": f"{start}-{number:05}-of-{len(own):05}{suffix}"}))
    return named


class _ShardMaker:
    """Has each job's shard written, unless it is there already. Only a few jobs are held at a time."""

    def __init__(self, folder: OutputFolder, workers: Workers, records: Mapping[str, Records]) -> None:
        """`records` are by part."""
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
                self._reject(job, file)
            job = job.without([file.row for file in unread])
            wait = self._start(job)
        size = self._folder.storage.size(unfinished(job.key)) if wait else self._folder.size_of(job.key)
        if size is None:
            message = "a shard was written, but is not here"
            hint = "Another `pipe write` may be at work, or Ray's machines may not share this folder."
            raise refusal("missing-shard", message, self._folder.address, hint=hint)
        count = length(job.records)
        shard = {"name": job.key, "part": job.part, "split": job.split, "records": count, "bytes": size}
        self._shards.append(Shard.model_validate(shard | {"key": job.key}))
        self.records_done += count
        if not wait:
            self.kept += 1

    def _reject(self, job: Job, file: UnreadFile) -> None:
        message = f"the file cannot be read: {file.cause}"
        try:
            read_bytes(file.address)
        except OSError:
            found = Diagnostic("unreadable-file", message, file.address)
            self._records[job.part].reject(int(job.records[KEY][file.row]), found)
        else:
            # The record is good, so to skip it would lose it.
            hint = "It can be read here. With --ray, each machine must reach it under the same name."
            raise refusal("worker-failed", message, file.address, hint=hint)
