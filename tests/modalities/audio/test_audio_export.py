"""Exporting a model of sounds."""

import runpy

import pytest
import soundfile
from export_kit import EXAMPLES, FORMATS, answers, check_export_of_fixture, description
from harness import read_csv

from pipeline_cli.adapters.tensorflow.forms.base import registered_forms
from pipeline_cli.modalities.audio.steps import STEPS


@FORMATS
def test_a_model_of_sounds_gives_its_own_answers(project, format):
    check_export_of_fixture(project, "jobs/audio", format)


def test_the_manual_s_lines_for_a_sound(project):
    project.fixture("jobs/audio")
    project.pipe("export", "run", "--format", "onnx")
    log_mel = runpy.run_path(project.write("example.py", EXAMPLES["sound_input"]))["log_mel"]
    decode, step, normalize = description("onnx")["inputs"]["spectrogram"]["steps"]
    samples, fitted = soundfile.read("data/high/1.wav", dtype="f4")[0], normalize["fitted"]["spectrogram"]
    mels = (log_mel(samples, decode["sample_rate"], step) - fitted["mean"]) * fitted["factor"]
    [found] = answers("onnx", {"spectrogram": mels[None]})["label"]
    assert found.max() == pytest.approx(float(read_csv("predictions.csv")[0]["probability"]), abs=1e-3)


def test_no_step_on_sounds_has_a_tensorflow_form():
    formless = {step.name for step in STEPS if not any(issubclass(step, form.of) for form in registered_forms)}
    assert formless == {"spectrogram", "random_shift", "random_gain", "random_noise", "random_mask"}
