"""What general messages say of sounds."""

from harness import PENGUINS, inline


def test_a_type_that_a_sound_cannot_have_is_refused(project):
    found = project.fault(inline(path=["a.wav"]), {"decode": {"format": "audio", "dtype": "int16"}})
    assert found.message == "the format 'audio' cannot give int16"


def test_a_sound_is_among_what_a_cnn_takes(project):
    said = project.refusal("validate", project.spec(PENGUINS, train={"target": "species", "model": "cnn"}))
    assert "'cnn' needs an image or a sound or text or a window, but the features are island" in said
