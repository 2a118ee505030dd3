"""The step that cuts each image into tiles, and gives a record for each."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pipeline_cli.core.diagnostics import Diagnostic, SpecError, shown_path
from pipeline_cli.core.fields import Field
from pipeline_cli.core.options import option
from pipeline_cli.io.store.entries import Draft, Entry
from pipeline_cli.io.store.fingerprints import digest, digest_array
from pipeline_cli.io.store.store import Store
from pipeline_cli.modalities.image.kinds import one_frame
from pipeline_cli.modalities.image.pixels.boxes import onto
from pipeline_cli.modalities.image.steps.base import Change, ImageStep, Size
from pipeline_cli.modalities.image.steps.sizes import known_sizes
from pipeline_cli.modalities.image.steps.strips import Strips
from pipeline_cli.steps.base import Node, Scope, Step, Traits
from pipeline_cli.steps.blocks import KEY, POSITION_MASK, Record, elements
from pipeline_cli.steps.expanding.base import CountingPass, Expanding
from pipeline_cli.steps.expansion import Expansion
from pipeline_cli.steps.flow import Flow
from pipeline_cli.steps.kernels import RecordError, RecordFunction, RecordKernel


@dataclass(frozen=True, eq=False, kw_only=True)
class Tiling(Expansion):
    """The tiles of one split's images, each image's row by row."""

    # By position, the height and width for which the image's tiles were counted.
    sizes: np.ndarray


class Tile(Expanding, ImageStep):
    """One record for each tile of an image, row by row, with its masks and boxes.

    The last tile of a row or column ends at the edge: 80 pixels in tiles of 32 start at 0, 32 and 48. An image that is
    smaller than a tile is padded at its bottom and right, and its mask with `ignore_class`, or else 0. Boxes are
    clipped, and one that lies outside a tile is left out with its labels. An image's tiles all stay in its split.

    The count comes from the files' headers, or from a fixed size such as a `resize` gives. After a function, or a
    filter on pixels, the images are read once to count. An unreadable header, or a mask of another size than its image,
    is named before the run. An image is decoded whole, so cut a scan of over 175 million pixels into parts first. Clips
    of `train` are random and cannot be tiled: give `splits: [eval]`, and train with `random_crop`.

    **Predictions.** `pipe predict` joins the tiles into one mask, and averages the probabilities where they overlap.
    `--set transforms.2.tile.stride=16` changes the stride for one prediction. It holds the image, its mask and the
    probabilities of one row of tiles in memory. After a `resize` before `tile`, each pixel takes the class of the
    nearest predicted one. An exported model takes single tiles.

    **Scores** are those of the tiles, before any joining. A pixel counts once for each tile that it lies in, and
    padding counts unless there is an `ignore_class`. To count each pixel once, give held-out images a size that the
    tile divides, and no overlap: `tile: {size: 256, stride: 128, splits: [train]}`, then `tile: {size: 256, splits:
    [eval]}`.

    **Cost.** Random steps and `rescale` cost far less after `tile`. With `shuffle` before it, each image's tiles come
    together, and nothing need be kept. A `shuffle` after it permutes all tiles, and each image is still decoded once:

    - If the store has room, the images go into it, laid out so that a tile is one read. Tiles that overlap sideways
      take up to twice the room.
    - If it is off or too small, or a random step comes before `tile`, images past 256 MB go to nameless files in
      `TMPDIR`, which last as long as the process needs them.
    - If only a tenth of that disk is free, an image is decoded for each tile, with a warning.
    """

    name = "tile"
    place_columns = ("top", "left")
    main = "size"

    size: Size = option("[height, width], or one number for a square.")
    stride: Size | None = option("How far apart tiles start. By default, their size.", None)

    @property
    def _grids(self) -> list[str]:
        """The fields that are cut. All have the first one's size."""
        return [*self.fields, *self.masks]

    @property
    def _stride(self) -> list[int]:
        return self.stride or self.size

    def _shape_of_grid(self, sizes: np.ndarray) -> np.ndarray:
        """The rows and columns of tiles in images of these sizes."""
        return np.asarray(1 - np.minimum(np.array(self.size) - sizes, 0) // np.array(self._stride))

    def corners(self, sizes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The top and left of the tiles with these numbers, in images of these sizes."""
        cells = np.stack(np.divmod(numbers, self._shape_of_grid(sizes)[..., 1]), -1)
        return np.asarray(np.minimum(cells * self._stride, np.maximum(sizes - self.size, 0)))

    def place_of_children(self, node: Node, positions: np.ndarray) -> dict[str, np.ndarray]:
        parents, numbers = tiling_of(node).origins(positions)
        return dict(zip(self.place_columns, self.corners(tiling_of(node).sizes[parents], numbers).T, strict=True))

    # Planning.

    def narrow(self, wanted: frozenset[str], flow: Flow) -> Self:
        # An image's size decides how many records there are.
        return super().narrow(wanted if wanted & {*self.fields} else wanted | {self.fields[0]}, flow)

    def changed(self, flow: Flow, scope: Scope) -> Flow:
        after = ImageStep.infer(self, flow, scope)
        sizes = {name: (one_frame(flow.schema.need(name)).shape or (None,))[:2] for name in self._grids}
        known = {name: list(size) for name, size in sizes.items() if None not in size}
        if len(set(map(tuple, known.values()))) > 1:
            message = f"fields that are tiled together need one size, but have {known}"
            raise SpecError("shape-mismatch", message, "Resize them.")
        has_gaps = any(step > side for step, side in zip(self._stride, self.size, strict=True))
        if has_gaps and scope.split != "train" and (targets := scope.targets.keys() & self.masks):
            message = f"a stride over the size leaves gaps, where '{min(targets)}' would not be predicted"
            raise SpecError("invalid-value", message, f"Give a stride of at most {self.size}.", ("stride",))
        return after

    def traits(self, flow: Flow, scope: Scope) -> Traits:
        names = frozenset([*self._grids, *self.boxes, *self.per_box])
        may_fail = bool(self.per_box) or not all(flow.schema.need(name).is_static for name in self._grids)
        return Traits("expand", names, names, may_fail=may_fail, may_drop=may_fail and scope.skip_errors)

    def expand(self, flow: Flow, scope: Scope, store: Store, earlier: Sequence[Node]) -> Expansion | None:
        self.changed(flow, scope)
        # Only a pass tells which records a filter keeps, and no pass can stand for all draws.
        if not flow.fits_on_index and not any(node.traits.random for node in earlier):
            return None
        rows = np.sort(flow.fit_rows)
        found = {name: known_sizes(name, flow, rows, earlier, store) for name in self._grids}
        if (first := found[self.fields[0]]) is None:
            return None
        faults: dict[int, RecordError] = {}
        for name, other in found.items():
            if other is not None:
                for row in np.flatnonzero((other.sizes != first.sizes).any(1)).tolist():
                    error = _of_two_sizes(self.fields[0], first.sizes[row], name, other.sizes[row])
                    error.file = first.file_of(int(rows[row]))
                    faults.setdefault(int(rows[row]), other.faults.get(int(rows[row]), error))
        faults |= first.faults
        if faults and not scope.skip_errors:
            raise _stopping_at(min(faults), faults[min(faults)], first.file_of(min(faults)))
        if not all(error.file for error in faults.values()):
            # Only the engine can name a record that is no file.
            return None
        sizes = np.zeros((flow.length or 0, 2), np.int64)
        sizes[rows] = first.sizes
        counts = self._counts(sizes, np.setdiff1d(rows, list(faults)))
        left_out = tuple((at, Diagnostic(str(it.code), it.message, it.file)) for at, it in sorted(faults.items()))
        key = digest(self.size, self.stride, digest_array(sizes))
        return Tiling(counts, columns_key=key, left_out=left_out, sizes=sizes)

    def _counts(self, sizes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        counts = np.zeros(len(sizes), np.int64)
        counts[rows] = self._shape_of_grid(sizes[rows]).prod(1)
        return counts

    def write_children(self, node: Node, reading: CountingPass, draft: Draft) -> dict[str, Any]:
        sizes, is_read = np.zeros((node.before.length or 0, 2), np.int64), np.zeros(node.before.length or 0, bool)
        for record in elements(reading.blocks):
            position = int(record[KEY]) & POSITION_MASK
            try:
                sizes[position], is_read[position] = self._one_size(record, node.before), True
            except RecordError as error:
                reading.reject(position, error)
        draft.append("sizes", sizes)
        draft.append("counts", self._counts(sizes, np.flatnonzero(is_read)))
        return {"columns": []}

    def stored_children(self, entry: Entry, key: str | None) -> Expansion:
        return Tiling(entry.arrays["counts"], columns_key=key, has_read=True, sizes=entry.arrays["sizes"])

    def _one_size(self, record: Record, flow: Flow) -> list[int]:
        """The height and width that the record's images and masks share."""
        sizes = {name: record[name].shape[int(flow.schema.fields[name].has_frames) :][:2] for name in self._grids}
        for name, size in sizes.items():
            if size != sizes[self.fields[0]]:
                raise _of_two_sizes(self.fields[0], sizes[self.fields[0]], name, size)
        return list(sizes[self.fields[0]])

    # Running. A tile's top and left stand where other image steps have their draws.

    def placement(self, height: int, width: int, draws: Sequence[int]) -> np.ndarray:
        return onto((*draws, *self.size), (0, 0, *self.size))

    def change(self, field: Field) -> Change:
        (tall, wide), frames = self.size, (slice(None),) * field.has_frames

        def cut(image: np.ndarray, corner: Sequence[int], _: np.ndarray | None) -> np.ndarray:
            top, left = corner
            tile = image[*frames, top : top + tall, left : left + wide]
            height, width = tile.shape[len(frames) : len(frames) + 2]
            if height == tall and width == wide:
                return tile
            padding = [(0, 0)] * tile.ndim
            padding[len(frames) : len(frames) + 2] = (0, tall - height), (0, wide - width)
            return np.pad(tile, padding, constant_values=field.kind.blank)

        return cut

    def _check_size(self, node: Node, record: Record, position: int) -> None:
        found, counted = self._one_size(record, node.before), tiling_of(node).sizes[position].tolist()
        if found != counted:
            message = f"'{self.fields[0]}' is {_shown(found)}, but was {_shown(counted)} when its tiles were counted"
            raise RecordError(message, "shape-mismatch", "Its file has changed, or has a wrong header.")

    def _takes_strips(self, flow: Flow) -> bool:
        """Not of the source's own arrays, which need no copy, nor where strips would take over twice the room."""
        fields = [flow.schema.fields[name] for name in self._grids]
        is_plain = all(field.shape and not field.has_frames for field in fields)
        return is_plain and flow.index.keys().isdisjoint(self._grids) and 2 * self._stride[1] >= self.size[1]

    def for_parents(self, node: Node) -> Step | None:
        if not self._takes_strips(node.before):
            return None
        check = functools.partial(self._check_size, node)
        return Strips(fields=self._grids, width=self.size[1], stride=self._stride[1], check=check)

    def kernel(self, node: Node, seed: int) -> RecordKernel:
        """Gives views of the parent, which a reader holds for all its tiles."""
        tiling, (reader,), fields = tiling_of(node), node.readers, node.before.schema.fields
        written, in_strips = node.written().keys(), self._takes_strips(node.before)
        moves_boxes = not written.isdisjoint([*self.boxes, *self.per_box])
        cuts = [
            (name, self.change(fields[name]))
            for name in self._grids
            if name in written or (moves_boxes and name == self.fields[0])
        ]
        copied = written - {*self._grids} | ({*self.boxes, *self.per_box} if moves_boxes else set())
        # These are worked out for all tiles at once, since NumPy's cost for each call would add up over the blocks.
        parents, numbers = tiling.origins(tiling.first + np.arange(len(tiling.parents)))
        sizes = tiling.sizes[parents]
        strips, is_whole = numbers % self._shape_of_grid(sizes)[:, 1], (sizes >= self.size).all(1)
        places = np.column_stack([parents, *self.corners(sizes, numbers).T, strips, is_whole]).astype(np.int32)
        tall = self.size[0]

        def start(keys: np.ndarray) -> RecordFunction:
            positions = keys & POSITION_MASK
            epochs, rows = (keys - positions).tolist(), places.take(positions - tiling.first, 0).tolist()

            def run(row: int, record: Record, _: Record) -> None:
                position, top, left, strip, is_whole = rows[row]
                parent = reader.record(epochs[row] + position)
                for name, cut in cuts:
                    if not in_strips:
                        self._check_size(node, parent, position)
                        record[name] = cut(parent[name], (top, left), None)
                    elif is_whole:
                        record[name] = parent[name][strip, top : top + tall]
                    else:
                        record[name] = cut(parent[name][strip], (top, 0), None)
                for name in copied:
                    record[name] = parent[name]
                if moves_boxes:
                    height, width = tiling.sizes[position]
                    self._move_boxes(record, self.placement(height, width, (top, left)))

            return run

        return RecordKernel(start)


def tiling_of(node: Node) -> Tiling:
    """Of a `tile` whose records have been counted."""
    assert isinstance(node.scope.expansion, Tiling)
    return node.scope.expansion


def _shown(size: Sequence[int] | np.ndarray) -> str:
    return " x ".join(map(str, size))


def _of_two_sizes(first: str, size: Sequence[int], other: str, other_size: Sequence[int]) -> RecordError:
    message = f"'tile' needs one size, but '{first}' is {_shown(size)}, and '{other}' is {_shown(other_size)}"
    return RecordError(message, "shape-mismatch")


def _stopping_at(position: int, error: RecordError, image_file: str | None) -> RecordError:
    """The planner names the record by its image, so a mask's file goes into the message."""
    message = error.message if error.file == image_file else f"{shown_path(str(error.file))}: {error.message}"
    hint = "`pipe audit` finds all bad files; `on_error: skip` leaves them out."
    return RecordError(message, error.code, hint, key=position)
