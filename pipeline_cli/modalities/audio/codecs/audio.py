"""Decodes any sound that libsndfile knows, recognised by its content. Only the wanted part of a file is read."""

from __future__ import annotations

import contextlib
import io
import math
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import soundfile

from pipeline_cli.core import limits
from pipeline_cli.core.wording import error_text
from pipeline_cli.io.locations.access import content_of, read_bytes, size_of
from pipeline_cli.io.locations.addresses import is_remote
from pipeline_cli.modalities.audio.codecs import unmeasured
from pipeline_cli.modalities.audio.codecs.libsndfile import SoundReader

# Resampling a part then gives what it gives within the whole.
_MARGIN_SECONDS = 0.05
# Floats may overshoot a little. Far past this, they were saved at the scale of integers.
_LOUDEST = 8
_LARGEST_READ_WHOLE = 2**22
# libsndfile reports more frames than this for a file whose length it does not know.
_UNKNOWN_LENGTH = 2**62
# In frames. A seek keeps this far from the end, and so out of the last page.
_LONGEST_OGG_PAGE = 2**19
# In seconds. A file with no stated length is listed this far past the wanted part, which covers the margin.
_READ_AHEAD = 1
# A share. Unrelated channels keep all their energy in their sum, and those that keep less than this cancel.
_LEAST_ENERGY_KEPT = 0.5


class RawSound(NamedTuple):
    """A part of a file, at its own rate and with all its channels."""

    # [frames, channels]
    samples: np.ndarray
    rate: int
    # The frames that were read before the wanted ones.
    margin: int = 0
    # Whether they were stored as integers, and so lie from -1 to 1.
    is_bounded: bool = False


class Header(NamedTuple):
    """A sound's rate in Hz and its length, as the start of its file tells them."""

    rate: int
    seconds: float


def header(source: str | bytes) -> Header:
    with _opened(source) as sound:
        return Header(sound.samplerate, sound.frames / sound.samplerate)


def rate_of(source: str | bytes) -> int:
    """Unlike `header`, this never has to go through the whole file."""
    with _opened(source, until=0) as sound:
        return int(sound.samplerate)


def read(
    source: str | bytes,
    offset: float = 0,
    seconds: float | None = None,
    rate: int | None = None,
    out: np.ndarray | None = None,
) -> RawSound:
    """With a margin if it is to be resampled to `rate`, and in `out` if it fits. Raises ValueError with the cause."""
    with _opened(source, math.inf if seconds is None else offset + seconds + _READ_AHEAD) as sound:
        own, frames = sound.samplerate, sound.frames
        if not frames:
            raise ValueError("the sound has no samples")
        is_to_the_end = seconds is None or (offset + seconds) * own > frames
        if is_to_the_end and frames > _UNKNOWN_LENGTH:
            raise ValueError("its header gives no length, as when it was written to a pipe; save it again")
        if is_to_the_end and _lacks_its_end(sound.extra_info):
            raise ValueError("the file is cut short")
        if not 0 <= offset * own < frames - 0.5:
            raise ValueError(f"the sound lasts {frames / own:.3g} s, so nothing starts at {offset:g} s")
        start = round(offset * own)
        margin = 0 if rate in (None, own) else round(_MARGIN_SECONDS * own)
        before = min(start, margin)
        count = min(frames - start, frames if seconds is None else round(seconds * own) + margin) + before
        # A low rate in the header would make a small file huge once it is resampled.
        if count * max(sound.channels, (rate or own) / own) > limits.SOUND_SAMPLES:
            raise ValueError(f"the sound is over the limit of {limits.SOUND_SAMPLES:,} samples; give `seconds`")
        if first := _where_to_seek(sound, start - before):
            sound.seek(first)
        passed = start - before - first
        fits = out is not None and (passed + count) * sound.channels <= len(out) and out.flags.c_contiguous
        samples = sound.floats(passed + count, out if fits else None)[passed:]
        # Such a length may count the encoder's own delay and padding, which are not decoded.
        is_rough = sound.format == "MP3" or isinstance(sound, unmeasured.UnmeasuredSound)
        if len(samples) <= before or len(samples) < count - (0.1 * frames if is_rough else 0):
            raise ValueError("the file is cut short")
        return RawSound(samples, own, before, sound.is_bounded)


def _where_to_seek(sound: Any, frame: int) -> int:
    """An MP3 frame draws on those before it, and a seek into the last page of an OGG file lands beside its mark."""
    if sound.format == "OGG":
        frame = min(frame, sound.frames - _LONGEST_OGG_PAGE)
    elif sound.format == "MP3":
        frame -= sound.samplerate
    return max(frame, 0) if sound.can_seek else 0


