import numpy as np
import pytest
from harness import FEW_WHISTLES, inline

from pipeline_cli.modalities.audio.steps import STEPS


@pytest.mark.parametrize("name", [step.name for step in STEPS])
def test_every_step_does_what_it_infers(project, name):
    steps = [name] if name == "spectrogram" else [name, "spectrogram", name]
    assert project.records(FEW_WHISTLES, {"decode": "audio"}, *steps)


def test_the_format_gives_what_it_infers(project):
    source = inline(file=[str(project.sound("a.wav", np.zeros(80)))])
    assert project.records(source, {"decode": {"format": "audio", "field": "file"}})
