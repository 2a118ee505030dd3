from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import PrivateAttr, model_validator

from pipeline_cli.accents import as_on_disk
from pipeline_cli.diagnostics import Mistake
from pipeline_cli.images import in_graph
from pipeline_cli.images.colors import Color, to_rgb
from pipeline_cli.options import Name, Positive, invalid, option
from pipeline_cli.schema import DType, Field
from pipeline_cli.store.fingerprints import library_versions
from pipeline_cli.transforms import npy
from pipeline_cli.transforms.base import (
    KEY,
    OK,
    Dataset,
    Graph,
    Node,
    Record,
    Scope,
    Step,
    Tensor,
    Traits,
    map_traits,
    refuse_after_batch,
)
from pipeline_cli.transforms.flow import Flow
from pipeline_cli.transforms.randomness import uniform
from pipeline_cli.transforms.windows import WindowStep

_ARRAYS_SAMPLED = 64
_CUT = "__cut__"
_IMAGE_DECODERS = ("pillow", "pillow-heif", "tensorflow")


class Decode(Step):
    """Reads a file, or a field of bytes. Images are recognised by content, and turned upright by EXIF or XMP."""

    name = "decode"
    main = "format"

    format: Literal["image", "npy", "raw", "text"] = option("What the bytes hold.", "image")
    field: Name = option("The field with the path, or with the bytes.", "path")
    into: Name | None = option("The field to write. By default `image` for images, and else `data`.", None)
    channels: Literal[1, 3, 4] = option("Grey, RGB or RGBA.", 3)
    dtype: DType | None = option("For images uint8, uint16 or float32; a 16-bit image needs one. Raw is uint8.", None)
    shape: list[Positive | None] | None = option("The shape of an `npy` or `raw` array; `null` varies.", None)
    palette: Literal["colors", "indices"] = option("What a palette image gives; masks need `indices`.", "colors")
    background: Color | None = option(
        'The colour under transparent pixels: a name, `"#rrggbb"` or `[r, g, b]`. With none, alpha is dropped.', None
    )
    fast: bool = option("Decode only as much of a JPEG as the next resize or crop needs. This changes pixels.", False)
    root: str | None = option("The folder that relative paths start from. By default, the spec's own.", None)

    @model_validator(mode="after")
    def _suits_format(self) -> Self:
        allowed = {"image": (None, "uint8", "uint16", "float32"), "text": (None, "string")}.get(self.format)
        if self.dtype not in allowed if allowed else self.dtype == "string":
            raise invalid(f"the format '{self.format}' cannot give {self.dtype}", at=("dtype",))
        if self.shape is not None and self.format in ("image", "text"):
            raise invalid("'shape' is for the formats npy and raw", "Use `resize` for images.", at=("shape",))
        if self.background is not None and (self.format != "image" or self.palette == "indices"):
            raise invalid("'background' is for images that are read as colours", at=("background",))
        return self

    @property
    def _needs_pillow(self) -> bool:
        return self.palette == "indices" or self.background is not None

    def fingerprint(self) -> object:
        return [super().fingerprint(), library_versions(*_IMAGE_DECODERS) if self.format == "image" else None]

    @property
    def output(self) -> str:
        return self.into or ("image" if self.format == "image" else "data")

    def _field(self, scope: Scope) -> Field:
        declared = None if self.shape is None else tuple(self.shape)
        if self.format == "image":
            return Field(self.dtype or "uint8", (None, None, self.channels), "image")
        if self.format == "npy":
            found = scope.learned or {"dtype": None, "shape": None}
            shape = None if found["shape"] is None else tuple(found["shape"])
            return Field(self.dtype or found["dtype"], shape if declared is None else declared)
        if self.format == "raw":
            return Field(self.dtype or "uint8", (None,) if declared is None else declared)
        return Field("string")

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        about = flow.schema.need(self.field, ("field",))
        refuse_after_batch(self, flow)
        if about.dtype not in ("string", None) or about.shape:
            raise Mistake("invalid-value", f"'{self.field}' is {about}, not a path or bytes", at=("field",))
        after = flow.writing({self.output: self._field(scope)})
        return after.thinned() if scope.skip_errors else after

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return map_traits(
            [self.field],
            [self.output],
            may_fail=not self._needs_pillow,
            may_drop=scope.skip_errors,
            costly=True,
            needs_python=self._needs_pillow,
            opens=None if flow.schema.need(self.field).role == "bytes" else self.field,
        )

    def absorb(self, following: Step, its_id: str) -> Step | None:
        is_fast = self.fast and self.format == "image" and not self._needs_pillow
        if not (is_fast and isinstance(following, WindowStep) and following.fields + following.masks == [self.output]):
            return None
        fused = DecodeWindow(**self.model_dump())
        fused._window, fused._window_id = following, its_id
        return fused

    def locate(self, value: bytes, flow: Flow) -> str | bytes:
        """The path that a value of the field names, or else its bytes."""
        if flow.schema.need(self.field).role == "bytes":
            return value
        return as_on_disk(os.path.join(self.root or "", os.fsdecode(value)))

    def inputs(self, flow: Flow, rows: np.ndarray, most: int | None = None) -> Iterator[tuple[int, str | bytes]]:
        """Positions with their paths or bytes, evenly spread if `most` limits them. None unless the index has them."""
        if most is not None and len(rows) > most:
            rows = rows[np.linspace(0, len(rows) - 1, most).astype(int)]
        for start in range(0, len(rows) if self.field in flow.index else 0, 256):
            part = rows[start : start + 256]
            for row, value in zip(part.tolist(), flow.index[self.field]().take(part), strict=True):
                yield row, self.locate(value, flow)

    def read(self, content: bytes) -> np.ndarray | bytes:
        """The same result without TensorFlow. Raises ValueError with the cause."""
        if self.format == "image":
            from pipeline_cli.images import with_pillow

            ground = None if self.background is None else to_rgb(self.background)
            return with_pillow.decode(
                content, self.channels, self.dtype, palette_indices=self.palette == "indices", background=ground
            )
        if self.format == "text":
            return content.decode("utf-8-sig").encode()
        if self.format == "npy":
            return npy.load(content)
        return np.frombuffer(content, self.dtype or "uint8").reshape([size or -1 for size in self.shape or [None]])

    def adds(self) -> list[str]:
        return [self.output]

    def learns(self) -> Literal["types"] | None:
        return "types" if self.format == "npy" else None

    def learn(self, flow: Flow) -> Any:
        return self._array_type(source for _, source in self.inputs(flow, np.arange(flow.length or 0), _ARRAYS_SAMPLED))

    def learn_by_running(self, flow: Flow, dataset: Callable[[], Dataset]) -> Any:
        elements = dataset().take(_ARRAYS_SAMPLED).as_numpy_iterator()
        if found := self._array_type(self.locate(element[self.field], flow) for element in elements):
            return found
        raise Mistake("unreadable-file", f"none of the first values of '{self.field}' is a readable .npy file")

    def _array_type(self, sources: Iterator[str | bytes]) -> dict[str, Any] | None:
        """The first array's type, with the dimensions that all of the sample agrees on."""
        shapes, dtype = [], None
        for source in sources:
            with contextlib.suppress(OSError, ValueError, EOFError):
                array = np.load(source, mmap_mode="r") if isinstance(source, str) else npy.load(source)
                if isinstance(array, np.ndarray) and array.dtype.kind in "biuf":
                    shapes.append(array.shape)
                    dtype = dtype or array.dtype.name
        axes = zip(*(shape for shape in shapes if len(shape) == len(shapes[0])), strict=True)
        return {"dtype": dtype, "shape": [axis[0] if len(set(axis)) == 1 else None for axis in axes]} if dtype else None

    def _content(self, record: Record, flow: Flow) -> Tensor:
        import tensorflow as tf

        value, role = record[self.field], flow.schema.need(self.field).role
        if role == "bytes":
            return value
        if self.root and role != "path":
            is_absolute = tf.strings.regex_full_match(value, r"(/|[A-Za-z]:)\C*")
            value = tf.where(is_absolute, value, os.fsencode(os.path.join(self.root, "")) + value)
        return tf.io.read_file(value)

    def _recover(self, flow: Flow, values: dict[str, Any]) -> dict[str, Any]:
        return {self.output: self.read(content_of(self.locate(bytes(values[self.field]), flow))), _CUT: False}

    def apply(self, record: Record, node: Node, graph: Graph) -> Record:
        import tensorflow as tf

        about, recover = self._field(node.scope), functools.partial(self._recover, node.before)
        if node.traits.needs_python:
            return graph.call_python(node, record, recover, {self.output: about})

        def compute(values: Record) -> Record:
            content = self._content(values, node.before)
            if self.format == "image" and graph.has_second_try and self.dtype is None and self.channels < 4:
                return {self.output: in_graph.decode_plain(content, self.channels)}
            if self.format == "image":
                return {self.output: in_graph.decode(content, self.channels, self.dtype)[0]}
            if self.format == "npy":
                return {self.output: npy.load_in_graph(content, node.scope.learned["dtype"], about)}
            if self.format == "raw":
                shape = [size or -1 for size in about.shape or ()]
                return {self.output: tf.reshape(tf.io.decode_raw(content, about.dtype), shape)}
            text = tf.strings.unicode_transcode(content, "UTF-8", "UTF-8", errors="strict")
            return {self.output: tf.strings.regex_replace(text, "^\ufeff", "")}

        return graph.guard(node, record, compute, {self.output: about}, recover)


