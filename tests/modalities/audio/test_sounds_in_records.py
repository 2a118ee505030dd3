"""A record to predict may hold a sound's bytes or its samples."""

import numpy as np
import pytest
import soundfile
import soxr
from harness import FIXTURES
from predictor_kit import assert_forms_agree, cells, near

import pipeline_cli


def test_a_sound_gives_the_same_answers_in_every_form(project):
    run, files = pipeline_cli.load_run(FIXTURES / "jobs/audio/run"), sorted(FIXTURES.glob("jobs/audio/data/*/*.wav"))
    assert_forms_agree(run, files, [{"path": it} for it in files], [{"path": it.read_bytes()} for it in files])

    samples, rate = soundfile.read(files[0])
    forms = [samples, (samples, rate), soundfile.read(files[0], dtype="int16")[0], np.stack([samples, samples])]
    assert cells(run.predict([{"path": it} for it in forms])) == near(run.predict(files[0])) * 4
    faster = soxr.resample(samples, rate, 2 * rate)
    file = project.sound("faster.wav", faster, 2 * rate, subtype="FLOAT")
    assert cells(run.predict({"path": (faster, 2 * rate)})) == near(run.predict(file))
    for value in (np.arange(9), np.zeros((40, 40)), (samples, 0)):
        with pytest.raises(pipeline_cli.PipeError, match="records:1: 'path' cannot be read"):
            run.predict({"path": value})
