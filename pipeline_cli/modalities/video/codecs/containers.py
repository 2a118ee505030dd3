"""Opens a video file, such that FFmpeg can read nothing else, and tells whether the file is whole."""

from __future__ import annotations

import contextlib
import io
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import av

from pipeline_cli.core import limits
from pipeline_cli.core.wording import error_text
from pipeline_cli.io.locations.access import content_of

# Containers that hold their own frames. Left to itself, FFmpeg would also take a playlist, and open what that names.
_CONTAINERS = "mov,matroska,avi,asf,flv,ogg,mpeg,mpegts,mxf,gif,ivf,yuv4mpegpipe,h264,hevc,mpegvideo"
_OPEN_OPTIONS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
# FFmpeg decodes the first frames as it opens a file, to learn what an MP4's header has told it already.
_NO_TRIAL_DECODING = {"codec_whitelist": "none"}
_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_EBML_MARK = b"\x1aE\xdf\xa3"
_SEGMENT_MARK = b"\x18S\x80g"
# The type of H.264's unit for a frame that no later one looks past, and the same in the low five bits of a byte.
_IDR = 5
_IDR_AFTER_START_CODE = re.compile(rb"\x00\x00\x01[\x25\x45\x65]")
# In bytes. Matroska's segment starts within this.
_HEAD = 256
# A fragmented MP4 has two boxes for every few seconds. Past this many, the rest are taken to be whole.
_MOST_BOXES = 10_000


@dataclass(frozen=True)
class OpenVideo:
    """A PyAV container, and its stream of video."""

    container: Any
    stream: Any

    @property
    def container_name(self) -> str:
        """FFmpeg's first name for it: `mov` for an MP4, and `matroska` for WebM."""
        return str(self.container.format.name).partition(",")[0]

    def packets(self) -> Iterator[Any]:
        """From where the container stands, in the order of decoding. Each holds one frame."""
        for packet in self.container.demux(self.stream):
            if packet.size:
                yield packet
            elif packet.dts is None and packet.pos is None:
                # This is PyAV's mark of the end. Past it, PyAV fails on any stream that began inside the file.
                return

    def is_spliced(self) -> bool:
        """Whether it is an MP4 whose edit list has several pieces, as after a cut that encodes nothing anew."""
        entries = self.stream.index_entries if self.container_name == "mov" else ()
        return any(later.timestamp < entry.timestamp for entry, later in itertools.pairwise(entries))

    def decoder(self, keyframe: Any, *, is_spliced: bool = False) -> Any:
        """For the packets from this one on. It raises for a damaged frame, which it would by default paint over."""
        decoder = self.stream.codec_context
        if not decoder.is_open:
            # After any other keyframe of H.264, intact frames name earlier ones, which would count as damage too.
            # So they do after a splice.
            is_strict = not is_spliced and (decoder.name != "h264" or _is_idr(bytes(keyframe)))
            decoder.options = {"max_pixels": str(limits.IMAGE_PIXELS), "err_detect": "explode" if is_strict else "0"}
            # Each thread of the engine has a file of its own.
            decoder.thread_count = 1
        return decoder


def _is_idr(packet: bytes) -> bool:
    """Whether a packet of H.264 starts the video afresh. Its units follow either a start code or their length."""
    if packet.startswith((b"\0\0\1", b"\0\0\0\1")) and _IDR_AFTER_START_CODE.search(packet):
        return True
    place = 0
    while place + 4 < len(packet):
        if packet[place + 4] & 0x1F == _IDR:
            return True
        place += 4 + int.from_bytes(packet[place : place + 4])
    return False


@contextlib.contextmanager
def opened(source: str | bytes) -> Iterator[OpenVideo]:
    """Raises ValueError with the cause, also for what FFmpeg raises while it is open."""
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else content_of(source).open() as file:
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            head = file.read(_HEAD)
            if not head:
                raise ValueError("the file is empty")
            if (declared := _declared_size(file, head, size)) > size:
                raise ValueError(f"the file is cut short: it has {size:,} of {declared:,} bytes")
            file.seek(0)
            with _container(file, is_mp4=head[4:8] in _FIRST_BOXES) as container:
                yield OpenVideo(container, _video_stream(container))
    except av.FFmpegError as error:
        raise ValueError(f"the video is damaged: {error.strerror}") from None
    except (OSError, EOFError) as error:
        raise ValueError(f"the file cannot be read: {error_text(error)}") from None


def _container(file: IO[bytes], *, is_mp4: bool) -> Any:
    options = _OPEN_OPTIONS | (_NO_TRIAL_DECODING if is_mp4 else {})
    try:
        return av.open(file, "r", "mov" if is_mp4 else None, options, metadata_errors="replace")
    except av.FFmpegError:
        if is_mp4:
            raise ValueError("its index of frames is missing or damaged, as when a recording is broken off") from None
        raise ValueError("this is no video of a kind that can be read") from None


def _video_stream(container: Any) -> Any:
    """The first one that is not a cover picture."""
    cover = av.stream.Disposition.attached_pic
    stream = next((it for it in container.streams.video if not it.disposition & cover), None)
    if stream is None:
        raise ValueError("the file has no stream of video" + (", only sound" if container.streams.audio else ""))
    if stream.codec_context is None:
        raise ValueError("FFmpeg has no decoder for its codec")
    for other in container.streams:
        if other is not stream:
            other.discard = av.stream.Discard.all
    return stream


def _declared_size(file: IO[bytes], head: bytes, size: int) -> int:
    """The bytes that an MP4, Matroska or AVI file says it has, or 0. FFmpeg takes a cut one for a shorter video."""
    if head.startswith(b"RIFF"):
        length = int.from_bytes(head[4:8], "little")
        # A file that was written to a pipe has all ones here.
        return 0 if length == 2**32 - 1 else 8 + length
    if head.startswith(_EBML_MARK) and (place := head.find(_SEGMENT_MARK, 0, _HEAD - 12)) > 0:
        # The zeros that lead the segment's length tell its width. All ones mean that the length is unknown.
        start = place + len(_SEGMENT_MARK)
        width = 9 - int.from_bytes(head[start : start + 1]).bit_length()
        ones = 2 ** (7 * width) - 1
        length = int.from_bytes(head[start : start + width]) & ones
        return 0 if length == ones else start + width + length
    return _end_of_boxes(file, size) if head[4:8] in _FIRST_BOXES else 0


def _end_of_boxes(file: IO[bytes], size: int) -> int:
    """Where an MP4's frames or index end, if that is past its `size`. Phones append other data, which is no box."""
    place = 0
    for _ in range(_MOST_BOXES):
        file.seek(place)
        box = file.read(16)
        length = int.from_bytes(box[:4])
        if length == 1:
            length = int.from_bytes(box[8:])
        if length < 8:
            break
        place += length
        if place >= size:
            return place if box[4:8] in (b"mdat", b"moov", b"moof") else 0
    return 0
