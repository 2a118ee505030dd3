"""Any image, recognised by its content."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BeforeValidator

from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import invalid
from pipeline_cli.modalities.image.pixels.colors import checked_color, to_rgb
from pipeline_cli.steps.base import Scope
from pipeline_cli.steps.formats.base import FileFormat

if TYPE_CHECKING:
    from pipeline_cli.modalities.image.codecs.image import ImageCodec
    from pipeline_cli.steps.decode import Decode

WHITE = (255, 255, 255)


def _checked_background(value: Any) -> Any:
    return value if value == "none" else checked_color(value)


Background = Annotated[str | list[int], BeforeValidator(_checked_background)]


class ImageFormat(FileFormat):
    name = "image"
    dtypes = ("uint8", "uint16", "float32")
    libraries = ("opencv-python-headless", "pillow", "pillow-heif", "simplejpeg")
    is_picture = True
    is_fully_audited = True

    @property
    def default_output(self) -> str:
        return "image"

    @classmethod
    def check_options(cls, step: Decode) -> None:
        if step.background not in (None, "none") and (step.format != cls.name or step.palette == "indices"):
            raise invalid("'background' is for images that are read as colours", at=("background",))

    @property
    def ground(self) -> tuple[int, ...] | None:
        """The colour that transparent pixels lie on. None where alpha is dropped, or is kept as a channel."""
        step = self.step
        if step.background is None:
            return WHITE if step.channels < 4 and step.palette == "colors" else None
        return None if step.background == "none" else to_rgb(step.background)

    def result(self, scope: Scope) -> Field:
        return Field(self.step.dtype or "uint8", (None, None, self.step.channels), "image")

    def codec(self, scope: Scope) -> ImageCodec:
        from pipeline_cli.modalities.image.codecs.image import ImageCodec

        step = self.step
        return ImageCodec(step.channels, step.dtype, step.palette == "indices", self.ground)
