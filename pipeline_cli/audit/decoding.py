"""Opens and decodes every file that a spec would."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline_cli.audit.lookalikes import Look, look_of
from pipeline_cli.audit.sounds import Sound, listen
from pipeline_cli.codecs.pillow import is_transparent
from pipeline_cli.diagnostics import Diagnostic, shown_path
from pipeline_cli.images.suffixes import is_image
from pipeline_cli.locations.access import is_file, is_folder
from pipeline_cli.plan.audit_results import can_be_audited, save_bad_records
from pipeline_cli.plan.planner import Planner
from pipeline_cli.tables.table import Table
from pipeline_cli.transforms.base import Scope
from pipeline_cli.transforms.decode import Decode, content_of
from pipeline_cli.transforms.flow import Flow

_FILES_AT_ONCE = 256


@dataclass
class Files:
    faults: list[Diagnostic] = field(default_factory=list)
    # By position, a hash of the record's first file.
    digests: dict[int, int] = field(default_factory=dict)
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    # By the field that is decoded into, and then by position.
    shapes: defaultdict[str, dict[int, tuple[int, int]]] = field(default_factory=lambda: defaultdict(dict))
    # By the field of masks and then by value, the positions of those that have it.
    mask_values: defaultdict[str, defaultdict[int, list[int]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )
    # By position, the images whose transparency is lost: their files, or None for bytes in a table.
    transparent: dict[int, str | None] = field(default_factory=dict)
    sounds: dict[int, Sound] = field(default_factory=dict)
    # By position, that of the record's first image.
    looks: dict[int, Look] = field(default_factory=dict)


@dataclass(frozen=True)
class _Task:
    step: Decode
    flow: Flow
    # Whether the spec decodes these files, or only lists them.
    is_decoded: bool
    scope: Scope = field(default_factory=Scope)

    def offset(self, position: int) -> float:
        if not isinstance(offset := self.step.offset, str):
            return offset or 0
        return float(self.flow.index[offset]().take(np.array([position]))[0]) if offset in self.flow.index else 0

    @property
    def drops_alpha(self) -> bool:
        step = self.step
        return self.is_decoded and step.channels < 4 and step.palette == "colors" and step.background is None


@dataclass(frozen=True)
class _Content:
    digest: int = 0
    # An image's height and width.
    size: tuple[int, int] | None = None
    loses_alpha: bool = False
    # Those of a mask.
    values: tuple[int, ...] = ()
    # Why it cannot be read.
    cause: str | None = None
    sound: Sound | None = None
    look: Look | None = None


def _tasks(planner: Planner) -> Iterator[_Task]:
    for split in planner.rows:
        plan = planner.plan(split)
        decodes = [
            _Task(node.step, node.before, True, node.scope) for node in plan.nodes if isinstance(node.step, Decode)
        ]
        yield from decodes
        for name in plan.table.path_fields:
            if name not in [task.step.field for task in decodes]:
                yield _Task(Decode(field=name, dtype="float32"), plan.source, False)


def read_files(planner: Planner, progress: Callable[[int, int], None]) -> Files:
    tasks, files, done = list(_tasks(planner)), Files(), 0
    total = sum(len(task.flow.fit_rows) for task in tasks if task.step.field in task.flow.index)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for task in tasks:
            bad, inputs = {}, task.step.inputs_to_read(task.flow, task.flow.fit_rows)
            while part := list(itertools.islice(inputs, _FILES_AT_ONCE)):
                results = threads.map(_read, itertools.repeat(task), *zip(*part, strict=True))
                for (position, source), found in zip(part, results, strict=True):
                    if found.sound:
                        files.sounds[position] = found.sound
                    if found.cause:
                        bad[position] = _fault(planner.table, position, source, found.cause)
                        continue
                    if found.size:
                        files.shapes[task.step.output if task.is_decoded else task.step.field][position] = found.size
                    for value in found.values:
                        files.mask_values[task.step.output][value].append(position)
                    # All silences are alike.
                    if task.step.format != "mask" and not (found.sound and found.sound.is_silent):
                        files.digests.setdefault(position, found.digest)
                        files.sizes.update([found.size] if found.size else [])
                    if found.look:
                        files.looks.setdefault(position, found.look)
                    if found.loses_alpha:
                        files.transparent[position] = source if isinstance(source, str) else None
                progress(done := done + len(part), total)
            files.faults += bad.values()
            if task.is_decoded and can_be_audited(task.step, task.flow):
                save_bad_records(planner.store, planner.table, task.step, task.flow, bad)
    return files


def _read(task: _Task, position: int, source: str | bytes) -> _Content:
    sound = None
    try:
        if task.step.format == "audio":
            sound, samples = listen(reading := task.step.sound_reading(task.scope), source, task.offset(position))
            reading.check_rate(sound.rate)
            return _Content(_digest(samples), sound=sound)
        content, size, loses_alpha, look = content_of(source), None, False, None
        if task.is_decoded or (isinstance(source, str) and is_image(source)):
            value = task.step.codec(Scope())(content)
            if isinstance(value, np.ndarray) and task.step.format == "mask":
                return _Content(size=(value.shape[0], value.shape[1]), values=tuple(np.unique(value).tolist()))
            if isinstance(value, np.ndarray) and task.step.format == "image":
                loses_alpha = task.drops_alpha and is_transparent(content)
                # Hashing pixels also finds a copy that was saved with other metadata, or in another lossless format.
                size, look = (value.shape[0], value.shape[1]), look_of(value)
                content = repr(size).encode() + value.tobytes()
    except (ValueError, EOFError) as error:
        return _Content(cause=str(error), sound=sound)
    return _Content(_digest(content), size, loses_alpha, look=look)


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def lost_transparency(table: Table, files: Files) -> Iterator[Diagnostic]:
    """One warning, since a set of icons would else give one for each."""
    for position, file in sorted(files.transparent.items())[:1]:
        more = len(files.transparent) - 1
        message = (
            f"this image{f' and {more:,} more have' if more else ' has'} transparent pixels, which often turn black"
        )
        hint = "Give `decode` a colour to put under them, as in {background: white}, or keep alpha with `channels: 4`."
        found = replace(table.fault(position, "transparent-image", message, hint), severity="warning")
        yield replace(found, file=file, line=None, message=message) if file else found


def _fault(table: Table, position: int, source: str | bytes, cause: str) -> Diagnostic:
    if isinstance(source, bytes):
        return table.fault(position, "unreadable-file", cause)
    fault = Diagnostic("unreadable-file", cause, source)
    if table.origins and not is_file(source):
        file, row = table.origins.find(position)
        source = "named here" if is_folder(source or ".") else source
        return replace(
            fault, code="missing-file", message=f"there is no file {shown_path(source)}", file=file, line=row
        )
    return fault
