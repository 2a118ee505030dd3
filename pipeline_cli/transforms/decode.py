from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import SerializeAsAny, model_validator

from pipeline_cli.codecs import mask, npy, raw, text
from pipeline_cli.diagnostics import Mistake, install_hint
from pipeline_cli.images.colors import Color, to_rgb
from pipeline_cli.locations.access import expect, read_bytes
from pipeline_cli.locations.addresses import is_remote, joined
from pipeline_cli.options import Encoding, Name, Positive, Weight, invalid, option
from pipeline_cli.schema import DType, Field
from pipeline_cli.sounds.suffixes import is_sound
from pipeline_cli.store.fingerprints import library_versions
from pipeline_cli.transforms.audio.decoding import SoundReading, common_rate, has_audio
from pipeline_cli.transforms.base import Node, Pass, Scope, Step, Traits, map_traits, refuse_after_batch
from pipeline_cli.transforms.blocks import Block, Record, elements, sliced
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.image.crops import CenterCrop, RandomCrop, RandomResizedCrop, Resize, WindowStep, cut
from pipeline_cli.transforms.kernels import BadRecord, RecordFunction, RecordKernel, conformed

if TYPE_CHECKING:
    from pipeline_cli.codecs.image import ImageCodec

_ARRAYS_SAMPLED, _FILES_AHEAD = 64, 256
_IMAGE_DECODERS = ("opencv-python-headless", "pillow", "pillow-heif", "simplejpeg")
_DECODERS = {"image": _IMAGE_DECODERS, "mask": _IMAGE_DECODERS, "audio": ("soundfile", "soxr")}
_TYPES = {
    "image": (None, "uint8", "uint16", "float32"),
    "mask": (None, "uint8", "uint16", "int32", "int64"),
    "text": (None, "string"),
    "audio": (None, "float32"),
}
_FORMAT_OF = {"sample_rate": "audio", "seconds": "audio", "offset": "audio", "encoding": "text"}


