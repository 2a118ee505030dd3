"""Makes small videos, and decodes them in the plainest way for the tests to compare with."""

import io
import struct
from fractions import Fraction

import av
import numpy as np

FOLDER = {"type": "video_folder", "path": "clips"}
X264 = {"x264-params": "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0"}
OPEN_GOP = {"x264-params": X264["x264-params"] + ":open-gop=1"}


def pictures(count, height=32, width=48):
    """Each differs from all others, and from its own mirror images."""
    rows, columns = np.mgrid[:height, :width]
    for number in range(count):
        planes = [4 * columns + 0 * rows, 6 * rows + 0 * columns, (rows * 0 + 5 * number) % 256]
        picture = np.stack(planes, -1).astype(np.uint8)
        picture[8:16, number % (width - 8) :][:, :8] = 255
        yield picture


def video(frames=40, container="mp4", codec="libx264", options=X264, *, times=None, muxing=None, setup=None, **given):
    """The bytes of a file. `times` are in milliseconds, and `given` are attributes of the encoder."""
    frames = list(pictures(frames) if isinstance(frames, int) else frames)
    with av.open(file := io.BytesIO(), "w", container, options=muxing or {}) as output:
        stream = output.add_stream(codec, rate=25, options=dict(options or {}))
        stream.height, stream.width = frames[0].shape[:2]
        stream.codec_context.thread_count = 1
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        for name, value in given.items():
            setattr(stream.codec_context, name, value)
        if setup:
            setup(stream)
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            if "colorspace" in given:
                frame = frame.reformat(
                    format=stream.pix_fmt, dst_colorspace="ITU709", dst_color_range=stream.color_range
                )
            if times is not None:
                frame.pts, frame.time_base = int(times[number]), Fraction(1, 1000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return file.getvalue()


def remuxed(content, container="mp4", *, skip=0, shift=0):
    """Without its first `skip` packets, and `shift` frames earlier. An MP4's edit list hides what comes before 0."""
    with av.open(io.BytesIO(content)) as given, av.open(file := io.BytesIO(), "w", container) as output:
        source = given.streams.video[0]
        stream, ticks = output.add_stream_from_template(source), int(shift / (25 * source.time_base))
        for packet in [packet for packet in given.demux(source) if packet.size][skip:]:
            packet.pts, packet.dts, packet.stream = packet.pts - ticks, packet.dts - ticks, stream
            output.mux(packet)
    return file.getvalue()


def spliced(content, *pieces):
    """An MP4 whose edit list shows these pieces, each a first frame and a length."""
    index = content.rindex(b"moov")
    start = content.index(b"elst", index) - 4
    size, delay = struct.unpack_from(">I16xi", content, start)
    # The durations are in milliseconds, and the starts in 512ths of a frame.
    entries = b"".join(struct.pack(">Iii", 40 * length, delay + 512 * first, 1 << 16) for first, length in pieces)
    box = struct.pack(">I4sII", 16 + len(entries), b"elst", 0, len(pieces)) + entries
    result = bytearray(content[:start] + box + content[start + size :])
    for name in (b"moov", b"trak", b"edts"):
        place = content.index(name, index) - 4
        struct.pack_into(">I", result, place, int.from_bytes(content[place : place + 4]) + len(box) - size)
    return bytes(result)


def decoded(content):
    with av.open(io.BytesIO(content)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def clip(frames=4, every=1, **more):
    return {"decode": {"format": "video", "frames": frames, "every": every, **more}}
