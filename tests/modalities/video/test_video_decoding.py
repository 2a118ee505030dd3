"""Clips beside a plain decode of the whole video, for each way in which files differ, and files that are refused."""

import functools
import io

import av
import numpy as np
import pytest
from harness import tarred
from video_kit import FOLDER, OPEN_GOP, clip, decoded, pictures, remuxed, spliced, video

from pipeline_cli.modalities.video.codecs import clips
from pipeline_cli.modalities.video.codecs.clips import Clip, decode_whole, read_clip

UNEVEN = np.cumsum(np.random.default_rng(0).choice([10, 33, 200], 40))
X265 = {"x265-params": "keyint=12:log-level=none:pools=none:frame-threads=1", "preset": "ultrafast"}


def from_second_keyframe(content):
    with av.open(io.BytesIO(content)) as file:
        keyframes = [number for number, packet in enumerate(file.demux(video=0)) if packet.is_keyframe]
    return remuxed(content, skip=keyframes[1])


@functools.cache
def hevc():
    # x265 overruns its buffers on smaller frames.
    return video(pictures(40, 64, 128), "mp4", "libx265", X265)


SEEKABLE = {
    "b-frames": video,
    "only keyframes": lambda: video(options={"g": "1"}),
    "variable rate": lambda: video(times=UNEVEN),
    "variable rate in matroska": lambda: video(container="matroska", times=UNEVEN),
    "late start": lambda: video(times=5000 + 40 * np.arange(40)),
    "no edit list": lambda: video(muxing={"use_editlist": "0"}),
    "trimmed by an edit list": lambda: remuxed(video(), shift=17),
    "fragments": lambda: video(muxing={"movflags": "frag_keyframe+empty_moov"}),
    "no count or duration": lambda: video(container="matroska", muxing={"live": "1"}),
    "transport stream that starts between keyframes": lambda: remuxed(video(container="mpegts"), "mpegts", skip=5),
    "ten bits": lambda: video(pix_fmt="yuv420p10le"),
    "hevc": hevc,
    "hevc cut at an open group": lambda: from_second_keyframe(hevc()),
    "webm": lambda: video(40, "webm", "libvpx", {"g": "12"}),
    "avi": lambda: video(40, "avi", "mpeg4", {}),
    "wmv": lambda: video(40, "asf", "wmv2", {}),
}
OTHERS = {
    "open groups": lambda: video(options=OPEN_GOP),
    "cut at an open group": lambda: from_second_keyframe(video(options=OPEN_GOP)),
    "spliced": lambda: spliced(video(), (0, 17), (17, 23)),
    "spliced at open groups": lambda: spliced(video(options=OPEN_GOP), (2, 8), (29, 8)),
    "no container": lambda: video(container="h264"),
    "b-frames in avi": lambda: video(container="avi"),
    "mpeg-2": lambda: video(40, "mpeg", "mpeg2video", {"bf": "2"}),
}


@pytest.mark.parametrize("name", [*SEEKABLE, *OTHERS])
def test_every_clip_has_the_frames_of_a_plain_decode(name, monkeypatch):
    content = (SEEKABLE | OTHERS)[name]()
    whole = decoded(content)
    assert decode_whole(content, Clip(1, 1)).frames == len(whole)
    if name in SEEKABLE:
        monkeypatch.setattr(clips, "_from_the_start", lambda *_: pytest.fail("it did not seek"))
    for frames, every in ((3, 2), (2, len(whole) - 3)):
        starts = len(whole) - (frames - 1) * every
        for start in range(starts):
            found = read_clip(content, Clip(frames, every, (start + 0.5) / starts))
            np.testing.assert_array_equal(found, whole[start::every][:frames])


def test_a_clip_is_found_where_not_every_packet_gives_a_frame(monkeypatch):
    content = video(20, "h264")
    index = clips.frame_index
    monkeypatch.setattr(clips, "frame_index", lambda *given: type(it := index(*given))(2 * it.count, it.keyframes))
    np.testing.assert_array_equal(read_clip(content, Clip(4, 1)), decoded(content)[8:12])


def test_train_starts_anywhere_and_other_splits_in_the_middle(project):
    whole = decoded(content := video(12))
    for split in ("train", "test"):
        project.write(f"{split}/a/1.mp4", content)
    source = {"type": "video_folder", "path": {"train": "train", "test": "test"}}
    pipeline = project.load(source, clip(3, 4), {"resize": [32, 48]})

    def starts(split, pipeline=pipeline):
        loader = pipeline.loader(split)
        found = [record["video"] for _ in range(24) for record in loader]
        return [next(n for n in range(4) if (it == whole[n::4]).all()) for it in found]

    assert set(starts("test")) == {1}
    assert set(first := starts("train")) == {0, 1, 2, 3}
    assert starts("train") == first != starts("train", project.load(source, clip(3, 4), seed=1))