class Decode(Step):
    """Reads a file, or a field of bytes. Images are recognised by content, and turned upright by EXIF or XMP."""

    name = "decode"
    main = "format"

    format: Literal["image", "mask", "audio", "npy", "raw", "text"] = option(
        "What the bytes hold. A `mask` gives class indices, and follows its image from here on. "
        "`audio` is mono float32 from -1 to 1, and needs the `audio` extra.",
        "image",
    )
    field: Name = option("The field with the path, or with the bytes.", "path")
    into: Name | None = option("The field to write. By default `image`, `audio`, a mask's own field, or `data`.", None)
    channels: Literal[1, 3, 4] = option("Grey, RGB or RGBA.", 3)
    dtype: DType | None = option("For images uint8, uint16 or float32; a 16-bit image needs one. Raw is uint8.", None)
    shape: list[Positive | None] | None = option("The shape of an `npy` or `raw` array; `null` varies.", None)
    palette: Literal["colors", "indices"] = option("What a palette image gives; masks need `indices`.", "colors")
    background: Color | None = option(
        'The colour under transparent pixels: a name, `"#rrggbb"` or `[r, g, b]`. With none, alpha is dropped.', None
    )
    values: mask.Values | None = option("For a mask, each class's stored value, or a class for each value.", None)
    colors: mask.Colors | None = option("For a mask, each class's colour, or a class for each colour.", None)
    fast: bool = option("Decode a JPEG only as finely as the next resize or crop needs. This changes pixels.", False)
    sample_rate: Positive | None = option(
        "For audio, the rate in Hz to resample to. Without it, all must agree.", None, ge=100, le=10**6
    )
    seconds: float | None = option("For audio, the length to cut or pad to. No more is read.", None, gt=0, le=86400)
    offset: Weight | str | None = option("For audio, the seconds to pass over, or a field that holds them.", None)
    encoding: Encoding | None = option("For text, its encoding. By default UTF-8.", None)
    root: str | None = option("The folder that relative paths start from. By default, the spec's own.", None)

    @model_validator(mode="after")
    def _suits_format(self) -> Self:
        allowed = _TYPES.get(self.format)
        if self.dtype not in allowed if allowed else self.dtype == "string":
            raise invalid(f"the format '{self.format}' cannot give {self.dtype}", at=("dtype",))
        if self.shape is not None and self.format not in ("npy", "raw"):
            raise invalid("'shape' is for the formats npy and raw", "Use `resize` for images.", at=("shape",))
        for key, format in _FORMAT_OF.items():
            if getattr(self, key) is not None and self.format != format:
                raise invalid(f"'{key}' is for the format {format}", f"Add `format: {format}`.", at=(key,))
        if self.background is not None and (self.format != "image" or self.palette == "indices"):
            raise invalid("'background' is for images that are read as colours", at=("background",))
        for key in (key for key in ("colors", "values") if getattr(self, key) is not None):
            if self.format != "mask" or (self.colors is not None and self.values is not None):
                raise invalid("a mask takes either `colors` or `values`, and other formats neither", at=(key,))
            if max(mask.classes_by(getattr(self, key), str).values()) > np.iinfo(self.dtype or "uint8").max:
                raise invalid(f"these classes do not fit {self.dtype or 'uint8'}", "Give a larger `dtype`.", at=(key,))
        return self

    def fingerprint(self) -> object:
        return [super().fingerprint(), library_versions(*_DECODERS.get(self.format, ()))]

    @property
    def is_picture(self) -> bool:
        return self.format in ("image", "mask")

    @property
    def output(self) -> str:
        return self.into or {"image": "image", "audio": "audio", "mask": self.field}.get(self.format, "data")

    def result(self, scope: Scope) -> Field:
        declared = None if self.shape is None else tuple(self.shape)
        if self.format == "image":
            return Field(self.dtype or "uint8", (None, None, self.channels), "image")
        if self.format == "mask":
            ignored = scope.targets.get(self.output) or 0
            blank = ignored if ignored <= np.iinfo(self.dtype or "uint8").max else 0
            return Field(self.dtype or "uint8", (None, None, 1), "mask", blank=blank)
        if self.format == "npy":
            found = scope.learned or {"dtype": None, "shape": None}
            shape = None if found["shape"] is None else tuple(found["shape"])
            return Field(self.dtype or found["dtype"], shape if declared is None else declared)
        if self.format == "audio":
            return self.sound_reading(scope).field
        if self.format == "raw":
            return Field(self.dtype or "uint8", (None,) if declared is None else declared)
        return Field("string")

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        about = flow.schema.need(self.field, ("field",))
        refuse_after_batch(self, flow)
        if about.dtype not in ("string", None) or about.shape:
            raise Mistake("invalid-value", f"'{self.field}' is {about}, not a path or bytes", at=("field",))
        if self.format == "mask" and self.output == "path":
            raise Mistake("missing-key", "a mask needs the field with its path", "Add `field: mask`.", ("format",))
        if isinstance(self.offset, str) and (
            (start := flow.schema.need(self.offset, ("offset",))).is_text or start.shape
        ):
            raise Mistake("invalid-value", f"'{self.offset}' is {start}, not a number of seconds", at=("offset",))
        after = flow.writing({self.output: self.result(scope)}).with_followers_bound()
        return after.thinned() if scope.skip_errors else after

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits(
            [self.field, *([self.offset] if isinstance(self.offset, str) else [])],
            [self.output],
            may_fail=True,
            may_drop=scope.skip_errors,
            costly=True,
            opens=None if flow.schema.need(self.field).kind == "bytes" else self.field,
        )

    def absorb(self, following: Step, its_id: str) -> Step | None:
        is_fast = self.fast and self.format == "image" and self.palette == "colors" and self.background is None
        if not (is_fast and isinstance(following, WindowStep) and following.fields + following.masks == [self.output]):
            return None
        return DecodeWindow(**self.model_dump(), window=following, window_id=its_id)

    def locate(self, value: bytes, flow: Flow) -> str | bytes:
        """The path that a value of the field names, or else its bytes."""
        if flow.schema.need(self.field).kind == "bytes":
            return value
        return path_of(self.root, value)

    def inputs(self, flow: Flow, rows: np.ndarray, most: int | None = None) -> Iterator[tuple[int, str | bytes]]:
        """Positions with their paths or bytes, evenly spread if `most` limits them. None unless the index has them."""
        if most is not None and len(rows) > most:
            rows = rows[np.linspace(0, len(rows) - 1, most).astype(int)]
        for start in range(0, len(rows) if self.field in flow.index else 0, 256):
            part = rows[start : start + 256]
            for row, value in zip(part.tolist(), flow.index[self.field]().take(part), strict=True):
                yield row, self.locate(value, flow)

    def inputs_to_read(
        self, flow: Flow, rows: np.ndarray, most: int | None = None
    ) -> Iterator[tuple[int, str | bytes]]:
        """The same, while the files that come next are fetched."""
        inputs = self.inputs(flow, rows, most)
        while part := list(itertools.islice(inputs, _FILES_AHEAD)):
            expect([source for _, source in part if isinstance(source, str)])
            yield from part

    def image_codec(self) -> ImageCodec:
        from pipeline_cli.codecs.image import ImageCodec

        ground = None if self.background is None else to_rgb(self.background)
        return ImageCodec(self.channels, self.dtype, self.palette == "indices", ground)

    def sound_reading(self, scope: Scope) -> SoundReading:
        return SoundReading.of(self.sample_rate, self.seconds, scope)

    def prepare(self) -> None:
        if self.format == "audio" and not has_audio():
            raise Mistake("missing-library", "sounds need another library", install_hint("audio"), ("format",))

    def codec(self, scope: Scope) -> Callable[[bytes], np.ndarray | bytes]:
        """Raises ValueError with the cause."""
        about = self.result(scope)
        if self.format == "image":
            return self.image_codec()
        if self.format == "mask":
            return mask.MaskCodec(str(about.dtype), self.values, self.colors)
        if self.format == "npy":
            return lambda content: conformed(self.output, npy.decode(content), about)
        if self.format == "text":
            return functools.partial(text.decode, encoding=self.encoding)
        return functools.partial(raw.decode, about=about)

    def adds(self) -> list[str]:
        return [self.output]

    def learns(self) -> Literal["types"] | None:
        return "types" if self.format == "npy" or (self.format == "audio" and not self.sample_rate) else None

    def learn(self, flow: Flow) -> Any:
        sample = self.inputs_to_read(flow, np.arange(flow.length or 0), _ARRAYS_SAMPLED)
        return self._common_type(source for _, source in sample)

    def learn_by_running(self, flow: Flow, blocks: Pass) -> Any:
        sample = elements(sliced(blocks(), slice(_ARRAYS_SAMPLED)))
        if found := self._common_type(self.locate(record[self.field], flow) for record in sample):
            return found
        what = "sound" if self.format == "audio" else ".npy file"
        hint = "`pipe audit` says what is wrong with each."
        raise Mistake("unreadable-file", f"none of the first values of '{self.field}' is a readable {what}", hint)

    def _common_type(self, sources: Iterator[str | bytes]) -> dict[str, Any] | None:
        if self.format == "audio":
            return common_rate(sources)

        def arrays() -> Iterator[Any]:
            for source in sources:
                with contextlib.suppress(OSError, ValueError, EOFError):
                    is_on_disk = isinstance(source, str) and os.path.isfile(source)
                    yield np.load(source, mmap_mode="r") if is_on_disk else npy.decode(content_of(source))

        return npy.common_type(arrays())

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        if self.format == "audio":
            sound, offset = self.sound_reading(node.scope), self.offset
            start = operator.itemgetter(offset) if isinstance(offset, str) else lambda _: offset or 0
            run = self._reading(node, lambda source, record, _, out: sound(source, float(start(record)), out))
        else:
            codec = self.codec(node.scope)
            run = self._reading(node, lambda source, *_: codec(content_of(source)))
        return RecordKernel(lambda _: run, self._expecting(node))

    def _expecting(self, node: Node) -> Callable[[Block], None]:
        def start_fetching(block: Block) -> None:
            if node.traits.opens and self.field in block and is_remote(path_of(self.root, block[self.field][0])):
                expect([path_of(self.root, path) for path in block[self.field]])

        return start_fetching

    def _reading(
        self, node: Node, decode: Callable[[str | bytes, Record, int, np.ndarray | None], Any]
    ) -> RecordFunction:
        field, output, root, is_file = self.field, self.output, self.root, node.traits.opens is not None

        def run(number: int, record: Record, places: Record) -> None:
            path = path_of(root, record[field]) if is_file else None
            try:
                record[output] = decode(record[field] if path is None else path, record, number, places.get(output))
            except (ValueError, TypeError) as error:
                is_misread = self.is_picture and path and is_sound(path)
                cause = "this is a sound, which `decode: audio` reads" if is_misread else str(error)
                raise BadRecord(cause, "unreadable-file", file=path if record[field] else None) from None

        return run