class DecodeWindow(Decode):
    """A fast decode and the resize or crop after it, which tells it what part of a JPEG to decode, and how finely."""

    _window: WindowStep = PrivateAttr()
    # The window draws under its own id, as it would alone.
    _window_id: str = PrivateAttr()

    def __str__(self) -> str:
        return f"{super().__str__()} + {self._window}"

    def absorb(self, following: Step, its_id: str) -> None:
        return None

    def fingerprint(self) -> object:
        return [super().fingerprint(), self._window.fingerprint(), self._window_id]

    def infer(self, flow: Flow, scope: Scope) -> Flow:
        return self._window.infer(super().infer(flow, scope), scope)

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        return replace(super().traits(flow, scope), random=self._window.draws > 0)

    def apply(self, record: Record, node: Node, graph: Graph) -> Record:
        import tensorflow as tf

        step, about = self._window, self._field(node.scope)
        draws = uniform(record[KEY], graph.seed, self._window_id, step.draws)

        def window(height: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
            box = tf.stack(step.window(height, width, draws) or [0, 0, height, width])
            return box, tf.reduce_min(box[2:] // step.size)

        def decode(values: Record) -> Record:
            image, is_cut = in_graph.decode(self._content(values, node.before), self.channels, self.dtype, window)
            return {self.output: image, _CUT: is_cut}

        def finish(values: Record) -> Record:
            images = values[self.output][None]
            images = tf.cond(values[_CUT], lambda: images, lambda: step.cut(images, draws))
            return {self.output: step.finish(images, is_mask=False)[0]}

        outputs = {self.output: about, _CUT: Field("bool")}
        decoded = graph.guard(node, record, decode, outputs, functools.partial(self._recover, node.before))
        finished = graph.guard(node, decoded | {KEY: record[KEY]}, finish, node.written())
        return finished | {OK: tf.logical_and(decoded[OK], finished[OK])}


def content_of(source: str | bytes) -> bytes:
    if isinstance(source, bytes):
        return source
    try:
        with open(source, "rb") as file:
            return file.read()
    except OSError as error:
        raise ValueError(f"the file cannot be read: {error.strerror}") from None
