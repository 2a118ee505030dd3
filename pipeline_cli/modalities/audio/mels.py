"""Log-mel spectrograms, by the conventions of tf.signal: a periodic Hann window, no centring, and HTK's scale."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from pipeline_cli.core import buffers

# Added to each power before its logarithm is taken.
FLOOR = 1e-6
SILENCE = math.log(FLOOR)
# So many float32 values fit the processor's cache.
_VALUES_AT_ONCE = 2**18
# The most multiplications in a matrix product for which OpenBLAS starts no threads of its own.
_LARGEST_PRODUCT = 2**18
# A few neighbouring bands touch few frequencies, so their product skips most zeros.
_BANDS_AT_ONCE = 8


def frame_count(samples: int, window: int, hop: int) -> int:
    return 1 + max(samples - window, 0) // hop


def _mel(hertz: float | np.ndarray) -> np.ndarray:
    return np.asarray(1127 * np.log1p(hertz / 700))


class LogMel:
    """Turns a batch of sounds into log-mel spectrograms, with the window and the mel bands worked out once."""

    def __init__(self, rate: float, window: int, hop: int, mels: int, low: float, high: float) -> None:
        """`window` and `hop` are in samples."""
        self._hop, self._fft_size = hop, 1 << (window - 1).bit_length()
        self._window = np.hanning(window + 1)[:-1].astype(np.float32)
        edges, bins = np.linspace(_mel(low), _mel(high), mels + 2), _mel(np.fft.rfftfreq(self._fft_size, 1 / rate))
        distances = np.abs(bins[:, None] - edges[1:-1]) / (edges[1] - edges[0])
        # OpenCV packs a spectrum as its first real part, and then a real and an imaginary part for each bin.
        bands = np.maximum(1 - distances, 0).astype(np.float32)[(np.arange(self._fft_size) + 1) // 2]
        # A few bands cover few bins, which saves most of the product.
        self._mels, self._groups = mels, []
        for first in range(0, mels, _BANDS_AT_ONCE):
            columns = slice(first, first + _BANDS_AT_ONCE)
            used = np.flatnonzero(bands[:, columns].any(1))
            rows = slice(used[0], used[-1] + 1) if len(used) else slice(1)
            self._groups.append((rows, columns, bands[rows, columns].copy()))
        self._frames_at_once = max(1, _LARGEST_PRODUCT // max(weights.size for *_, weights in self._groups))

    def __call__(self, sounds: np.ndarray, allocate: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
        """From [sounds, samples] to [sounds, frames, mels, 1]. A sound that is shorter than the window is padded."""
        from pipeline_cli.core.opencv import cv2

        sounds, width = sounds.astype(np.float32, copy=False), len(self._window)
        if sounds.shape[1] < width:
            sounds = np.pad(sounds, [(0, 0), (0, width - sounds.shape[1])])
        frames = np.lib.stride_tricks.sliding_window_view(sounds, width, 1)[:, :: self._hop]
        out = allocate((*frames.shape[:2], self._mels, 1), np.float32)
        frames_at_once = min(frames.shape[1], self._frames_at_once)
        sounds_at_once = max(1, _VALUES_AT_ONCE // (frames_at_once * self._fft_size))
        scratch = buffers.empty((sounds_at_once * frames_at_once, self._fft_size), np.float32)
        starts = itertools.product(range(0, len(sounds), sounds_at_once), range(0, frames.shape[1], frames_at_once))
        for sound, frame in starts:
            part = np.s_[sound : sound + sounds_at_once, frame : frame + frames_at_once]
            given, result = frames[part], out[..., 0][part]
            flat = scratch[: len(given) * given.shape[1]]
            spectra = flat.reshape(*given.shape[:2], self._fft_size)
            np.einsum("sfw,w->sfw", given, self._window, out=spectra[..., :width])
            flat[:, width:] = 0
            np.square(cv2.dft(flat, flat, cv2.DFT_ROWS), flat)
            for rows, columns, weights in self._groups:
                np.matmul(spectra[..., rows], weights, result[..., columns])
        out += np.float32(FLOOR)
        return np.log(out, out)