class DecodeWindow(Decode):
    """A fast decode and the resize or crop after it, which tells it how finely a JPEG is needed."""

    window: SerializeAsAny[WindowStep]
    # The window draws as it would by itself.
    window_id: str

    @classmethod
    def rebuilt(cls, options: dict[str, Any]) -> Step:
        kinds = {kind.name: kind for kind in (Resize, RandomResizedCrop, CenterCrop, RandomCrop)}
        window = kinds[options["window_id"].partition("#")[0]].rebuilt(options["window"])
        return super().rebuilt(options | {"window": window})

    def __str__(self) -> str:
        return f"{Decode(**self.model_dump(exclude={'window', 'window_id'}))} + {self.window}"

    def absorb(self, following: Step, its_id: str) -> None:
        return None

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return self.window.infer(super().infer(flow, scope), scope)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return replace(super().traits(flow, scope), random=self.window.draws > 0)

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        from pipeline_cli.codecs.jpeg import upright_size

        step, codec, about = self.window, self.image_codec(), self.result(node.scope)
        draw, change, finish = step.drawing(seed, self.window_id), step.change(about), step.finish(about)

        def decode(
            draws: Sequence[Any], source: str | bytes, _: Record, number: int, out: np.ndarray | None
        ) -> np.ndarray:
            if size := upright_size(content := content_of(source)):
                box = step.window(*size, draws[number]) or (0, 0, *size)
                spare = min(box[2] // step.size[0], box[3] // step.size[1])
                shrink = max(ratio for ratio in (1, 2, 4, 8) if ratio <= max(spare, 1))
                if (image := codec.of_jpeg(content, shrink)) is not None:
                    # A tiny image has no exact fraction, and may come out larger than was asked.
                    scale = image.shape[0] / -(-size[0] // shrink) / shrink
                    return finish(cut(image, [int(side * scale) for side in box]), out)
            return change(codec(content), draws[number], out)

        return RecordKernel(
            lambda keys: self._reading(node, functools.partial(decode, draw(keys))), self._expecting(node)
        )


def path_of(root: str | None, value: bytes) -> str:
    return joined(root, os.fsdecode(value))


def content_of(source: str | bytes) -> bytes:
    if isinstance(source, bytes):
        return source
    try:
        return read_bytes(source)
    except OSError as error:
        raise ValueError(f"the file cannot be read: {error.strerror or error}") from None
