"""Reads a clip out of a video, decoding as few frames as it can. The frames are those of a decode from the start."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import av
import numpy as np
import xxhash

from pipeline_cli.core import buffers, limits
from pipeline_cli.modalities.video.codecs.containers import OpenVideo, opened
from pipeline_cli.modalities.video.codecs.frames import Display
from pipeline_cli.modalities.video.codecs.indexes import MOST_REORDERED, FrameIndex, Keyframe, frame_index

_NO_FRAMES = "the video has no frames"


class Clip(NamedTuple):
    """Which frames to take from a video."""

    frames: int
    every: int
    # From 0 for the earliest start, up to 1 for the latest. None is the middle.
    draw: float | None = None

    @property
    def span(self) -> int:
        return (self.frames - 1) * self.every + 1

    def numbers(self, count: int) -> list[int]:
        """Its frames in a video of `count`. The last one stands for those past the end."""
        if not count:
            raise ValueError(_NO_FRAMES)
        spare = max(count - self.span, 0)
        start = spare // 2 if self.draw is None else int(self.draw * (spare + 1))
        return [min(start + place * self.every, count - 1) for place in range(self.frames)]


class WholeVideo(NamedTuple):
    """What decoding a whole video shows. The size is that of its upright frames."""

    frames: int
    height: int
    width: int
    codec: str
    # A hash of its frames' packets, which a copy with other tags or sound shares.
    digest: int


def read_clip(source: str | bytes, clip: Clip) -> np.ndarray:
    """Gives uint8 [frames, height, width, 3]. Raises ValueError with the cause."""
    with opened(source) as video:
        index = frame_index(video, source)
        numbers = clip.numbers(index.count)
        # What fails after a seek may only lack an earlier frame. If it is damaged, it fails again below.
        with contextlib.suppress(av.FFmpegError):
            if (pixels := _stacked(video, _sought(video, index, numbers), numbers, clip)) is not None:
                return pixels
    if (pixels := _from_the_start(source, numbers, clip)) is None:
        # Not every packet gave a frame.
        pixels = _from_the_start(source, clip.numbers(decode_whole(source, clip).frames), clip)
    assert pixels is not None
    return pixels


def frame_size(source: str | bytes) -> tuple[int, int]:
    """The upright height and width. Only a decoded frame tells of a rotation. Raises ValueError with the cause."""
    with opened(source) as video:
        for frame in _all_frames(video):
            return Display(video.stream, frame).size
    raise ValueError(_NO_FRAMES)


def decode_whole(source: str | bytes, clip: Clip) -> WholeVideo:
    """Raises ValueError if any such clip of the video cannot be read."""
    with opened(source) as video:
        state = xxhash.xxh3_64()
        frames = _all_frames(video, state.update)
        if (first := next(frames, None)) is None:
            raise ValueError(_NO_FRAMES)
        display = Display(video.stream, first)
        _checked_shape(clip, display)
        display.write(first, buffers.empty((*display.size, 3), np.uint8))
        count = 1 + sum(1 for _ in frames)
        return WholeVideo(count, *display.size, video.stream.codec_context.codec.canonical_name, state.intdigest())


def frame_count(source: str | bytes) -> int:
    """Nothing is decoded. Raises ValueError with the cause."""
    with opened(source) as video:
        return frame_index(video, source).count


def _checked_shape(clip: Clip, display: Display) -> tuple[int, ...]:
    shape = (clip.frames, *display.size, 3)
    if math.prod(shape) > limits.CLIP_BYTES:
        found = "{:,} frames of {:,} x {:,}".format(*shape)
        raise ValueError(f"{found} are over a clip's limit of {limits.CLIP_BYTES:,} bytes; ask for fewer `frames`")
    return shape


def _stacked(
    video: OpenVideo, frames: Iterable[tuple[int, Any]], numbers: Sequence[int], clip: Clip
) -> np.ndarray | None:
    """The pixels of the frames with these numbers, which come in order among others. None if one does not come."""
    done = 0
    for number, frame in frames:
        while number == numbers[done]:
            if not done:
                display = Display(video.stream, frame)
                pixels = buffers.empty(_checked_shape(clip, display), np.uint8)
            display.write(frame, pixels[done])
            done += 1
            if done == len(numbers):
                return pixels
    return None


def _from_the_start(source: str | bytes, numbers: Sequence[int], clip: Clip) -> np.ndarray | None:
    with opened(source) as video:
        return _stacked(video, enumerate(_all_frames(video)), numbers, clip)


def _all_frames(video: OpenVideo, on_packet: Callable[[Any], object] = lambda _: None) -> Iterator[Any]:
    # What comes before the first keyframe needs frames that the file does not have.
    packets = itertools.dropwhile(lambda packet: not packet.is_keyframe, video.packets())
    if (keyframe := next(packets, None)) is not None:
        decoder = video.decoder(keyframe, is_spliced=video.is_spliced())
        for packet in itertools.chain([keyframe], packets):
            on_packet(packet)
            yield from decoder.decode(packet)
        yield from decoder.decode(None)


def _sought(video: OpenVideo, index: FrameIndex, numbers: Sequence[int]) -> Iterator[tuple[int, Any]]:
    """The frames with these numbers, or as many of them as seeking reaches. Each comes with its number."""
    runs: list[tuple[Keyframe, list[int]]] = []
    for number in dict.fromkeys(numbers):
        if (keyframe := index.keyframe_before(number)) is None:
            return
        # Between frames that lie far apart, it seeks again.
        if not runs or keyframe.number > runs[-1][1][-1] + MOST_REORDERED:
            runs.append((keyframe, []))
        runs[-1][1].append(number)
    for keyframe, run in runs:
        packets, wanted = _packets_for(video, keyframe, run)
        if wanted and min(wanted) < packets[0].pts:
            # In an open group of pictures, the frames that are shown just before a keyframe need the group before.
            if not keyframe.number or (earlier := index.keyframe_before(keyframe.number - 1)) is None:
                return
            packets, wanted = _packets_for(video, earlier, run)
        if not wanted:
            return
        yield from _decoded(video, packets, wanted)


def _packets_from(video: OpenVideo, keyframe: Keyframe) -> Iterator[Any]:
    """Empty if no seek reaches the keyframe."""
    for time in (keyframe.shown, keyframe.decoded):
        video.container.seek(time, stream=video.stream)
        packets = itertools.dropwhile(lambda packet: (packet.pos or 0) < keyframe.byte, video.packets())
        if (first := next(packets, None)) is not None and first.pos == keyframe.byte and first.is_keyframe:
            return itertools.chain([first], packets)
    return iter(())


def _packets_for(video: OpenVideo, keyframe: Keyframe, numbers: Sequence[int]) -> tuple[list[Any], dict[int, int]]:
    """The packets from the keyframe to the last that these frames need, and the frames' numbers by their times."""
    packets, times, enough = [], list[int](), numbers[-1] - keyframe.number + 1 + MOST_REORDERED
    for packet in _packets_from(video, keyframe):
        if packet.pts is None:
            return [], {}
        packets.append(packet)
        # The index does not count frames that would be shown before the video's first keyframe.
        if not packet.is_discard and (keyframe.number or packet.pts >= packets[0].pts):
            times.append(packet.pts)
        if len(times) == enough:
            break
    times.sort()
    if len(set(times)) < len(times) or len(times) <= numbers[-1] - keyframe.number:
        return [], {}
    wanted = {times[number - keyframe.number]: number for number in numbers}
    while packets[-1].pts not in wanted:
        packets.pop()
    return packets, wanted


def _decoded(video: OpenVideo, packets: Sequence[Any], wanted: dict[int, int]) -> Iterator[tuple[int, Any]]:
    decoder = video.decoder(packets[0])
    # In HEVC, a frame that is marked as no reference may still be one for a higher temporal layer.
    may_skip = decoder.name == "h264"
    for packet in [*packets, None]:
        if may_skip and packet is not None:
            # About half of all frames are no reference for another, and so need not be decoded unless they are wanted.
            decoder.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
        for frame in decoder.decode(packet):
            if frame.pts in wanted:
                yield wanted[frame.pts], frame
