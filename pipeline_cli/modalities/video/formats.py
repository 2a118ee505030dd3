"""The format `video`: a clip of a few frames out of a video file."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Sequence
from typing import Any

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import Positive, option
from pipeline_cli.core.wording import install_hint
from pipeline_cli.modalities.video.kinds import Video
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.formats.base import Codec, FileFormat, FileHeader, Reader, array_of_numbers

NEEDS_LIBRARY = "videos need another library"
# For each pixel of a frame, with the hundred or so frames that are decoded on the way from a keyframe to a clip.
_NANOSECONDS_PER_PIXEL = 200


def has_video() -> bool:
    """Whether the extra of that name is installed."""
    return importlib.util.find_spec("av") is not None


class VideoFormat(FileFormat):
    """Reads a clip, upright and as RGB. It starts at random in `train`, and is the video's middle elsewhere.

    The seed, the epoch and the record fix that start. It reads MP4, MOV, Matroska, WebM, AVI, WMV, FLV, Ogg, MXF, GIF
    and MPEG streams, by content, in any codec that PyAV's FFmpeg has. It takes the first stream of video that is no
    cover picture, and no sound. One clip may hold 2 GiB of pixels before any resize, which is 345 frames of 1080p.

    - A flag that turns or mirrors the video, as phones write, is applied. Pixels that are not square are stretched in
      width until they are.
    - Frames are counted as they are stored, so with a variable frame rate their times may be uneven. With B-frames, an
      edit list, a late start, or no count or duration, they are those of a plain decode from the start.
    - Full and limited range, BT.709, BT.2020 and 10 bits become 8-bit RGB, by the file's own range and matrix, or by
      BT.601 if it has no tag. HDR is not tone-mapped, and interlaced frames stay so.

    **Steps.** Where records have no `image`, the steps for images take the clip. A mask or boxes belong to all of its
    frames. A plugin's `ArrayStep` and your own `map` are given the whole clip, and an exported model takes prepared
    clips.

    **Bad files.** A file is a bad record if it is empty, has no stream of video, or is an MP4, Matroska or AVI file
    that is cut short. So is a playlist or a concat list, whatever its name: a video never makes pipe open another file
    or an address. A run also fails on a damaged frame that it has to decode, and `pipe audit` decodes every frame.
    Neither notices damage that the decoder takes for valid data. In H.264 with open groups of pictures, a run may paint
    over damage. An audit still finds it, unless the file starts at such a group, or is a spliced MP4.

    **Cost.** A clip is decoded from the keyframe before it. In H.264, frames that are neither wanted nor needed for
    another are skipped, and only the clip's own are turned into RGB. A remote video is fetched whole, and kept in the
    store. Finding a clip depends on the container:

    - MP4 and MOV have their own index.
    - Matroska, WebM, MPEG-TS, FLV, a trimmed or fragmented MP4, and others with no B-frames take one read of the file,
      with nothing decoded. That is remembered for the last 4,096 files.
    - AVI with B-frames, MPEG program streams, bare streams and spliced files whose times go back are decoded from the
      start. Encode long ones anew as MP4.
    """

    name = noun = default_output = "video"
    summary = (
        "`video` is a clip of uint8 [frames, height, width, 3], which starts at random in `train` and is centred "
        "elsewhere. It needs the `video` extra."
    )
    dtypes = ("uint8",)
    libraries = ("av",)
    suffixes = tuple(
        ".mp4 .m4v .mov .qt .3gp .mkv .webm .avi .wmv .flv .ogv .mpg .mpeg .ts .mts .m2ts .mxf .y4m".split()
    )
    # Matroska, AVI, and those brands of MP4 that are not for photos or sounds.
    signature = re.compile(rb"\x1aE\xdf\xa3|RIFF....AVI |....ftyp(iso|mp4|avc1|qt|M4V|3gp|dash|XAVC|MSNV)", re.DOTALL)
    is_media = True
    folder_source = "video_folder"
    has_headers = has_video()
    is_fully_audited = True

    frames: Positive = option(
        "For video, the frames of a clip, 8 by default. A video that is too short repeats its last.", 8, le=10_000
    )
    every: Positive = option(
        "For video, the step from one of those to the next: 1 by default, and 3 for every third frame.", 1, le=10**6
    )

    @classmethod
    def read_header(cls, source: str | bytes) -> FileHeader:
        from pipeline_cli.modalities.video.codecs.clips import frame_size

        height, width = frame_size(source)
        return FileHeader((height, width), _NANOSECONDS_PER_PIXEL * height * width)

    def prepare(self) -> None:
        if not has_video():
            raise SpecError("missing-library", NEEDS_LIBRARY, install_hint("video"), ("format",))

    def result(self, scope: Scope) -> Field:
        return Field("uint8", (self.frames, None, None, 3), Video())

    def codec(self, scope: Scope) -> Codec:
        from pipeline_cli.modalities.video.codecs.clips import Clip, read_clip

        return lambda content: read_clip(content, Clip(self.frames, self.every))

    def partial_reader(self, scope: Scope) -> Reader:
        from pipeline_cli.modalities.video.codecs.clips import Clip, read_clip

        return lambda source, *_: read_clip(source, Clip(self.frames, self.every))

    def encoded(self, value: Any, scope: Scope) -> bytes:
        """All of a video's frames, from which the clip is then taken as from a file."""
        from pipeline_cli.modalities.video.codecs.in_memory import video_file

        return video_file(array_of_numbers(value))

    def draws(self, scope: Scope) -> int:
        return 1 if scope.split == "train" else 0

    def random_reader(self, scope: Scope, drawn: Sequence[Sequence[float]]) -> Reader:
        from pipeline_cli.modalities.video.codecs.clips import Clip, read_clip

        return lambda source, _, number, __: read_clip(source, Clip(self.frames, self.every, drawn[number][0]))


FORMATS = (VideoFormat,)
