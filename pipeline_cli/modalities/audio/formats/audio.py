"""The format `audio`: a sound, as mono float32 at one rate."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from pipeline_cli.core import limits
from pipeline_cli.core.diagnostics import SpecError, shown_path
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Positive, Weight, option
from pipeline_cli.core.wording import install_hint
from pipeline_cli.modalities.audio.codecs import wav
from pipeline_cli.modalities.audio.kinds import Samples
from pipeline_cli.steps.base import PREDICT, Scope
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.formats.base import Codec, FileFormat, Reader, array_of_numbers

RESAMPLING_HINT = "Give `decode` a `sample_rate`, such as 16000, to resample them all."
# An array with more is surely something else, such as a spectrogram.
_MOST_CHANNELS = 16


def has_audio() -> bool:
    """Whether the extra of that name is installed."""
    return all(map(importlib.util.find_spec, ("av", "soundfile", "soxr")))


class AudioFormat(FileFormat):
    """Reads sound files of any common kind, and only as much of each as is asked for.

    It gives the mean of the channels, as `float32` from -1 to 1. It reads WAV of any depth, FLAC, OGG, MP3 and whatever
    else libsndfile knows, by content, but not AAC or `.m4a`. An MP3 file with no length in its header, and MP3 or OGG
    files that were joined end to end, are read to their end through FFmpeg.

    - `sample_rate` resamples with soxr. Without it, a second rate is an error, and only `predict` resamples, to the
      run's rate.
    - Only the wanted `seconds` are read, unless the file lies in a zip or a compressed tar. A file that FFmpeg reads is
      read from its start up to them.
    - A sound with no samples, one that is cut short within those seconds, and floats far outside -1 to 1 are bad
      records.
    """

    name = "audio"
    summary = "`audio` is mono float32 from -1 to 1, and needs the `audio` extra."
    noun = "sound"
    default_output = "audio"
    dtypes = ("float32",)
    libraries = ("av", "soundfile", "soxr")
    # With some that cannot be decoded, so that those are reported and not left out.
    suffixes = tuple(
        ".wav .wave .flac .ogg .oga .opus .mp3 .aif .aiff .aifc .au .caf .w64 .rf64 .sph .m4a .aac .wma .amr".split()
    )
    signature = re.compile(rb"RIFF....WAVE|fLaC|OggS|ID3[\2\3\4]", re.DOTALL)
    is_media = True
    folder_source = "audio_folder"
    is_fully_audited = True

    sample_rate: Positive | None = option(
        "For audio, the rate in Hz to resample to. Without it, all must agree.", None, ge=100, le=10**6
    )
    seconds: float | None = option("For audio, the length to cut or pad to. No more is read.", None, gt=0, le=86400)
    offset: Weight | str | None = option("For audio, the seconds to pass over, or a field that holds them.", None)
    downmix: Literal["auto", "mean"] | None = option(
        "For audio, how channels become one. `auto`, the default, is their mean, with any that would cancel the "
        "others inverted first.",
        None,
    )

    @property
    def other_inputs(self) -> list[str]:
        return [self.offset] if isinstance(self.offset, str) else []

    def check_inputs(self, flow: Flow) -> None:
        for name in self.other_inputs:
            field = flow.schema.need(name, ("offset",))
            if field.is_text or field.shape:
                raise SpecError("invalid-value", f"'{name}' is {field}, not a number of seconds", at=("offset",))

    def prepare(self) -> None:
        if not has_audio():
            raise SpecError("missing-library", "sounds need another library", install_hint("audio"), ("format",))

    def reading(self, scope: Scope) -> SoundReading:
        asked, learned = self.sample_rate, scope.learned or {}
        resamples, aligns = bool(asked) or scope.split == PREDICT, self.downmix != "mean"
        return SoundReading(asked or learned.get("rate"), self.seconds, resamples, aligns)

    def result(self, scope: Scope) -> Field:
        reading = self.reading(scope)
        return Field("float32", (reading.length,), Samples(rate=reading.rate))

    def codec(self, scope: Scope) -> Codec:
        return functools.partial(self.reading(scope), offset=0)

    def partial_reader(self, scope: Scope) -> Reader:
        read, offset = self.reading(scope), self.offset
        if isinstance(offset, str):
            return lambda source, record, _, out: read(source, float(record[offset]), out)
        seconds = float(offset or 0)
        return lambda source, record, _, out: read(source, seconds, out)

    def encoded(self, value: Any, scope: Scope) -> bytes:
        """Samples at the run's own rate, or a pair of samples and their rate, as soundfile and librosa give them."""
        import soundfile

        is_pair = isinstance(value, tuple) and len(value) == 2 and np.ndim(value[0]) > np.ndim(value[1]) == 0
        samples, rate = value if is_pair else (value, self.reading(scope).rate)
        samples = array_of_numbers(samples)
        if samples.ndim == 2 and len(samples) < samples.shape[1]:
            # Libraries differ in where they put the channels, and a sound has fewer of those than of samples.
            samples = samples.T
        if samples.ndim > 2 or (samples.ndim == 2 and samples.shape[1] > _MOST_CHANNELS):
            raise ValueError(f"an array of the shape {list(samples.shape)} is no sound")
        if samples.dtype.kind != "f" and samples.dtype not in (np.int16, np.int32):
            raise ValueError(f"samples should be floats from -1 to 1, int16 or int32, but these are {samples.dtype}")
        if samples.size > limits.SOUND_SAMPLES:
            raise ValueError(f"the sound is over the limit of {limits.SOUND_SAMPLES:,} samples")
        if not (rate and 0 < rate < 2**31):
            raise ValueError("the samples should come with their rate in Hz, as in (samples, 16000)")
        scale = 1 if samples.dtype.kind == "f" else -1 / np.iinfo(samples.dtype).min
        soundfile.write(file := io.BytesIO(), (samples * scale).astype(np.float32), int(rate), "FLOAT", format="WAV")
        return file.getvalue()

    @property
    def learns_from_files(self) -> bool:
        return not self.sample_rate

    def learned_options(self, scope: Scope) -> dict[str, Any]:
        rate = self.reading(scope).rate
        return {"sample_rate": rate} if rate else {}

    def learn(self, sources: Iterator[str | bytes]) -> dict[str, Any] | None:
        """The commonest rate, with an example of each if there are several. Only headers are read."""
        if not has_audio():
            return None
        from pipeline_cli.modalities.audio.codecs.audio import rate_of

        names: defaultdict[int, list[str]] = defaultdict(list)
        for source in sources:
            with contextlib.suppress(ValueError):
                rate = rate_of(source)
                names[rate].append(shown_path(source) if isinstance(source, str) else "one")
        rates = sorted(names, key=lambda rate: -len(names[rate]))
        if len(rates) > 1:
            return {"rate": rates[0], "examples": [[rate, names[rate][0]] for rate in rates]}
        return {"rate": rates[0]} if rates else None


