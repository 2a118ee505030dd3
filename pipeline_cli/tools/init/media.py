"""Finds a source's images, sounds or documents: its files, those that a column names, or the bytes in one."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from pipeline_cli.core.diagnostics import PipeError, notices
from pipeline_cli.core.wording import counted
from pipeline_cli.io.locations.access import expect, statuses_of
from pipeline_cli.io.locations.addresses import file_name, is_remote, joined, parent, relative
from pipeline_cli.io.locations.failures import Unreachable
from pipeline_cli.io.tables.columns import is_missing
from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.audio.suffixes import is_sound
from pipeline_cli.modalities.image.codecs.pillow import read_header, transparent_pixels
from pipeline_cli.modalities.image.codecs.transparency import vanishes_on
from pipeline_cli.modalities.image.pixels.colors import to_rgb
from pipeline_cli.modalities.image.suffixes import has_image_suffix, is_image
from pipeline_cli.sources.finding.globbing import entries
from pipeline_cli.steps.expressions.parse import presence_test
from pipeline_cli.steps.formats.base import bytes_of
from pipeline_cli.tools.init.draft import SpecDraft

Noun = Literal["image", "sound", "text"]
_FILES_SAMPLED, _FOLDERS_TRIED = 16, 200
_SOUND_SIGNATURE = re.compile(rb"RIFF....WAVE|fLaC|OggS|ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", re.DOTALL)


@dataclass(frozen=True)
class Media:
    noun: Noun
    # The table's field with their paths or bytes.
    column: str
    # The options by which `decode` finds them.
    decode: dict[str, Any]
    sample: Sequence[str | bytes]


def find_media(draft: SpecDraft, table: Table, target: str | None) -> Media | None:
    """It may make a manifest of the source, and leave out records that have none."""
    media = _in_records(draft, table, target)
    if media and media.noun == "image" and (background := _background_for(media.sample)) != "white":
        notices.info("Some drawings would not show on white, so their transparent pixels lie on %s.", background)
        return replace(media, decode=media.decode | {"background": background})
    return media


def _background_for(images: Sequence[str | bytes]) -> str:
    """The colour on which the fewest drawings with a transparent ground vanish."""
    vanished = dict.fromkeys(("white", "black", "gray"), 0)
    expect([image for image in images if isinstance(image, str)])
    for image in images:
        with contextlib.suppress(ValueError):
            if (rgba := transparent_pixels(bytes_of(image))) is not None:
                for color in vanished:
                    vanished[color] += vanishes_on(rgba, to_rgb(color))
    return min(vanished, key=vanished.__getitem__)


def _in_records(draft: SpecDraft, table: Table, target: str | None) -> Media | None:
    if table.path_fields:
        return _in_files(draft, table, target)
    texts = {name: field for name, field in table.fields.items() if field.is_text and not field.shape}
    for kind, find in (("bytes", _in_bytes), ("value", _named_by_column)):
        for name, field in texts.items():
            if name != target and field.kind == kind and (media := find(draft, table, name)):
                return media
    return None


def _in_files(draft: SpecDraft, table: Table, target: str | None) -> Media:
    field = next((name for name in table.path_fields if name != target), "path")
    sample = sample_of(table, field, np.arange(table.length))
    noun: Noun = "image"
    if any(map(is_sound, sample)):
        noun = "sound"
    elif draft.source["type"] == "text_folder":
        noun = "text"
    return Media(noun, field, {} if field == "path" else {"field": field}, sample)


def _in_bytes(draft: SpecDraft, table: Table, field: str) -> Media | None:
    sample = table.columns[field].take(_sample_rows(table, field, np.arange(table.length))).tolist()
    sounds = sum(bool(_SOUND_SIGNATURE.match(content)) for content in sample)
    if max(sounds, len(image_sizes(sample))) <= len(sample) / 2:
        return None
    found = Media("sound" if sounds > len(sample) / 2 else "image", field, {"field": field}, sample)
    _leave_out_gaps(draft, table, field, field, found.noun)
    return found


def _leave_out_gaps(draft: SpecDraft, table: Table, field: str, name_in_spec: str, noun: Noun) -> None:
    """The two names differ where a manifest renames its column to `path`."""
    if gaps := int(is_missing(table.columns[field], np.arange(table.length)).sum()):
        comment = f"{counted(gaps, 'record')} with no {noun}"
        draft.add_step({"filter": presence_test(name_in_spec, is_text=True)}, comment)


def _names_image(file: str) -> bool:
    """A link is not followed to find out what it is."""
    return has_image_suffix(file) if is_remote(file) else is_image(file)


def _named_by_column(draft: SpecDraft, table: Table, field: str) -> Media | None:
    """The files that a column of a table names, if they lie near the table."""
    if table.origins is None:
        return None
    splits = {split: rows for split, rows in table.split_rows.items() if len(rows)}
    names = {split: sample_of(table, field, rows) for split, rows in splits.items()}
    homes = {split: parent(table.origins.find(int(rows[0]))[0]) for split, rows in splits.items()}
    first = next(iter(splits))
    noun: Noun = "sound" if any(map(is_sound, names[first])) else "image"
    holds = is_sound if noun == "sound" else _names_image
    if sum(holds(joined(homes[first], name)) for name in names[first]) <= len(names[first]) / 2:
        return None
    found = {split: _root(homes[split], names[split], split) for split in splits}
    if (first_root := found[first]) is None:
        notices.info("'%s' names %ss that are not near the table. Open them with `decode` and its `root`.", field, noun)
        return None
    roots = {split: root or first_root for split, root in found.items()}
    has_one_root = len(set(roots.values())) == 1
    decode = {}
    if draft.source["type"] == "csv" and (field == "path" or "path" not in table.fields):
        _make_manifest(draft, field, {} if roots == homes else roots)
        column = "path"
    elif has_one_root:
        decode, column = {"field": field, "root": first_root}, field
    else:
        notices.info("'%s' names %ss in a folder for each split, which one `decode` cannot open.", field, noun)
        return None
    _leave_out_gaps(draft, table, field, column, noun)
    return Media(noun, field, decode, [joined(first_root, name) for name in names[first]])


def _make_manifest(draft: SpecDraft, field: str, roots: dict[str, str]) -> None:
    source: dict[str, Any] = draft.source | {"type": "manifest", "path_column": field}
    if len(set(roots.values())) > 1:
        parts = [source | {"path": {split: source["path"][split]}, "root": root} for split, root in roots.items()]
        draft.source = {"type": "concat", "sources": parts}
    elif roots:
        draft.source = source | {"root": next(iter(roots.values()))}
    else:
        draft.source = source


def _sample_rows(table: Table, field: str, rows: np.ndarray) -> np.ndarray:
    rows = rows[~is_missing(table.columns[field], rows)]
    return rows[:: max(1, len(rows) // _FILES_SAMPLED)]


def sample_of(table: Table, field: str, rows: np.ndarray) -> list[str]:
    return [
        str(table.value(field, row)).replace("\\", "/").replace("\0", "") for row in _sample_rows(table, field, rows)
    ]


def _root(home: str, names: list[str], split: str) -> str | None:
    """The folder that holds most of the files: the table's own, one in it, the one above it, or one beside it."""
    inside, above = _folders(home), parent(home)
    deeper = [inner for folder in inside[:_FILES_SAMPLED] for inner in _folders(folder)]
    # Each split's folder may number its images from 1.
    near = sorted([*inside, *deeper], key=lambda folder: split[:3] not in relative(folder, home).lower())
    candidates = [home, *near[:_FOLDERS_TRIED], above, *_folders(above)]

    def holds_most(folder: str) -> bool:
        # A column of links may be of no use from here, and the rest of the table still is.
        with contextlib.suppress(Unreachable):
            found = statuses_of([joined(folder, name) for name in names])
            return sum(bool(status and not status.is_folder) for status in found) > len(names) / 2
        return False

    ranked = sorted(candidates, key=lambda folder: "mask" in file_name(folder).lower())
    return next(filter(holds_most, [home] if all(map(is_remote, names)) else ranked), None)


def _folders(folder: str) -> list[str]:
    with contextlib.suppress(PipeError):
        inside = entries(folder)
        return sorted(name for name, holds_files in inside.items() if holds_files)[:_FOLDERS_TRIED]
    return []


def image_sizes(images: Sequence[str | bytes]) -> list[tuple[int, int]]:
    """The height and width of each that can be read."""
    expect([image for image in images if isinstance(image, str)])
    sizes = []
    for image in images:
        with contextlib.suppress(ValueError):
            header = read_header(image)
            sizes.append((header.height, header.width))
    return sizes