def test_a_short_video_repeats_its_last_frame():
    content = video(5)
    np.testing.assert_array_equal(read_clip(content, Clip(4, 3, 0.9)), decoded(content)[[0, 3, 4, 4]])


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_flags_turn_and_mirror_the_frames(degrees, mirror):
    # PyAV's degrees are anticlockwise, as NumPy's are, and its mirror comes after the turn.
    content = video(2, setup=lambda stream: stream.set_display_rotation(degrees, hflip=mirror))
    expected = np.rot90(decoded(content), degrees // 90, (1, 2))
    np.testing.assert_array_equal(read_clip(content, Clip(2, 1)), expected[:, :, ::-1] if mirror else expected)


@pytest.mark.parametrize("container", ["mp4", "matroska", "mpegts"])
def test_pixels_are_made_square_before_the_turn(container):
    turn = 90 if container == "mp4" else 0
    content = video(20, container, sample_aspect_ratio=2, setup=lambda stream: stream.set_display_rotation(turn))
    expected = np.rot90(decoded(content).repeat(2, 2), turn // 90, (1, 2))
    assert np.abs(read_clip(content, Clip(20, 1)).astype(int) - expected).mean() < 4


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("color_range", [1, 2])
def test_colours_follow_the_range_and_the_matrix(color_range, pix_fmt):
    colours = np.array([[230, 20, 30], [20, 220, 40], [12, 12, 12], [245, 245, 245]], np.uint8)
    frames = np.broadcast_to(colours[:, None, None], (4, 32, 48, 3)).copy()
    content = video(frames, options={"qp": "1"}, pix_fmt=pix_fmt, colorspace=1, color_range=color_range)
    np.testing.assert_allclose(read_clip(content, Clip(4, 1)), frames, atol=4)


def test_manifests_archives_shards_and_links_give_the_same_clip(project, web):
    expected = decoded(content := video(4))
    project.write("a.mp4", content)
    project.write("list.csv", "path,label\na.mp4,a\n")
    project.write("links.csv", f"path,label\n{web.put('a.mp4', content)},a\n")
    project.write("shard.tar", tarred({"1.mp4": content, "1.cls": b"0"}))
    project.write("clips.tar.gz", tarred({"a/1.mp4": content}, "gz"))
    for source, field in (
        ({"type": "manifest", "path": "list.csv"}, "path"),
        ({"type": "manifest", "path": "links.csv"}, "path"),
        ({"type": "webdataset", "path": "shard.tar"}, "mp4"),
        ({"type": "video_folder", "path": "clips.tar.gz"}, "path"),
    ):
        (record,) = project.load(source, clip(field=field)).loader("train")
        np.testing.assert_array_equal(record["video"], expected)


def scrambled():
    content = bytearray(video(options={"g": "1", "qp": "1"}))
    start = content.index(b"mdat")
    for place in range(start + 900, content.index(b"moov") - 20, 97):
        content[place] ^= 0xFF
    return bytes(content)


def sound():
    with av.open(file := io.BytesIO(), "w", "mp4") as output:
        stream, frame = output.add_stream("aac", 8000), av.AudioFrame.from_ndarray(np.zeros((2, 1024), "f"), "fltp")
        frame.sample_rate = 8000
        output.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def with_index_first(project):
    # FFmpeg opens the file again to move its index, so it needs a name.
    with av.open(io.BytesIO(video())) as given, av.open("whole.mp4", "w", options={"movflags": "faststart"}) as output:
        stream = output.add_stream_from_template(given.streams.video[0])
        for packet in filter(lambda packet: packet.size, given.demux()):
            packet.stream = stream
            output.mux(packet)
    return (project.root / "whole.mp4").read_bytes()


def test_bad_files_are_named_by_a_run_and_by_an_audit(project):
    whole = project.write("clips/a/whole.mp4", video())
    bad = {
        "empty.mp4": (b"", "is empty"),
        "text.mp4": (b"Not found\n" * 50, "no video of a kind"),
        "sound.mp4": (sound(), "only sound"),
        "cut.mp4": (with_index_first(project)[:-100], "cut short"),
        "cut.mkv": (video(container="matroska")[:-300], "cut short"),
        "cut.avi": (video(40, "avi", "mpeg4", {})[:-3000], "cut short"),
        "no index.mp4": (video().partition(b"moov")[0][:-4], "index of frames"),
        "scrambled.mp4": (scrambled(), "damaged"),
        # Each names an intact video, so following it would give a clip.
        "concat.mp4": (b"ffconcat version 1.0\nfile whole.mp4\n", "no video of a kind"),
        "playlist.ts": (
            f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{whole}\n#EXT-X-ENDLIST\n",
            "no video of a kind",
        ),
    }
    for name, (content, cause) in bad.items():
        with pytest.raises(ValueError, match=cause):
            read_clip(str(project.write(f"clips/a/{name}", content)), Clip(8, 1))
    project.write("clips/a/short.mp4", video(3))
    project.spec(FOLDER, clip())
    report = project.json("audit", status=1)
    found = {(it["code"], it["file"].rpartition("/")[2]) for it in report["problems"]}
    assert found == {("short-video", "short.mp4"), *(("unreadable-file", name) for name in bad)}
    pipeline = project.load(FOLDER, clip(), on_error="skip", max_errors=len(bad))
    assert len(list(pipeline.loader("train"))) == 2
    assert "concat.mp4" in project.refusal("inspect", "--set", "on_error=fail")


def test_a_clip_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="fewer `frames`"):
        read_clip(video(pictures(1, 480, 640)), Clip(10_000, 1))
