"""The lists of Keras's classes, by which `validate` checks names without importing it."""

import functools

import keras
import pytest
from pydantic import ValidationError

from pipeline_cli.learning.learners.keras import names


@pytest.mark.parametrize("module", names.CLASSES)
def test_the_lists_are_those_of_the_installed_keras(module):
    exported = {name for name in dir(getattr(keras, module)) if name[0].isupper()} - set(names.ABSTRACT)
    listed = set(names.CLASSES[module].split())
    assert listed == exported if keras.__version__ == names.LISTED_VERSION else listed <= exported


def test_a_misspelt_name_is_given_its_likely_meaning():
    assert names.class_name("layers", "batch_normalization") == "BatchNormalization"
    with pytest.raises(ValidationError) as failure:
        names.class_name("layers", "Dence")
    assert "'Dense'" in failure.value.errors()[0]["ctx"]["hint"]


@pytest.mark.slow
def test_another_release_of_keras_is_asked_for_a_name_that_is_not_listed(project, monkeypatch):
    monkeypatch.setattr(names, "LISTED_VERSION", "3.0.0")
    monkeypatch.setattr(
        names, "_classes_of_other_release", functools.cache(names._classes_of_other_release.__wrapped__)
    )
    monkeypatch.setitem(names.CLASSES, "optimizers", "Adam SGD")
    project.write("keras.py", "raise SystemExit('code beside a spec must not run')")
    assert names.class_name("optimizers", "lion") == "Lion"
    with pytest.raises(ValidationError):
        names.class_name("optimizers", "lionn")
