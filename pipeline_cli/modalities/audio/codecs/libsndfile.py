"""Reads a sound with as few calls of libsndfile as it takes, through soundfile's own binding.

`soundfile.SoundFile` gives up the GIL over a dozen times for each file, opens one file at a time, seeks after each
read, and syncs the file to disk as it closes it. For short clips, that takes longer than decoding.
"""

from __future__ import annotations

import contextlib
import io
import os
import threading
from typing import IO, Any, Self

import numpy as np
import soundfile
from soundfile import _ffi, _snd

_FORMAT_NAMES = {code: name for name, code in soundfile._formats.items()}
_SUBTYPE_NAMES = {code: name for name, code in soundfile._subtypes.items()}
_LOG_BYTES = 2**12  # twice what libsndfile keeps of its notes on a header
_SCALE_OF_16_BITS = np.float32(2**-15)
_MOST_BYTES_COPIED = 2**22  # into a file in memory; of a larger sound, only a part may be wanted
_MOST_TRIES = 20  # to learn why a file does not open; the second nearly always tells
# libsndfile keeps the cause of a failed open in one variable, which any other open clears. Those wait for this.
_asking_why = threading.Lock()


class SoundReader:
    """An open sound. Raises soundfile.LibsndfileError, and for a path OSError."""

    def __init__(self, source: str | IO[bytes]) -> None:
        """`source` is a local path, or a file at its start."""
        self._source, self._owner = source, None
        if _asking_why.locked():
            with _asking_why:
                pass
        try:
            info = self._open()
        except soundfile.LibsndfileError:
            info = self._open_alone()
        self.samplerate, self.channels, self.frames = info.samplerate, info.channels, info.frames
        self.format = _FORMAT_NAMES.get(info.format & _snd.SF_FORMAT_TYPEMASK, "")
        self._subtype = _SUBTYPE_NAMES.get(info.format & _snd.SF_FORMAT_SUBMASK, "")
        self.can_seek, self.is_bounded = bool(info.seekable), self._subtype.startswith("PCM")

    def _open(self) -> Any:
        descriptor = _descriptor_of(self._source)
        if descriptor is None:
            assert not isinstance(self._source, str)
            # soundfile has the callbacks that read a Python file.
            self._source.seek(0)
            owner = self._owner = soundfile.SoundFile(self._source, "r")
            self._handle = owner._file
            return owner._info
        info = _ffi.new("SF_INFO*")
        # It closes the descriptor, even if it fails.
        self._handle = _snd.sf_open_fd(descriptor, _snd.SFM_READ, info, True)
        if not self._handle:
            raise soundfile.LibsndfileError(_snd.sf_error(_ffi.NULL))
        return info

    def _open_alone(self) -> Any:
        """Tries again while no other open begins, so that the error is this file's own."""
        with _asking_why:
            for _ in range(_MOST_TRIES):
                try:
                    return self._open()
                except soundfile.LibsndfileError as error:
                    if error.code:
                        raise
            return self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._owner is None:
            _snd.sf_close(self._handle)
        else:
            self._owner.close()

    @property
    def extra_info(self) -> str:
        """What libsndfile noted as it read the header."""
        log = _ffi.new("char[]", _LOG_BYTES)
        _snd.sf_command(self._handle, _snd.SFC_GET_LOG_INFO, log, _LOG_BYTES)
        return str(_ffi.string(log), "utf-8", "replace")

    def seek(self, frame: int) -> None:
        _snd.sf_seek(self._handle, frame, os.SEEK_SET)
        self._check()

    def floats(self, count: int, out: np.ndarray | None = None) -> np.ndarray:
        """Up to `count` frames, as float32 [frames, channels]. They lie at the start of `out`, if that is given."""
        shape = count, self.channels
        samples = np.empty(shape, np.float32) if out is None else out[: count * self.channels].reshape(shape)
        if self._subtype == "PCM_16":
            # NumPy converts these several times faster than libsndfile.
            integers = np.empty(shape, np.int16)
            found = _snd.sf_readf_short(self._handle, _ffi.from_buffer("short[]", integers), count)
            np.multiply(integers, _SCALE_OF_16_BITS, samples)
        else:
            found = _snd.sf_readf_float(self._handle, _ffi.from_buffer("float[]", samples), count)
        if found < count or self.format != "WAV" or not self.is_bounded:
            self._check()
        return samples[:found]

    def _check(self) -> None:
        if code := _snd.sf_error(self._handle):
            raise soundfile.LibsndfileError(code)


def _descriptor_of(source: str | IO[bytes]) -> int | None:
    """A new one, or None if the file must be read through Python, which takes the GIL for every few bytes."""
    if isinstance(source, str):
        # Given the name, libsndfile would guess a format from it.
        return os.open(source, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    if not (isinstance(source, io.BytesIO) and hasattr(os, "memfd_create")):
        return None
    if len(content := source.getvalue()) > _MOST_BYTES_COPIED:
        return None
    try:
        descriptor = os.memfd_create("sound")
    except OSError:
        # A sandbox may forbid it.
        return None
    with contextlib.suppress(OSError):
        if os.pwrite(descriptor, content, 0) == len(content):
            return descriptor
    os.close(descriptor)
    return None
