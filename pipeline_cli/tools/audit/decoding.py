"""Opens and decodes every file that a spec would, and those that it only lists."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from pipeline_cli.compiler.plan.audit_results import can_be_audited, save_bad_records
from pipeline_cli.compiler.plan.planner import Planner
from pipeline_cli.core.diagnostics import Diagnostic, shown_path
from pipeline_cli.core.threads import thread_count
from pipeline_cli.core.wording import counted, install_command
from pipeline_cli.io.locations.access import is_file, is_folder
from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.audio.audit import Sound, measure_sound
from pipeline_cli.modalities.audio.formats.audio import has_audio
from pipeline_cli.modalities.image.audit.lookalikes import Look, look_of
from pipeline_cli.modalities.image.codecs.image import ImageCodec
from pipeline_cli.modalities.image.codecs.pillow import transparent_pixels
from pipeline_cli.modalities.image.codecs.transparency import vanishes_on
from pipeline_cli.modalities.image.formats.image import WHITE, ImageFormat
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.formats.base import bytes_of
from pipeline_cli.tools.audit.file_fields import FileField, file_fields, format_of, not_checked

_FILES_AT_ONCE = 256


@dataclass
class FileFindings:
    faults: list[Diagnostic] = field(default_factory=list)
    # What was not opened or not decoded, and why.
    unchecked: list[Diagnostic] = field(default_factory=list)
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
    # Why it was only read, and not decoded.
    undecoded: str | None = None


def read_files(planner: Planner, progress: Callable[[int, int], None]) -> FileFindings:
    """`progress` is given the files done, and their total."""
    fields, unchecked = file_fields(planner)
    files, done, total = FileFindings(unchecked=unchecked), 0, sum(len(it.flow.fit_rows) for it in fields)
    undecoded: Counter[tuple[str, str]] = Counter()
    with ThreadPoolExecutor(thread_count()) as threads:
        for opened in fields:
            bad, inputs = {}, opened.step.inputs_to_read(opened.flow, opened.flow.fit_rows)
            while part := list(itertools.islice(inputs, _FILES_AT_ONCE)):
                results = threads.map(_read, itertools.repeat(opened), *zip(*part, strict=True))
                for (position, source), found in zip(part, results, strict=True):
                    if found.sound:
                        files.sounds[position] = found.sound
                    if found.undecoded:
                        undecoded[opened.step.field, found.undecoded] += 1
                    if found.cause:
                        bad[position] = _fault(planner.table, position, source, found.cause)
                    else:
                        _add_findings(files, opened, position, source, found)
                done += len(part)
                progress(done, total)
            files.faults += bad.values()
            if opened.is_exact and can_be_audited(opened.step, opened.flow):
                save_bad_records(planner.store, planner.table, opened.step, opened.flow, bad)
    for (name, reason), count in undecoded.items():
        message = f"{counted(count, 'file')} of '{name}' could be read but not decoded, since {reason}"
        files.unchecked.append(not_checked(planner, message))
    return files


def _add_findings(files: FileFindings, opened: FileField, position: int, source: str | bytes, found: _Findings) -> None:
    step = opened.step
    name = step.output if opened.is_decoded else step.field
    if found.size:
        files.shapes[name][position] = found.size
    # With no `decode` to say so, only its name tells that a field holds masks.
    if step.format == "mask" or (found.size and not opened.is_decoded and "mask" in name.lower()):
        positions = files.mask_values[name]
        for value in found.values:
            positions[value].append(position)
        return
    # All silences are alike, so they are no duplicates.
    if not (found.sound and found.sound.is_silent):
        files.digests.setdefault(position, found.digest)
    if found.size:
        files.sizes[found.size] += 1
    if found.look:
        files.looks.setdefault(position, found.look)
    files.transparent += found.is_transparent
    if found.vanishes:
        files.vanished[position] = source if isinstance(source, str) else None


def _read(opened: FileField, position: int, source: str | bytes) -> _Findings:
    step = opened.step
    try:
        if not opened.is_decoded:
            return _of_any_file(source)
        if step.format == "audio":
            return _of_sound(step, opened.scope, source, _offset(opened, position))
        content = bytes_of(source)
        value = step.codec(opened.scope)(content)
        if isinstance(value, np.ndarray) and step.format == "mask":
            return _Findings(size=(value.shape[0], value.shape[1]), values=tuple(np.unique(value).tolist()))
        if isinstance(value, np.ndarray) and step.format == "image":
            return _with_transparency(_of_image(value), step, content)
    except (ValueError, TypeError, EOFError) as error:
        return _Findings(cause=str(error))
    return _Findings(_digest(content))


def _offset(opened: FileField, position: int) -> float:
    """The seconds to pass over in a record's sound."""
    offset, index = opened.step.offset, opened.flow.index
    if not isinstance(offset, str):
        return offset or 0
    return float(index[offset]().take(np.array([position]))[0]) if offset in index else 0


def _of_any_file(source: str | bytes) -> _Findings:
    """For a file that the spec does not decode. Raises ValueError if it is not what it seems to be."""
    content = bytes_of(source)
    format = format_of(source, content)
    if format == "image":
        return _of_image(_pixels(content))
    if format == "audio" and has_audio():
        return _of_sound(Decode(format=format), Scope(), source, 0)
    if format == "audio":
        return _Findings(_digest(content), undecoded=f"sounds need {install_command('audio')}")
    if format is None and not _is_text(content):
        return _Findings(_digest(content), undecoded="they are no images, sounds, arrays or UTF-8 text")
    if format:
        Decode(format=format).codec(Scope())(content)
    return _Findings(_digest(content))


def _pixels(content: bytes) -> np.ndarray:
    """An image of any depth: as uint8 if it is that, else with its stored values, or else with its high bytes."""
    for dtype in (None, "float32"):
        with contextlib.suppress(ValueError):
            return ImageCodec(3, dtype, background=WHITE)(content)
    return ImageCodec(3, "uint8", background=WHITE)(content)


def _is_text(content: bytes) -> bool:
    with contextlib.suppress(UnicodeDecodeError):
        return "\0" not in content.decode()
    return False


def _of_sound(step: Decode, scope: Scope, source: str | bytes, offset: float) -> _Findings:
    reading = step.sound_reading(scope)
    sound, samples = measure_sound(reading, source, offset)
    try:
        reading.check_rate(sound.rate)
    except ValueError as error:
        return _Findings(cause=str(error), sound=sound)
    return _Findings(_digest(samples), sound=sound)


def _of_image(pixels: np.ndarray) -> _Findings:
    size = (pixels.shape[0], pixels.shape[1])
    # Hashing pixels also finds a copy that was saved with other metadata, or in another lossless format.
    return _Findings(_digest(repr(size).encode() + pixels.tobytes()), size, look=look_of(pixels))


def _with_transparency(found: _Findings, step: Decode, content: bytes) -> _Findings:
    if step.palette == "indices" or (rgba := transparent_pixels(content)) is None:
        return found
    ground = ImageFormat(step).ground
    keeps_alpha = step.channels == 4 and ground is None
    return replace(found, is_transparent=True, vanishes=not keeps_alpha and vanishes_on(rgba, ground))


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
