"""The reader that calls libsndfile through soundfile's private binding, against soundfile's public one."""

import io
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import soundfile

from pipeline_cli.modalities.audio.codecs import audio
from pipeline_cli.modalities.audio.codecs.libsndfile import SoundReader

NOISE = np.random.default_rng(0).uniform(-1, 1, (3000, 2))


@pytest.mark.parametrize("place", ["disk", "memory", "file"])
@pytest.mark.parametrize(("kind", "subtype"), [("WAV", "PCM_16"), ("WAV", "FLOAT"), ("FLAC", "PCM_24")])
def test_it_reads_what_soundfile_reads(project, place, kind, subtype):
    path = project.sound("sound", NOISE, format=kind, subtype=subtype)
    with open(path, "rb") as file:
        sources = {"disk": str(path), "memory": io.BytesIO(file.read()), "file": file}
        with SoundReader(sources[place]) as sound:
            assert (sound.format, sound.samplerate, sound.frames) == (kind, 8000, 3000)
            assert "Length" in sound.extra_info
            sound.seek(100)
            found = sound.floats(5000)
    np.testing.assert_array_equal(found, soundfile.read(path, start=100, dtype="float32")[0])


def test_a_bad_file_keeps_its_cause_while_other_threads_open_good_ones(project):
    good, bad = str(project.sound("good.wav", NOISE)), str(project.write("bad.wav", "no sound at all"))

    def outcome(path):
        try:
            return audio.read(path).rate
        except ValueError as error:
            return str(error)

    with ThreadPoolExecutor(4) as threads:
        outcomes = set(threads.map(outcome, [good, good, good, bad] * 300))
    assert outcomes == {8000, "this cannot be read as a sound: Format not recognised"}
    assert not [it for it in psutil.Process(os.getpid()).open_files() if it.path in (good, bad)]
