"""Lets `pipe init` recognise sounds, and write the steps that make spectrograms of them."""

from __future__ import annotations

import contextlib
import math
import re
from collections import Counter
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.kinds import BYTES
from pipeline_cli.core.wording import install_hint
from pipeline_cli.io.locations.access import expect
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.drafts.layout import Layout, Media
from pipeline_cli.modalities.audio.formats.audio import AudioFormat, has_audio

# In Hz. It is enough for speech and most other sounds.
_HIGHEST_RATE = 16_000
# Longer sounds are cut, so that a first run is quick.
_MOST_SECONDS = 10
# An MP3 file starts with a tag or with a frame. These say too little to be part of the format's own signature.
_MP3_START = re.compile(rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")


def _column_named(table: Table, words: str) -> str | None:
    numbers = [name for name, field in table.fields.items() if (field.is_float or field.is_integer) and not field.shape]
    return next((name for name in numbers if re.fullmatch(rf"(?i)({words})[ _]?(time|s|sec|seconds)?", name)), None)


def _shares_files(table: Table, media: Media) -> bool:
    """Whether records share files. If not, a column of starts may only tell where each file was once cut from."""
    is_named = table.fields[media.column].kind != BYTES
    return is_named and len(set(table.all_values(media.column))) < table.length


class SoundLayout(Layout):
    """Sounds in class folders, in one flat folder, or in a table."""

    noun = "sound"
    format = AudioFormat
    reads_flat_folders = True
    storage_folders = ("audio", "wavs", "clips")

    def is_content(self, content: bytes) -> bool:
        return super().is_content(content) or bool(_MP3_START.match(content))

    def add_steps(self, draft: SpecDraft, table: Table, media: Media, target: str | None) -> None:
        if not has_audio():
            raise refusal("missing-library", "sounds need another library", hint=install_hint("audio"))
        from pipeline_cli.modalities.audio.codecs.audio import Header, header

        expect([sound for sound in media.sample if isinstance(sound, str)])
        headers, decode = [], media.decode
        for sound in media.sample:
            with contextlib.suppress(ValueError):
                headers.append(header(sound))
        rates, lengths = zip(*headers or [Header(_HIGHEST_RATE, 1)], strict=True)
        start, end = _column_named(table, "start|offset|onset|begin"), _column_named(table, "end|stop")
        if start and _shares_files(table, media):
            decode = decode | {"offset": start}
            lengths = tuple(np.nan_to_num(table.all_values(end) - table.all_values(start))) if end else (1,)
            draft.train_comments.append(f"'{start}' is taken for the second at which each record starts in its file.")
        seconds = min(max(math.ceil(2 * np.quantile(lengths, 0.95)), 1) / 2, _MOST_SECONDS)
        options = {"sample_rate": min(Counter(rates).most_common(1)[0][0], _HIGHEST_RATE), "seconds": seconds}
        spectrogram: str | dict[str, Any] = "spectrogram"
        if seconds > 2:
            # Longer sounds get fewer frames a second.
            spectrogram = {"spectrogram": {"mels": 64, "window": 0.05, "hop": 0.025}}
        draft.add_step({"decode": {"format": "audio", **decode, **options}}, "mono, resampled, and cut or padded")
        draft.add_step(spectrogram, "to augment, add random_shift or random_mask below")
        if target:
            draft.train["epochs"] = 20


LAYOUTS = [SoundLayout()]
