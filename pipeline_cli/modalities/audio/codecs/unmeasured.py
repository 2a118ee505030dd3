"""Decodes, through FFmpeg, the sounds whose header does not tell their length.

libsndfile stops at the length that it expects. For an MP3 file with no Xing frame it guesses that from the first
frame, and of files that were joined end to end it reads only the first.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

# In bytes: the header of an ID3v2 tag, a frame's start up to the end of Xing's counts, and the largest Ogg page.
_TAG_HEADER = 10
_XING_REACH = 64
_LARGEST_OGG_PAGE = 65_307
# In bytes. An ID3v1 tag, with its extension, may follow the last frame.
_TRAILING_TAG = 355
# Xing's flags for its counts of frames and of bytes.
_HAS_COUNTS = 0b11
# In packets. The encoder's delay is taken off the first few of an MP3 file, so they are always decoded.
_OPENING_PACKETS = 4


def is_unmeasured(file: IO[bytes], format: str) -> bool:
    """Whether libsndfile may not reach the end of this MP3 or OGG file."""
    return _lacks_whole_count(file) if format == "MP3" else _is_chained(file)


def _lacks_whole_count(mp3: IO[bytes]) -> bool:
    """Whether no Xing or Info frame counts all of the file."""
    head, start = mp3.read(_XING_REACH), 0
    while head.startswith(b"ID3"):
        # The tag's size has seven bits to a byte.
        start += _TAG_HEADER + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:_TAG_HEADER])))
        mp3.seek(start)
        head = mp3.read(_XING_REACH)
    place = max(head.find(b"Xing"), head.find(b"Info"))
    if place < 0:
        return True
    flags, _, size = (int.from_bytes(head[at : at + 4]) for at in range(place + 4, place + 16, 4))
    return flags & _HAS_COUNTS != _HAS_COUNTS or mp3.seek(0, io.SEEK_END) > start + size + _TRAILING_TAG


def _is_chained(ogg: IO[bytes]) -> bool:
    """Whether its last page has another stream's serial number than its first."""
    serial = ogg.read(18)[14:]
    ogg.seek(max(ogg.seek(0, io.SEEK_END) - _LARGEST_OGG_PAGE, 0))
    _, mark, last_page = ogg.read(_LARGEST_OGG_PAGE).rpartition(b"OggS\0")
    return bool(mark) and last_page[9:13] != serial


class UnmeasuredSound:
    """Offers what `audio.read` uses of a `SoundReader`. The sound ends for it at `until` seconds."""

    extra_info = ""
    can_seek = True
    is_bounded = False

    def __init__(self, container: Any, format: str, until: float) -> None:
        stream = container.streams.audio[0]
        self.format, self.samplerate, self.channels = format, stream.rate, stream.channels
        self.frames = self._start = 0
        # Each with the frames that it holds. Listing packets is many times faster than decoding them.
        self._packets: list[tuple[Any, int]] = []
        for packet in container.demux(stream):
            frames = round((packet.duration or 0) * stream.time_base * self.samplerate)
            self._packets.append((packet, frames))
            self.frames += frames
            if self.frames > until * self.samplerate:
                break

    def seek(self, frame: int) -> None:
        self._start = frame

    def floats(self, count: int, out: np.ndarray | None = None) -> np.ndarray:
        """Up to `count` frames, as [frames, channels]. It can be called once, and leaves `out` alone."""
        parts, place = [np.zeros((0, self.channels), np.float32)], 0
        for number, (packet, frames) in enumerate(self._packets):
            if place >= self._start + count:
                break
            if self.format == "MP3" and number >= _OPENING_PACKETS and place + frames <= self._start:
                place += frames
                continue
            samples = self._decoded(packet, frames)
            parts.append(samples[max(self._start - place, 0) :])
            place += len(samples)
        return np.concatenate(parts, dtype=np.float32)[:count]

    def _decoded(self, packet: Any, frames: int) -> np.ndarray:
        import av

        try:
            decoded = packet.decode()
        except av.InvalidDataError:
            # A tag between two joined files spoils one packet. Silence keeps the later times right.
            return np.zeros((frames, self.channels), np.float32)
        parts = [np.zeros((0, self.channels), np.float32)]
        for frame in decoded:
            if (frame.sample_rate, frame.layout.nb_channels) != (self.samplerate, self.channels):
                raise ValueError("its rate or its channels change part of the way through; save it again")
            samples = frame.to_ndarray().T
            # MPEG's layers 1 and 2 come as 16-bit integers.
            parts.append(samples / np.float32(2**15) if samples.dtype == np.int16 else samples)
        return np.concatenate(parts)


@contextlib.contextmanager
def opened(file: IO[bytes], format: str, until: float) -> Iterator[UnmeasuredSound]:
    """`format` is MP3 or OGG. Raises ValueError with the cause."""
    import av

    file.seek(0)
    try:
        # Naming the format keeps FFmpeg from taking the file for a playlist, and opening what that names.
        with av.open(file, "r", format.lower(), metadata_errors="replace") as container:
            yield UnmeasuredSound(container, format, until)
    except av.FFmpegError as error:
        raise ValueError(f"this cannot be read as a sound: {error.strerror}") from None
