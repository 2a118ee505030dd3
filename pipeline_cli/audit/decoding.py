"""Opens and decodes every file that a spec would."""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline_cli.audit.lookalikes import Look, look_of
from pipeline_cli.audit.sounds import Sound, measure_sound
from pipeline_cli.codecs.pillow import transparent_pixels
from pipeline_cli.codecs.transparency import vanishes_on
from pipeline_cli.diagnostics import Diagnostic, shown_path
from pipeline_cli.images.suffixes import is_image
from pipeline_cli.locations.access import is_file, is_folder
from pipeline_cli.plan.audit_results import can_be_audited, save_bad_records
from pipeline_cli.plan.planner import Planner
from pipeline_cli.tables.table import Table
from pipeline_cli.threads import thread_count
from pipeline_cli.transforms.base import Scope
from pipeline_cli.transforms.decode import Decode
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.formats.base import bytes_of
from pipeline_cli.transforms.formats.image import ImageFormat

_FILES_AT_ONCE = 256


@dataclass
class FileFindings:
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
    # How many images have transparent pixels.
    transparent: int = 0
    # By position, the drawings that vanish on their background: their files, or None for bytes in a table.
    vanished: dict[int, str | None] = field(default_factory=dict)
    sounds: dict[int, Sound] = field(default_factory=dict)
    # By position, that of the record's first image.
    looks: dict[int, Look] = field(default_factory=dict)


@dataclass(frozen=True)
class _Decoding:
    """One field's files in one split, and the step that reads them."""

    step: Decode
    flow: Flow
    # Whether the spec decodes these files, or only lists them.
    is_decoded: bool
    scope: Scope = field(default_factory=Scope)

    def offset(self, position: int) -> float:
        offset = self.step.offset
        if not isinstance(offset, str):
            return offset or 0
        return float(self.flow.index[offset]().take(np.array([position]))[0]) if offset in self.flow.index else 0

    @property
    def loses_alpha(self) -> bool:
        step = self.step
        keeps_it = step.channels == 4 and ImageFormat(step).ground is None
        return self.is_decoded and step.palette == "colors" and not keeps_it


@dataclass(frozen=True)
class _Findings:
    """Of one file."""

    digest: int = 0
    # An image's height and width.
    size: tuple[int, int] | None = None
    is_transparent: bool = False
    vanishes: bool = False
    # Those of a mask.
    values: tuple[int, ...] = ()
    # Why it cannot be read.
    cause: str | None = None
    sound: Sound | None = None
    look: Look | None = None


def _decodings(planner: Planner) -> Iterator[_Decoding]:
    for split in planner.rows:
        plan = planner.plan(split)
        decodes = [
            _Decoding(node.step, node.before, True, node.scope) for node in plan.nodes if isinstance(node.step, Decode)
        ]
        yield from decodes
        for name in plan.table.path_fields:
            if name not in [decoding.step.field for decoding in decodes]:
                yield _Decoding(Decode(field=name, dtype="float32"), plan.source, False)


def read_files(planner: Planner, progress: Callable[[int, int], None]) -> FileFindings:
    decodings, files, done = list(_decodings(planner)), FileFindings(), 0
    total = sum(len(decoding.flow.fit_rows) for decoding in decodings if decoding.step.field in decoding.flow.index)
    with ThreadPoolExecutor(thread_count()) as threads:
        for decoding in decodings:
            bad, inputs = {}, decoding.step.inputs_to_read(decoding.flow, decoding.flow.fit_rows)
            while part := list(itertools.islice(inputs, _FILES_AT_ONCE)):
                results = threads.map(_read, itertools.repeat(decoding), *zip(*part, strict=True))
                for (position, source), found in zip(part, results, strict=True):
                    if found.sound:
                        files.sounds[position] = found.sound
                    if found.cause:
                        bad[position] = _fault(planner.table, position, source, found.cause)
                    else:
                        _add_findings(files, decoding, position, source, found)
                done += len(part)
                progress(done, total)
            files.faults += bad.values()
            if decoding.is_decoded and can_be_audited(decoding.step, decoding.flow):
                save_bad_records(planner.store, planner.table, decoding.step, decoding.flow, bad)
    return files


def _add_findings(
    files: FileFindings, decoding: _Decoding, position: int, source: str | bytes, found: _Findings
) -> None:
    step = decoding.step
    if found.size:
        files.shapes[step.output if decoding.is_decoded else step.field][position] = found.size
    for value in found.values:
        files.mask_values[step.output][value].append(position)
    # All silences are alike, so they are no duplicates.
    if step.format != "mask" and not (found.sound and found.sound.is_silent):
        files.digests.setdefault(position, found.digest)
        if found.size:
            files.sizes[found.size] += 1
    if found.look:
        files.looks.setdefault(position, found.look)
    files.transparent += found.is_transparent
    if found.vanishes:
        files.vanished[position] = source if isinstance(source, str) else None


def _read(decoding: _Decoding, position: int, source: str | bytes) -> _Findings:
    step, sound = decoding.step, None
    try:
        if step.format == "audio":
            reading = step.sound_reading(decoding.scope)
            sound, samples = measure_sound(reading, source, decoding.offset(position))
            reading.check_rate(sound.rate)
            return _Findings(_digest(samples), sound=sound)
        content = bytes_of(source)
        if decoding.is_decoded or (isinstance(source, str) and is_image(source)):
            value = step.codec(Scope())(content)
            if isinstance(value, np.ndarray) and step.format == "mask":
                return _Findings(size=(value.shape[0], value.shape[1]), values=tuple(np.unique(value).tolist()))
            if isinstance(value, np.ndarray) and step.format == "image":
                return _of_image(decoding, content, value)
    except (ValueError, EOFError) as error:
        return _Findings(cause=str(error), sound=sound)
    return _Findings(_digest(content))


def _of_image(decoding: _Decoding, content: bytes, pixels: np.ndarray) -> _Findings:
    size, rgba = (pixels.shape[0], pixels.shape[1]), transparent_pixels(content)
    return _Findings(
        # Hashing pixels also finds a copy that was saved with other metadata, or in another lossless format.
        _digest(repr(size).encode() + pixels.tobytes()),
        size,
        is_transparent=rgba is not None,
        vanishes=rgba is not None and decoding.loses_alpha and vanishes_on(rgba, ImageFormat(decoding.step).ground),
        look=look_of(pixels),
    )


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def vanished_drawings(table: Table, files: FileFindings) -> Iterator[Diagnostic]:
    """One warning, since a set of icons would else give one for each."""
    if not files.vanished:
        return
    position, more = min(files.vanished), len(files.vanished) - 1
    subject = f"this image and {more:,} more decode" if more else "this image decodes"
    message = f"{subject} to one flat colour, since only transparency tells the drawing from its `background`"
    hint = "Give `decode` another colour, as in {background: gray}, or keep alpha with `channels: 4`."
    found = replace(table.fault(position, "transparent-image", message, hint), severity="warning")
    file = files.vanished[position]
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
