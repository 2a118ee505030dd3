from dataclasses import replace

import numpy as np
import pytest

from pipeline_cli import PipeError
from pipeline_cli.compiler.plan.sequence import ListedStep
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.registry import Plugin
from pipeline_cli.engine import plugin_kernels
from pipeline_cli.steps import plugin_errors
from pipeline_cli.steps.array_step import ArrayStep


class Invert(ArrayStep):
    name = "invert"

    def apply(self, value):
        return 255 - value


class Brightness(ArrayStep):
    name = "brightness"

    def apply(self, value):
        return value.mean()

    def field_after(self, field):
        return Field(np.float32)


def images(pipeline, *steps):
    engine = pipeline._engine
    plan = engine.planner.plan("train", [*engine.planner.steps, *(ListedStep(step, step.name) for step in steps)])
    return [element["image"] for element in engine.first(plan, 6, optimize=True)]


def test_one_method_changes_the_images_of_records_and_of_batches(project):
    for last in ([], [{"batch": 4}]):
        pipeline = project.load(project.photos(), "decode", {"resize": 8}, *last)
        given = images(pipeline)
        assert given
        np.testing.assert_equal(images(pipeline, Invert()), [255 - image for image in given])


def test_a_step_may_give_another_type_and_shape(project):
    pipeline = project.load(project.photos(), "decode")
    assert images(pipeline, Brightness()) == [np.float32(image.mean()) for image in images(pipeline)]


def test_a_step_with_no_image_to_work_on_says_so(project):
    planner = project.load(project.photos())._engine.planner
    planner.plan("train", [ListedStep(Invert(), "invert")])
    assert [error.message for error in planner.errors] == ["'invert' has no field to work on"]


@pytest.mark.filterwarnings("ignore:Field name")
def test_an_option_may_not_hide_a_hook():
    with pytest.raises(TypeError, match="another name for the option 'repeats'"):

        class Echo(Invert):
            repeats: int = 2


def test_floats_are_never_cut_to_integers_in_silence(project):
    class Shrink(Invert):
        def apply(self, value):
            return value / 255

    with pytest.raises(PipeError, match="'image' is float64, not uint8: declare that in field_after"):
        images(project.load(project.photos(), "decode"), Shrink())


def test_the_given_array_cannot_be_changed(project):
    class Double(Invert):
        def apply(self, value):
            value *= 2
            return value

    with pytest.raises(PipeError, match="read-only"):
        images(project.load(project.photos(), "decode"), Double())


class Broken(Invert):
    def field_after(self, field):
        return Field("uint8", (field.shape[7],))

    def kernel(self, node, seed):
        raise KeyError("weights")


def test_an_exception_in_a_plugin_is_an_error_that_names_it(project, monkeypatch):
    for module in (plugin_errors, plugin_kernels):
        monkeypatch.setattr(module, "plugin_of", lambda step: Plugin("extra", "pipe-extra"))
    planner = project.load(project.photos(), "decode")._engine.planner
    node = planner.plan("train", [*planner.steps, ListedStep(Broken(), "invert", 0)]).nodes[0]
    (error,) = planner.errors
    assert error.message.startswith("'invert' of the plugin pipe-extra failed: IndexError") and error.line
    with pytest.raises(SpecError, match="pipe-extra failed: KeyError: 'weights'"):
        plugin_kernels.kernel_of(replace(node, step=Broken()), 0)
