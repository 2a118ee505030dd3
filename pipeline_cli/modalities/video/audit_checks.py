"""What `pipe audit` checks of videos: that every frame decodes, and their lengths and sizes."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from pipeline_cli.core.diagnostics import Diagnostic
from pipeline_cli.core.wording import counted, install_command
from pipeline_cli.learning.audits import (
    AuditContext,
    FileCheck,
    Inspection,
    Problem,
    RecordFile,
    TextTable,
    content_hash,
)
from pipeline_cli.modalities.video.formats import VideoFormat, has_video

# The rows of the table of sizes and codecs.
_KINDS_SHOWN = 8


@dataclass(frozen=True)
class VideoFacts:
    """What an audit keeps of a video."""

    frames: int
    height: int
    width: int
    codec: str
    # The frames from the first of a clip to its last. It is 0 if the spec does not decode the video.
    span: int


class Videos(FileCheck):
    """Decodes each video whole, since a clip may start anywhere. It warns of those that are shorter than a clip."""

    rank = 35
    formats = ("video",)

    def inspect(self, file: RecordFile) -> Inspection:
        if not file.is_decoded and not has_video():
            return Inspection(content_hash(file.read()), undecoded=f"videos need {install_command('video')}")
        from pipeline_cli.modalities.video.codecs.clips import Clip, decode_whole

        assert isinstance(file.format, VideoFormat)
        clip = Clip(file.format.frames, file.format.every)
        whole = decode_whole(file.source, clip)
        facts = VideoFacts(whole.frames, whole.height, whole.width, whole.codec, clip.span if file.is_decoded else 0)
        return Inspection(whole.digest, facts)

    def summary(self, audit: AuditContext) -> dict[str, Any]:
        videos = [file.facts for file in audit.opened[VideoFacts]]
        if not videos:
            return {"videos": None}
        lengths = [video.frames for video in videos]
        kinds = Counter((video.height, video.width, video.codec) for video in videos).most_common(_KINDS_SHOWN)
        summary = {
            "count": len(videos),
            "shortest": min(lengths),
            "median": statistics.median_low(lengths),
            "longest": max(lengths),
            "kinds": [dict(zip(("height", "width", "codec", "count"), (*kind, n), strict=True)) for kind, n in kinds],
        }
        return {"videos": summary}

    def problems(self, audit: AuditContext) -> Iterator[Diagnostic]:
        for file in sorted(audit.opened[VideoFacts], key=lambda file: file.position):
            position, path, video = file.position, file.path, file.facts
            if video.frames < video.span:
                message = (
                    f"this has {counted(video.frames, 'frame')} and a clip spans {video.span:,}, so its last repeats"
                )
                fault = audit.planner.table.fault(position, "short-video", message)
                found = Problem.of(fault, position, severity="warning")
                yield replace(found, file=path, line=None) if path else found

    def lines(self, summary: dict[str, Any]) -> Iterator[str | TextTable]:
        if videos := summary["videos"]:
            lengths = "from {shortest:,} to {longest:,} frames, and {median:,} at the median".format(**videos)
            yield from ("", f"{counted(videos['count'], 'video')}, {lengths}")
            rows = [[f"{it['height']} x {it['width']}", it["codec"], f"{it['count']:,}"] for it in videos["kinds"]]
            yield TextTable(["height x width", "codec", "videos"], rows)


AUDIT_CHECKS = [Videos()]
