"""The steps that make spectrograms of a draft's sounds."""

from __future__ import annotations

import contextlib
import math
import re
from collections import Counter
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.wording import install_hint
from pipeline_cli.io.locations.access import expect
from pipeline_cli.io.tables.table import Table
from pipeline_cli.modalities.audio.formats.audio import has_audio
from pipeline_cli.tools.init.draft import SpecDraft
from pipeline_cli.tools.init.media import Media

_HIGHEST_RATE, _MOST_SECONDS = 16_000, 10


def _column_named(table: Table, words: str) -> str | None:
    numbers = [name for name, field in table.fields.items() if (field.is_float or field.is_integer) and not field.shape]
    return next((name for name in numbers if re.fullmatch(rf"(?i)({words})[ _]?(time|s|sec|seconds)?", name)), None)


def _shares_files(table: Table, media: Media) -> bool:
    """Whether records share files. If not, a column of starts may only tell where each file was once cut from."""
    is_named = table.fields[media.column].kind != "bytes"
    return is_named and len(set(table.all_values(media.column))) < table.length


def add_sounds(draft: SpecDraft, table: Table, media: Media, target: str | None) -> int:
    """Returns the size of a batch."""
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
    return 32
