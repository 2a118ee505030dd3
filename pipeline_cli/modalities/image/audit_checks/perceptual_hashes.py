"""Tells which images are resized or recompressed copies of others.

A perceptual hash finds a few candidates for each image, and their thumbnails decide.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pipeline_cli.core.opencv import cv2

# In pixels: the side that an image is shrunk to for its hash, and that of its thumbnail.
_HASHED_SIDE = 32
_SIDE = 16
# The hash has a bit for each of the lowest 8 x 8 frequencies.
_FREQUENCIES = 8
# Each round sorts the hashes with their bits in another order, and looks at so many neighbours on either side.
_ROUNDS = 24
_NEIGHBOURS = 2
_MOST_BITS_APART = 10
# Of thumbnails, in levels of 255: the least contrast that says anything, and how far two means may differ.
_LEAST_CONTRAST = 2
_MOST_SHIFT = 6
# The difference between two thumbnails, as a share of their contrast: over all, and in the worst of 16 parts.
_MOST_DIFFERENCE = 0.07
_MOST_LOCAL_DIFFERENCE = 0.12
# This bounds the memory for thumbnails.
_PAIRS_AT_ONCE = 4096


@dataclass(frozen=True, slots=True)
class Look:
    """What is kept of an image to compare it with others."""

    hash: int
    # Grey, with 16 pixels a side.
    thumbnail: bytes


def look_of(image: np.ndarray) -> Look | None:
    """None for an image with so little in it that it would be like many others."""
    if image.dtype != np.uint8 or min(image.shape[:2]) < _FREQUENCIES * 2:
        return None
    small = cv2.resize(image, (_HASHED_SIDE, _HASHED_SIDE), interpolation=cv2.INTER_AREA)
    channels = np.atleast_3d(small)
    grey = channels[..., 0] if channels.shape[2] < 3 else cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    if grey.std() < _LEAST_CONTRAST:
        return None
    low = cv2.dct(grey.astype(np.float32))[:_FREQUENCIES, :_FREQUENCIES].ravel()
    # Resizing changes fine detail, which the blur takes out.
    thumbnail = cv2.resize(cv2.GaussianBlur(grey, (0, 0), 1), (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    return Look(int.from_bytes(np.packbits(low > np.median(low)).tobytes()), thumbnail.tobytes())


def closest_copies(sought: list[Look], known: list[Look]) -> list[tuple[int, int]]:
    """For each of the sought that has a copy among the known, the two indices."""
    if not (sought and known):
        return []
    pairs = candidate_pairs(*(np.array([look.hash for look in side], np.uint64) for side in (sought, known)))
    parts = np.array_split(pairs, len(pairs) // _PAIRS_AT_ONCE + 1)
    unlike = np.concatenate([unlikeness(_stacked(sought, part[:, 0]), _stacked(known, part[:, 1])) for part in parts])
    # A dict keeps the last of each, which is then the closest.
    order = np.argsort(-unlike, kind="stable")
    return sorted(dict(pairs[order[unlike[order] <= 1]].tolist()).items())


def candidate_pairs(sought: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Hashes a few bits apart share a long start in some order. The work is n log n, however alike they are."""
    bits = [np.unpackbits(side.view(np.uint8).reshape(-1, 8), axis=1) for side in (sought, known)]
    generator, steps, found = np.random.default_rng(0), np.arange(-_NEIGHBOURS, _NEIGHBOURS), []
    for _ in range(_ROUNDS):
        shuffle = generator.permutation(64)
        keys, known_keys = (np.packbits(side.take(shuffle, 1)).view(">u8").astype(np.uint64) for side in bits)
        order = np.argsort(known_keys, kind="stable")
        near = order.take(np.searchsorted(known_keys[order], keys)[:, None] + steps, mode="clip")
        rows, places = np.nonzero(np.bitwise_count(sought[:, None] ^ known[near]) <= _MOST_BITS_APART)
        found.append(rows * len(known) + near[rows, places])
    return np.stack(np.divmod(np.unique(np.concatenate(found)), len(known)), 1)


def _stacked(looks: list[Look], indices: np.ndarray) -> np.ndarray:
    pixels = b"".join(looks[index].thumbnail for index in indices.tolist())
    return np.frombuffer(pixels, np.uint8).reshape(-1, _SIDE, _SIDE).astype(np.float32)


def unlikeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair, 1 at the most that a copy may differ."""
    difference, contrast = first - second, np.maximum(first.std((1, 2)), _LEAST_CONTRAST)
    shift = difference.mean((1, 2), keepdims=True)
    parts = ((difference - shift) ** 2).reshape(-1, 4, _SIDE // 4, 4, _SIDE // 4).mean((2, 4))
    overall, local = np.sqrt(parts.mean((1, 2))) / contrast, np.sqrt(parts.max((1, 2))) / contrast
    limits = [overall / _MOST_DIFFERENCE, local / _MOST_LOCAL_DIFFERENCE, np.abs(shift.ravel()) / _MOST_SHIFT]
    return np.asarray(np.max(limits, axis=0))
