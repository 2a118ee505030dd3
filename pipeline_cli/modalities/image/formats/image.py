"""The format `image`: any image, recognised by its content."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ValidationError, model_validator

from pipeline_cli.core.fields import DType, Field
from pipeline_cli.core.options import invalid, option
from pipeline_cli.modalities.image.kinds import Image
from pipeline_cli.modalities.image.pixels.colors import checked_color, to_rgb
from pipeline_cli.modalities.image.suffixes import IMAGE_SUFFIXES, is_image
from pipeline_cli.steps.base import Node, Scope
from pipeline_cli.steps.formats.base import BlockReader, FileFormat, FileHeader, format_of

if TYPE_CHECKING:
    from pipeline_cli.modalities.image.codecs.image import ImageCodec

WHITE = (255, 255, 255)
_MISPLACED_BACKGROUND = "'background' is for images that are read as colours"


def _checked_background(value: Any) -> Any:
    return value if value == "none" else checked_color(value)


Background = Annotated[str | list[int], BeforeValidator(_checked_background)]


class PictureFormat(FileFormat):
    """What images and masks share, since both come from image files."""

    option_hints = {"shape": "Use `resize` for images."}  # noqa: RUF012
    libraries = ("opencv-python-headless", "pillow", "pillow-heif", "simplejpeg")
    has_headers = True
    is_fully_audited = True

    channels: Literal[1, 3, 4] = option("Grey, RGB or RGBA.", 3)
    dtype: DType | None = option("For images uint8, uint16 or float32; a 16-bit image needs one.", None)
    palette: Literal["colors", "indices"] = option("What a palette image gives; masks need `indices`.", "colors")
    background: Background | None = option(
        'The colour under transparent pixels: a name, `"#rrggbb"` or `[r, g, b]`. It is white unless `channels` is 4. '
        "`none` drops alpha.",
        None,
    )

    @model_validator(mode="after")
    def _background_lies_under_colors(self) -> Self:
        if self.background not in (None, "none") and (self.name != "image" or self.palette == "indices"):
            raise invalid(_MISPLACED_BACKGROUND, at=("background",))
        return self

    @classmethod
    def read_header(cls, source: str | bytes) -> FileHeader:
        from pipeline_cli.modalities.image.codecs.pillow import read_header

        header = read_header(source)
        nanoseconds = 60_000 + 3 * header.height * header.width + 10 * header.file_bytes
        return FileHeader((header.height, header.width), nanoseconds)

    def encoded(self, value: Any, scope: Scope) -> bytes:
        from pipeline_cli.modalities.image.codecs.in_memory import image_file

        return image_file(value)

    def explained(self, cause: str, path: str) -> str:
        named = format_of(path)
        if named and named.is_media and not issubclass(named, PictureFormat):
            return f"this is a {named.noun}, which `decode: {named.name}` reads"
        return cause


class ImageFormat(PictureFormat):
    """Reads an image as colours, or as the indices of its palette.

    For an opaque image it gives the pixels of Pillow's `exif_transpose(image).convert("RGB")`. It follows an
    orientation in EXIF or else in XMP, also in a PNG, and an animation gives its first frame. libjpeg-turbo decodes
    JPEG, through simplejpeg. Pillow decodes CMYK JPEG, PNG, WebP, TIFF, GIF, BMP and whatever else it knows. HEIC needs
    the extra `heic`.

    Transparent pixels lie on `background`, whether the file has an alpha channel or names a transparent colour.
    `background: none` drops alpha and shows whatever colour is stored under it, and `channels: 4` keeps alpha. `fast:
    true` changes pixels slightly, but not which crop is drawn.

    | `dtype` | An 8-bit image | A 16-bit image |
    |---|---|---|
    | None | As it is | An error |
    | `uint8` | As it is | Its high byte |
    | `uint16` | Times 257 | As it is |
    | `float32` | The stored values | The stored values |
    """

    name = "image"
    is_default = True
    summary = "Images are recognised by content, and turned upright by EXIF or XMP."
    noun = "image"
    default_output = "image"
    dtypes = ("uint8", "uint16", "float32")
    suffixes = IMAGE_SUFFIXES
    signature = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*", re.DOTALL)
    is_media = True
    folder_source = "image_folder"

    fast: bool = option("Decode a JPEG only as finely as the next resize or crop needs. This changes pixels.", False)

    @classmethod
    def holds(cls, file: str) -> bool:
        return is_image(file)

    @classmethod
    def misplaced(cls, key: str, value: Any) -> ValidationError | None:
        """Saved specs spell out its options beside every format, so only a colour for `background` is refused."""
        return invalid(_MISPLACED_BACKGROUND, at=(key,)) if key == "background" and value != "none" else None

    @property
    def ground(self) -> tuple[int, ...] | None:
        """The colour that transparent pixels lie on. None where alpha is dropped, or is kept as a channel."""
        if self.background is None:
            return WHITE if self.channels < 4 and self.palette == "colors" else None
        return None if self.background == "none" else to_rgb(self.background)

    def result(self, scope: Scope) -> Field:
        return Field(self.dtype or "uint8", (None, None, self.channels), Image())

    def codec(self, scope: Scope) -> ImageCodec:
        from pipeline_cli.modalities.image.codecs.image import ImageCodec

        return ImageCodec(self.channels, self.dtype, self.palette == "indices", self.ground)

    def reader_before(self, following: Node, scope: Scope, seed: int) -> BlockReader | None:
        from pipeline_cli.modalities.image.codecs.windows import window_reader

        return window_reader(self.codec(scope), self.output, following, seed)
