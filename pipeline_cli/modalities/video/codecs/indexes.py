"""Finds, with nothing decoded, how many frames a video has, and the keyframe from which each can be reached.

Frames are numbered in the order in which they are shown. No number is worked out from a frame rate or a duration, since
the first may vary, and the second is often wrong or missing.
"""

from __future__ import annotations

import functools
import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline_cli.io.locations.access import stamp_file
from pipeline_cli.modalities.video.codecs.containers import OpenVideo, opened

# H.264 and HEVC show a frame at most this many places from where they decode it.
MOST_REORDERED = 16
# These store the time at which each frame is shown. For others FFmpeg guesses it, and wrongly with B-frames.
_WITH_TIMES = ("mov", "matroska", "flv", "mpegts")
# How many scanned files are remembered, at some hundred bytes for each minute of video.
_FILES_REMEMBERED = 4096


class Keyframe(NamedTuple):
    """A frame at which decoding can start."""

    # How many frames are shown of those that are decoded before it.
    number: int
    # When it is shown, and when it is decoded, in the stream's own unit. Containers seek by one or the other.
    shown: int
    decoded: int
    # Where its packet lies in the file.
    byte: int


class FrameIndex(ABC):
    """The `count` of a video's frames, and its keyframes."""

    count: int

    @abstractmethod
    def keyframe_before(self, number: int) -> Keyframe | None:
        """The last one with at most this number. None if the video can only be decoded from its start."""


class _StoredIndex(FrameIndex):
    """An MP4's own table of its frames, which FFmpeg has read as it opened the file."""

    def __init__(self, video: OpenVideo) -> None:
        self._video, self._entries, self.count = video, video.stream.index_entries, video.stream.frames

    def is_whole(self) -> bool:
        """Whether it lists just the frames that are shown. Fragments, or an edit list that trims, make it differ."""
        entries = self._entries
        if not 0 < len(entries) == self.count or not entries[0].is_keyframe:
            return False
        if any(entry.is_discard for entry in (entries[0], *entries[-MOST_REORDERED:])):
            return False
        # A frame that is shown before the first keyframe needs one that was cut away.
        times = [packet.pts for packet in itertools.islice(self._video.packets(), 2)]
        return None not in times and times == sorted(times)

    def keyframe_before(self, number: int) -> Keyframe | None:
        entries = self._entries
        place = entries.search_timestamp(entries[number].timestamp)
        if not 0 <= place <= number:
            return None
        # The table has only the times of decoding. The first frame's delay stands for all, since a seek is checked.
        entry, delay = entries[place], (self._video.stream.start_time or 0) - entries[0].timestamp
        return Keyframe(place, entry.timestamp + delay, entry.timestamp, entry.pos)


@dataclass(frozen=True)
class _ScannedIndex(FrameIndex):
    """Made by listing all of a file's packets, which is some hundred times faster than decoding them."""

    count: int
    # A row for each `Keyframe`.
    keyframes: np.ndarray

    def keyframe_before(self, number: int) -> Keyframe | None:
        place = int(np.searchsorted(self.keyframes[:, 0], number, "right"))
        return Keyframe(*self.keyframes[place - 1].tolist()) if place else None


def frame_index(video: OpenVideo, source: str | bytes) -> FrameIndex:
    if video.container_name == "mov" and (stored := _StoredIndex(video)).is_whole():
        return stored
    return _scanned(source) if isinstance(source, bytes) else _remembered(source, stamp_file(source))


@functools.lru_cache(maxsize=_FILES_REMEMBERED)
def _remembered(path: str, stamp: str) -> _ScannedIndex:
    """The `stamp` differs once the file has changed."""
    return _scanned(path)


def _scanned(source: str | bytes) -> _ScannedIndex:
    with opened(source) as video:
        can_seek = video.container_name in _WITH_TIMES or not video.stream.codec_context.has_b_frames
        count, keyframes = 0, list[Keyframe]()
        first = last_byte = None
        latest = -math.inf
        for packet in video.packets():
            # Time goes back where recordings were joined, or an edit list has several pieces. Times then repeat.
            can_seek = can_seek and packet.pts is not None and not (packet.is_keyframe and packet.pts <= latest)
            if can_seek:
                latest = max(latest, packet.pts)
            # A keyframe is found again by its place in the file, so it must be the first frame there.
            is_findable, last_byte = packet.pos not in (None, last_byte), packet.pos
            if packet.is_keyframe and first is None:
                first = packet
            if packet.is_keyframe and can_seek and is_findable:
                keyframes.append(
                    Keyframe(count, packet.pts, packet.pts if packet.dts is None else packet.dts, packet.pos)
                )
            # A stream that was cut starts with frames that need earlier ones, and a decoder leaves those out.
            if first is not None and not packet.is_discard and not (can_seek and packet.pts < first.pts):
                count += 1
    return _ScannedIndex(count, np.array(keyframes if can_seek else [], np.int64).reshape(-1, 4))
