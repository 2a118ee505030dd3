"""The step that reads files. What differs between their formats is in `formats/`."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import SerializeAsAny, model_validator

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import DType, Field
from pipeline_cli.core.options import Encoding, Name, Positive, Weight, invalid, option
from pipeline_cli.io.locations.access import expect
from pipeline_cli.io.locations.addresses import is_remote, joined
from pipeline_cli.io.store.fingerprints import library_versions
from pipeline_cli.modalities.audio.formats.audio import AudioFormat, SoundReading
from pipeline_cli.modalities.audio.suffixes import is_sound
from pipeline_cli.modalities.image.formats import mask
from pipeline_cli.modalities.image.formats.image import Background, ImageFormat
from pipeline_cli.modalities.image.steps.crops import RegionStep, cut
from pipeline_cli.steps.base import Node, ReadPass, Scope, Step, Traits, map_traits, refuse_after_batch
from pipeline_cli.steps.blocks import Block, Record, elements, sliced
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.formats.base import Codec, FileFormat, Reader, bytes_of
from pipeline_cli.steps.formats.every import FORMATS
from pipeline_cli.steps.kernels import RecordError, RecordFunction, RecordKernel

_FILES_SAMPLED, _FILES_AT_ONCE = 64, 256
_FORMATS = {format.name: format for format in FORMATS}
if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[tuple(_FORMATS)]


class Decode(Step):
    """Reads a file, or a field of bytes. Images are recognised by content, and turned upright by EXIF or XMP."""

    name = "decode"
    main = "format"

    format: FormatName = option(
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
    background: Background | None = option(
        'The colour under transparent pixels: a name, `"#rrggbb"` or `[r, g, b]`. It is white unless `channels` is 4. '
        "`none` drops alpha.",
        None,
    )
    values: mask.Values | None = option("For a mask, each class's stored value, or a class for each value.", None)
    colors: mask.Colors | None = option("For a mask, each class's colour, or a class for each colour.", None)
    snap: bool | None = option(
        "For a mask, give each pixel the nearest of `values` or `colors`. By default only a JPEG or another lossy file "
        "is snapped.",
        None,
    )
    fast: bool = option("Decode a JPEG only as finely as the next resize or crop needs. This changes pixels.", False)
    sample_rate: Positive | None = option(
        "For audio, the rate in Hz to resample to. Without it, all must agree.", None, ge=100, le=10**6
    )
    seconds: float | None = option("For audio, the length to cut or pad to. No more is read.", None, gt=0, le=86400)
    offset: Weight | str | None = option("For audio, the seconds to pass over, or a field that holds them.", None)
    downmix: Literal["auto", "mean"] | None = option(
        "For audio, how channels become one. `auto`, the default, is their mean, with any that would cancel the "
        "others inverted first.",
        None,
    )
    encoding: Encoding | None = option("For text, its encoding. By default UTF-8.", None)
    root: str | None = option("The folder that relative paths start from. By default, the spec's own.", None)

    @model_validator(mode="after")
    def _options_fit_format(self) -> Self:
        chosen = _FORMATS[self.format]
        is_allowed = self.dtype != "string" if chosen.dtypes is None else self.dtype in (None, *chosen.dtypes)
        if not is_allowed:
            raise invalid(f"the format '{self.format}' cannot give {self.dtype}", at=("dtype",))
        for key, value in self:
            owners = [format.name for format in FORMATS if key in format.own_options]
            if value is not None and owners and self.format not in owners:
                noun = "formats" if len(owners) > 1 else "format"
                hint = "Use `resize` for images." if key == "shape" else f"Add `format: {owners[0]}`."
                raise invalid(f"'{key}' is for the {noun} {' and '.join(owners)}", hint, at=(key,))
        for format in FORMATS:
            format.check_options(self)
        return self

    @property
    def file_format(self) -> FileFormat:
        return _FORMATS[self.format](self)

    @property
    def output(self) -> str:
        return self.into or self.file_format.default_output

    @property
    def fields_read(self) -> list[str]:
        return [self.field, *self.file_format.other_inputs]

    def result(self, scope: Scope) -> Field:
        return self.file_format.result(scope)

    def codec(self, scope: Scope) -> Codec:
        return self.file_format.codec(scope)

    def sound_reading(self, scope: Scope) -> SoundReading:
        return AudioFormat(self).reading(scope)

    def fingerprint(self) -> object:
        return [super().fingerprint(), library_versions(*self.file_format.libraries)]

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        field = flow.schema.need(self.field, ("field",))
        refuse_after_batch(self, flow)
        if field.dtype not in ("string", None) or field.shape:
            raise SpecError("invalid-value", f"'{self.field}' is {field}, not a path or bytes", at=("field",))
        self.file_format.check_inputs(flow)
        after = flow.writing({self.output: self.result(scope)}).with_followers_bound()
        return after.thinned() if scope.skip_errors else after

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits(
            self.fields_read,
            [self.output],
            may_fail=True,
            may_drop=scope.skip_errors,
            costly=True,
            may_reshape=True,
            opens=None if flow.schema.need(self.field).kind == "bytes" else self.field,
        )

    def merged_with(self, following: Step, following_id: str) -> Step | None:
        is_fast = self.fast and self.format == "image" and self.palette == "colors"
        if not (is_fast and isinstance(following, RegionStep) and following.fields + following.masks == [self.output]):
            return None
        return DecodeRegion(**self.model_dump(), window=following, window_id=following_id)

    def locate(self, value: bytes, flow: Flow) -> str | bytes:
        """The path that a value of the field names, or else its bytes."""
        if flow.schema.need(self.field).kind == "bytes":
            return value
        return path_of(self.root, value)

    def inputs(self, flow: Flow, rows: np.ndarray, most: int | None = None) -> Iterator[tuple[int, str | bytes]]:
        """Positions with their paths or bytes, evenly spread if `most` limits them. Empty unless the index has them."""
        if self.field not in flow.index:
            return
        if most is not None and len(rows) > most:
            rows = rows[np.linspace(0, len(rows) - 1, most).astype(int)]
        for start in range(0, len(rows), _FILES_AT_ONCE):
            part = rows[start : start + _FILES_AT_ONCE]
            for row, value in zip(part.tolist(), flow.index[self.field]().take(part), strict=True):
                yield row, self.locate(value, flow)

    def inputs_to_read(
        self, flow: Flow, rows: np.ndarray, most: int | None = None
    ) -> Iterator[tuple[int, str | bytes]]:
        """The same, while the files that come next are fetched."""
        inputs = self.inputs(flow, rows, most)
        while part := list(itertools.islice(inputs, _FILES_AT_ONCE)):
            expect([source for _, source in part if isinstance(source, str)])
            yield from part

    def prepare(self) -> None:
        self.file_format.prepare()

    def adds(self) -> list[str]:
        return [self.output]

    def learns(self) -> Literal["types"] | None:
        return "types" if self.file_format.learns_from_files else None

    def learn(self, flow: Flow) -> Any:
        sample = self.inputs_to_read(flow, np.arange(flow.length or 0), _FILES_SAMPLED)
        return self.file_format.learn(source for _, source in sample)

    def learn_by_running(self, flow: Flow, blocks: ReadPass) -> Any:
        sample = elements(sliced(blocks(), slice(_FILES_SAMPLED)))
        if found := self.file_format.learn(self.locate(record[self.field], flow) for record in sample):
            return found
        message = f"none of the first values of '{self.field}' is a readable {self.file_format.noun}"
        raise SpecError("unreadable-file", message, "`pipe audit` says what is wrong with each.")

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        read = self.file_format.partial_reader(node.scope) or _whole_file_reader(self.codec(node.scope))
        run = self._record_function(node, read)
        return RecordKernel(lambda _: run, self._fetching_ahead(node))

    def _fetching_ahead(self, node: Node) -> Callable[[Block], None]:
        def start_fetching(block: Block) -> None:
            if node.traits.opens and self.field in block and is_remote(path_of(self.root, block[self.field][0])):
                expect([path_of(self.root, path) for path in block[self.field]])

        return start_fetching

    def _record_function(self, node: Node, read: Reader) -> RecordFunction:
        field, output, root, is_file = self.field, self.output, self.root, node.traits.opens is not None

        def run(number: int, record: Record, places: Record) -> None:
            path = path_of(root, record[field]) if is_file else None
            try:
                record[output] = read(record[field] if path is None else path, record, number, places.get(output))
            except (ValueError, TypeError) as error:
                is_misread = self.file_format.is_picture and path and is_sound(path)
                cause = "this is a sound, which `decode: audio` reads" if is_misread else str(error)
                raise RecordError(cause, "unreadable-file", file=path if record[field] else None) from None

        return run


class DecodeRegion(Decode):
    """A fast decode and the resize or crop after it, which tells it how finely a JPEG is needed."""

    window: SerializeAsAny[RegionStep]
    # The window draws as it would by itself.
    window_id: str

    @classmethod
    def rebuilt(cls, options: dict[str, Any]) -> Step:
        from pipeline_cli.steps.base import registered_steps

        kinds = {kind.name: kind for kind in registered_steps}
        window = kinds[options["window_id"].partition("#")[0]].rebuilt(options["window"])
        return super().rebuilt(options | {"window": window})

    def __str__(self) -> str:
        return f"{Decode(**self.model_dump(exclude={'window', 'window_id'}))} + {self.window}"

    def merged_with(self, following: Step, following_id: str) -> None:
        return None

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return self.window.infer(super().infer(flow, scope), scope)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return replace(super().traits(flow, scope), random=self.window.draws > 0)

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        from pipeline_cli.modalities.image.codecs.jpeg import upright_size

        step, codec, field = self.window, ImageFormat(self).codec(node.scope), self.result(node.scope)
        draw, change, finish = step.drawing(seed, self.window_id), step.change(field), step.finish(field)

        def read(
            draws: Sequence[Any], source: str | bytes, _: Record, number: int, out: np.ndarray | None
        ) -> np.ndarray:
            content = bytes_of(source)
            if size := upright_size(content):
                box = step.window(*size, draws[number]) or (0, 0, *size)
                spare = min(box[2] // step.size[0], box[3] // step.size[1])
                shrink = max(ratio for ratio in (1, 2, 4, 8) if ratio <= max(spare, 1))
                if (image := codec.of_jpeg(content, shrink)) is not None:
                    # A tiny image has no exact fraction, and may come out larger than was asked.
                    scale = image.shape[0] / -(-size[0] // shrink) / shrink
                    return finish(cut(image, [int(side * scale) for side in box]), out)
            return change(codec(content), draws[number], out)

        return RecordKernel(
            lambda keys: self._record_function(node, functools.partial(read, draw(keys))), self._fetching_ahead(node)
        )


def path_of(root: str | None, value: bytes) -> str:
    return joined(root, os.fsdecode(value))


def _whole_file_reader(codec: Codec) -> Reader:
    return lambda source, *_: codec(bytes_of(source))
