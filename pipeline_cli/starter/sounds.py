"""The steps that make spectrograms of a draft's sounds."""

from __future__ import annotations

import contextlib
import math
import re
from collections import Counter

import numpy as np

from pipeline_cli.diagnostics import install_hint, refusal
from pipeline_cli.locations.access import expect
from pipeline_cli.starter.draft import Draft
from pipeline_cli.starter.media import Media
from pipeline_cli.tables.table import Table
from pipeline_cli.transforms.audio.decoding import has_audio

_HIGHEST_RATE, _MOST_SECONDS = 16_000, 10


def _column_named(table: Table, words: str) -> str | None:
    numbers = [name for name, about in table.fields.items() if (about.is_float or about.is_integer) and not about.shape]
    return next((name for name in numbers if re.fullmatch(rf"(?i)({words})[ _]?(time|s|sec|seconds)?", name)), None)


def _shares_files(table: Table, media: Media) -> bool:
    """If not, a column of starts may tell where each clip was cut from."""
    is_named = table.fields[media.column].kind != "bytes"
    return is_named and len(set(table.columns[media.column].take(np.arange(table.length)))) < table.length


def add_sounds(draft: Draft, table: Table, media: Media, target: str | None) -> int:
    """Returns the size of a batch."""
    if not has_audio():
        raise refusal("missing-library", "sounds need another library", hint=install_hint("audio"))
    from pipeline_cli.codecs.audio import Header, header

    expect([sound for sound in media.sample if isinstance(sound, str)])
    headers, decode = [], media.decode
    for sound in media.sample:
        with contextlib.suppress(ValueError):
            headers.append(header(sound))
    rates, lengths = zip(*headers or [Header(_HIGHEST_RATE, 1)], strict=True)
    if (start := _column_named(table, "start|offset|onset|begin")) and _shares_files(table, media):
        decode, rows = decode | {"offset": start}, np.arange(table.length)
        starts, end = table.columns[start].take(rows), _column_named(table, "end|stop")
        lengths = tuple(np.nan_to_num(table.columns[end].take(rows) - starts)) if end else (1,)
        draft.cautions.append(f"'{start}' is taken for the second at which each record starts in its file.")
    seconds = min(max(math.ceil(2 * np.quantile(lengths, 0.95)), 1) / 2, _MOST_SECONDS)
    options = {"sample_rate": min(Counter(rates).most_common(1)[0][0], _HIGHEST_RATE), "seconds": seconds}
    # Longer sounds get fewer frames a second.
    spectrogram = "spectrogram" if seconds <= 2 else {"spectrogram": {"mels": 64, "window": 0.05, "hop": 0.025}}
    draft.steps += [
        ({"decode": {"format": "audio", **decode, **options}}, "mono, resampled, and cut or padded"),
        (spectrogram, "to augment, add random_shift or random_mask below"),
    ]
    if target:
        draft.train["epochs"] = 20
    return 32
