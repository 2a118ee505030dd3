"""Any image, recognised by its content."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeline_cli.images.colors import to_rgb
from pipeline_cli.options import invalid
from pipeline_cli.schema import Field
from pipeline_cli.transforms.base import Scope
from pipeline_cli.transforms.formats.base import Format

if TYPE_CHECKING:
    from pipeline_cli.codecs.image import ImageCodec
    from pipeline_cli.transforms.decode import Decode


class ImageFormat(Format):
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
        if step.background is not None and (step.format != cls.name or step.palette == "indices"):
            raise invalid("'background' is for images that are read as colours", at=("background",))

    def result(self, scope: Scope) -> Field:
        return Field(self.step.dtype or "uint8", (None, None, self.step.channels), "image")

    def codec(self, scope: Scope) -> ImageCodec:
        from pipeline_cli.codecs.image import ImageCodec

        step = self.step
        background = None if step.background is None else to_rgb(step.background)
        return ImageCodec(step.channels, step.dtype, step.palette == "indices", background)