@dataclass(frozen=True)
class SoundReading:
    """How one `decode` step reads each sound. Calling it gives the samples."""

    # None while it is not known.
    rate: int | None
    seconds: float | None
    # With no rate in the spec, only new records may have another than the run's.
    resamples: bool
    # Whether channels that would cancel the others are inverted before they are mixed.
    aligns_channels: bool

    @functools.cached_property
    def _read_wav(self) -> wav.WavReader:
        return wav.WavReader()

    @functools.cached_property
    def _decoder(self) -> Any:
        """Imported once it is needed, since checking a spec must work without soundfile."""
        from pipeline_cli.modalities.audio.codecs import audio

        return audio

    @functools.cached_property
    def length(self) -> int | None:
        return max(1, round(self.seconds * self.rate)) if self.seconds and self.rate else None

    def check_rate(self, found: int) -> None:
        if self.rate not in (None, found) and not self.resamples:
            cause = f"its rate is {found:,} Hz, and that of the others {self.rate:,}. {RESAMPLING_HINT}"
            raise ValueError(cause.rstrip("."))

    def __call__(self, source: str | bytes, offset: float, out: np.ndarray | None = None) -> np.ndarray:
        """Raises ValueError with the cause."""
        if out is not None and self.rate and not offset and self._read_wav(source, self.rate, out):
            return out
        audio = self._decoder
        sound = audio.read(source, offset, self.seconds, self.rate, out)
        self.check_rate(sound.rate)
        return audio.prepared(sound, self.rate or sound.rate, self.length, out, aligned=self.aligns_channels)