def _lacks_its_end(log: str) -> bool:
    """libsndfile reads what there is of a file, and notes what is not. One from a pipe claims the largest size."""
    sizes = re.search(r"(?:data|SSND|Data Size|riff) *: (\d+) \(should be (\d+)\)", log) if "should be" in log else None
    return "lacks an end-of-stream" in log or bool(sizes and 1.01 * int(sizes[2]) < int(sizes[1]) < 0x7F000000)


def _mono(samples: np.ndarray, *, aligned: bool) -> np.ndarray:
    """The mean of the channels. If they are to be `aligned` and would cancel, the opposed ones are inverted first."""
    channels = samples.shape[1]
    if channels == 1:
        return samples[:, 0]
    mean = np.asarray(sum(samples.T) / np.float32(channels))
    if not aligned or not mean.var() * channels**2 < _LEAST_ENERGY_KEPT * sum(it.var() for it in samples.T):
        return mean
    covariances = np.cov(samples.T)
    signs = np.where(covariances[covariances.diagonal().argmax()] < 0, -1, 1)
    # The first channel keeps its polarity, whichever is the loudest.
    return np.asarray(samples @ (signs * signs[0] / channels).astype(np.float32))


def prepared(
    sound: RawSound, rate: int, length: int | None, out: np.ndarray | None = None, *, aligned: bool
) -> np.ndarray:
    """Mono, from -1 to 1, at the rate, and cut or padded to the length."""
    if sound.is_bounded and sound.samples.shape[1] == 1:
        samples, peak = sound.samples[:, 0], 1.0
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            samples = _mono(sound.samples, aligned=aligned)
        peak = np.abs(samples).max()
        if np.isnan(peak) or peak > _LOUDEST:
            raise ValueError(f"a sample is {peak:g}, far outside -1 to 1")
    if sound.rate != rate:
        # Checking a spec reads headers, and never gets here.
        import soxr

        samples = soxr.resample(samples, sound.rate, rate)[round(sound.margin * rate / sound.rate) :]
    if peak > 1 or sound.rate != rate:
        samples = samples.clip(-1, 1)
    if length is None:
        return samples if len(samples) else np.zeros(1, np.float32)
    out = np.empty(length, np.float32) if out is None else out
    out[: len(samples)], out[len(samples) :] = samples[:length], 0
    return out


@contextlib.contextmanager
def _opened(source: str | bytes, until: float = math.inf) -> Iterator[Any]:
    """A `SoundReader` or its like. Nothing past `until` seconds will be asked of it."""
    stream = None
    try:
        try:
            stream = source if isinstance(source, str) and not is_remote(source) else _stream(source)
            sound = SoundReader(stream)
        except NotADirectoryError:
            # A path into an archive is no path on the disk.
            sound = SoundReader(stream := _stream(source))
        with sound:
            if sound.format in ("MP3", "OGG"):
                with _second_file(source, stream) as file:
                    if unmeasured.is_unmeasured(file, sound.format):
                        with unmeasured.opened(file, sound.format, until) as measured:
                            yield measured
                        return
            yield sound
    except OSError as error:
        raise ValueError(f"the file cannot be read: {error_text(error)}") from None
    except soundfile.LibsndfileError as error:
        raise ValueError(_cause(source, error)) from None
    finally:
        if isinstance(stream, _FailureKeepingFile) and stream.failure:
            raise stream.failure


def _second_file(source: str | bytes, stream: Any) -> IO[bytes]:
    """The same content as libsndfile's stream, with a position of its own."""
    if isinstance(stream, io.BytesIO):
        return io.BytesIO(stream.getvalue())
    return open(source, "rb") if isinstance(stream, str) else content_of(str(source)).open()


def _stream(source: str | bytes) -> Any:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if size_of(source) > _LARGEST_READ_WHOLE:
        return _FailureKeepingFile(content_of(source).open())
    return io.BytesIO(read_bytes(source))


class _FailureKeepingFile:
    """libsndfile would take a failed read for the end of the file, so the failure is kept for afterwards."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.seek, self.tell = file, file.seek, file.tell
        self.failure: BaseException | None = None

    def read(self, size: int) -> bytes:
        try:
            return b"" if self.failure else self._file.read(size)
        except BaseException as error:
            self.failure = error
            return b""


def _cause(source: str | bytes, error: Any) -> str:
    if not (len(source) if isinstance(source, bytes) else size_of(source)):
        return "the file is empty"
    if isinstance(source, str) and source.lower().endswith((".m4a", ".aac", ".mp4", ".webm", ".wma", ".amr")):
        return "this format cannot be read; convert it to FLAC or WAV, as `ffmpeg -i IN OUT.flac` does"
    return f"this cannot be read as a sound: {error.error_string.removeprefix('Error : ').rstrip('.')}"
