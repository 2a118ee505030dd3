"""The kind of field for a clip of video."""

from __future__ import annotations

from pipeline_cli.core.kinds import Kind, Shape, kind_named


class Video(Kind):
    """A clip, as [frames, height, width, channels]. Steps and networks for images take it, frame by frame."""

    name = noun = "video"
    is_raster = True
    # That of an image, so that a model takes both where records have both.
    feature_rank = 30
    varying_size_hint = "Put a `resize` before it"

    def survives(self, dtype: str | None, shape: Shape) -> bool:
        # A function may have moved the channels, or made something else of the clip.
        return dtype != "string" and len(shape) == 4 and shape[-1] in (1, 3)

    def of_item(self, shape: Shape) -> Kind:
        return kind_named("image")(blank=self.blank)


KINDS = (Video,)
