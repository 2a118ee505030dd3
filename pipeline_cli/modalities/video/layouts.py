"""Lets `pipe init` recognise videos, and write the steps that take clips from them."""

from __future__ import annotations

import contextlib
import statistics

from pipeline_cli.core.diagnostics import notices, refusal
from pipeline_cli.core.frameworks import has_pretrained
from pipeline_cli.core.wording import install_hint
from pipeline_cli.io.locations.access import expect
from pipeline_cli.io.tables.table import Table
from pipeline_cli.learning.drafts.draft import SpecDraft
from pipeline_cli.learning.drafts.layout import Layout, Media
from pipeline_cli.modalities.video.formats import NEEDS_LIBRARY, VideoFormat, has_video

_BACKBONE = "hf://timm/resnet18.a1_in1k"
# The network's own preparation of the middle 95%, at half of its size, since a clip costs as much as eight photos.
_BACKBONE_RESIZE = {"size": 118, "fit": "crop", "method": "bicubic", "antialias": True}
_BACKBONE_SIDE = 112
# In pixels. Smaller frames are seldom filmed.
_SMALLEST_FOOTAGE = 96
# In pixels, so that a first run from scratch is quick.
_LARGEST_SIDE = 64
_FRAMES = 8
# With this step, a clip spans about two seconds of usual footage.
_LONGEST_STEP = 8


class VideoLayout(Layout):
    """Videos in class folders, in one flat folder, or in a table."""

    noun = "video"
    format = VideoFormat
    reads_flat_folders = True
    storage_folders = ("video", "videos", "clips")

    def add_steps(self, draft: SpecDraft, table: Table, media: Media, target: str | None) -> None:
        if not has_video():
            raise refusal("missing-library", NEEDS_LIBRARY, hint=install_hint("video"))
        from pipeline_cli.modalities.video.codecs.clips import frame_count, frame_size

        expect([video for video in media.sample if isinstance(video, str)])
        measured = []
        for video in media.sample:
            with contextlib.suppress(ValueError):
                measured.append((frame_count(video), min(frame_size(video))))
        lengths, sides = zip(*measured or [(_FRAMES, _LARGEST_SIDE)], strict=True)
        # A clip fits into most videos, with room for its start to vary.
        length, side = sorted(lengths)[len(lengths) // 4], statistics.median_low(sides)
        frames = min(_FRAMES, length)
        clip = {"frames": frames, "every": min(length // frames, _LONGEST_STEP)}
        draft.add_step({"decode": {"format": "video", **media.decode, **clip}}, "at random in train, else the middle")
        draft.batch_size = 8
        if target and _takes_pretrained(side):
            draft.add_step({"resize": _BACKBONE_RESIZE}, "each frame alike")
            draft.add_step({"center_crop": _BACKBONE_SIDE}, "the model scales the colours itself")
            draft.train |= {"model": {"type": "pretrained", "name": _BACKBONE}, "epochs": 10}
            draft.train_comments.append("The model is fetched once. It averages over frames; a `cnn` sees their order.")
            return
        draft.add_step({"resize": min(side, _LARGEST_SIDE)}, "height and width, each frame alike")
        draft.add_step("rescale", "from 0-255 to 0-1")
        if target:
            draft.train["epochs"] = 20


def _takes_pretrained(side: int) -> bool:
    """Whether to start from a pretrained model. If only its library is missing, it says how to get that."""
    if side >= _SMALLEST_FOOTAGE and not has_pretrained():
        hint = install_hint("pretrained")
        notices.info("A pretrained model would do far better on such videos. %s Then run init again.", hint)
    return side >= _SMALLEST_FOOTAGE and has_pretrained()


LAYOUTS = [VideoLayout()]
