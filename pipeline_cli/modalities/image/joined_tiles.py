"""Joins a model's chances for the tiles of an image into one prediction for all of it."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from pipeline_cli.compiler.plan.plan import Plan
from pipeline_cli.modalities.image.output_geometry import geometry, is_seen, warped_back
from pipeline_cli.modalities.image.steps.tile import Tile, tiling_of
from pipeline_cli.modalities.image.tasks import WINNERS

# A tile's top, its left, its chances, and 1 for each pixel that the model saw.
_Placed = tuple[int, int, np.ndarray, np.ndarray]


class TileJoiner:
    """Averages the chances where tiles overlap. Tiles come row by row, so only one row's chances are held."""

    def __init__(self, plan: Plan, place: int, blank: int) -> None:
        """`place` is that of the `tile` among the plan's nodes. `blank` is the class of pixels that no tile shows."""
        step = plan.nodes[place].step
        assert isinstance(step, Tile)
        self._step, self._node, self._blank = step, plan.nodes[place], blank
        self._before, self._after = (replace(plan, nodes=it) for it in (plan.nodes[:place], plan.nodes[place + 1 :]))

    def __call__(self, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Gives each image as a batch of one, of the type `WINNERS` and of the size that its file has."""
        tiles = (tile for positions, outputs in batches for tile in self._placed(positions, outputs))
        for parent, group in itertools.groupby(tiles, lambda tile: tile[0]):
            height, width = tiling_of(self._node).sizes[parent].tolist()
            winners = self._joined((tile for _, tile in group), height, width)
            yield np.array([parent]), self._at_own_size(parent, winners)[None]

    def _placed(self, positions: np.ndarray, outputs: np.ndarray) -> Iterator[tuple[int, _Placed]]:
        """Each tile's image, and its output as it was before any later resize, crop or flip."""
        tiling = tiling_of(self._node)
        parents, numbers = tiling.origins(positions)
        corners, (tall, wide) = self._step.corners(tiling.sizes[parents], numbers).tolist(), self._step.size
        for position, parent, (top, left), output in zip(positions, parents.tolist(), corners, outputs, strict=True):
            placement = geometry(self._after, int(position), output.shape[:2], (tall, wide))[1]
            seen = is_seen(placement, (tall, wide), output.shape[:2]).astype(np.float32)
            if output.shape[:2] != (tall, wide) or not np.allclose(placement, np.eye(3)):
                planes = [warped_back(plane, placement, (tall, wide)) for plane in np.moveaxis(output, -1, 0)]
                output = np.stack(planes, -1) * seen[..., None]
            yield parent, (top, left, output, seen)

    def _joined(self, tiles: Iterable[_Placed], height: int, width: int) -> np.ndarray:
        winners = np.full((height, width), np.array((self._blank, 0), WINNERS))
        tall, first = min(self._step.size[0], height), 0
        # For the pixel rows from `first` on.
        sums: np.ndarray | None = None
        counts = np.zeros((tall, width), np.float32)
        for top, left, chances, seen in tiles:
            if sums is None:
                sums = np.zeros((tall, width, chances.shape[-1]), np.float32)
            if done := min(top - first, tall):
                _decide(winners[first : first + done], sums[:done], counts[:done])
                for band in (sums, counts):
                    band[: tall - done] = band[done:]
                    band[tall - done :] = 0
            first, wide = top, min(chances.shape[1], width - left)
            sums[:, left : left + wide] += chances[:tall, :wide]
            counts[:, left : left + wide] += seen[:tall, :wide]
        assert sums is not None
        _decide(winners[first : first + tall], sums, counts)
        return winners

    def _at_own_size(self, parent: int, winners: np.ndarray) -> np.ndarray:
        """Undoes the steps before `tile`, such as a resize. Each pixel takes the class of the nearest."""
        size, placement = geometry(self._before, parent, winners.shape)
        if size == winners.shape and np.allclose(placement, np.eye(3)):
            return winners
        result = np.empty(size, WINNERS)
        for name in ("class", "chance"):
            result[name] = warped_back(winners[name], placement, size, nearest=True)
        result[~is_seen(placement, size, winners.shape)] = (self._blank, 0)
        return result


def _decide(winners: np.ndarray, sums: np.ndarray, counts: np.ndarray) -> None:
    is_covered = counts > 0
    np.copyto(winners["class"], sums.argmax(-1), "unsafe", is_covered)
    np.divide(sums.max(-1), counts, out=winners["chance"], where=is_covered)
