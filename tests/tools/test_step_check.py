"""`check_step` passes a step that keeps its word, and names each way of breaking it."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from harness import noise

from pipeline_cli import PipeError
from pipeline_cli.extend import ArrayStep, Count, Field, Step, check_step

DATA = {"x": np.arange(6, dtype=np.int32).reshape(3, 2), "word": ["a", "b", "c"]}


class Total(ArrayStep):
    name = "total"

    def field_after(self, field):
        return Field("int64")

    def apply(self, value):
        return value.sum()


def test_a_sound_step_gives_its_elements():
    found = check_step(Total(fields=["x"]), DATA)
    assert found == [{"x": 1, "word": b"a"}, {"x": 5, "word": b"b"}, {"x": 9, "word": b"c"}]


def test_a_step_can_follow_those_of_a_spec(project):
    [found] = check_step(Total(), project.spec(project.photos(1, (4, 4)), "decode"))
    assert found["image"] == noise(4, 4).sum()


def test_a_wrong_shape_is_named():
    class Halves(ArrayStep):
        name = "halves"

        def apply(self, value):
            return value[:1]

    with pytest.raises(PipeError, match=r"'x' has the shape \[1\], not \[2\]"):
        check_step(Halves(fields=["x"]), DATA)


class Unchanged(Step):
    name = "unchanged"

    def stream(self, upstream, node, running):
        return upstream


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        (lambda flow: replace(flow, count=Count(2)), "gave 3 elements, but its count is 2"),
        (lambda flow: replace(flow, count=Count(4)), "gave 3 elements, but its count is 4"),
        (lambda flow: flow.writing({"x": Field("float32", (2,))}), r"as int32\[2\], but inferred float32\[2\]"),
        (lambda flow: flow.writing({"x": Field("int32", (3,))}), r"as int32\[2\], but inferred int32\[3\]"),
    ],
)
def test_a_wrong_claim_is_named(claim, message):
    class Claims(Unchanged):
        def infer(self, flow, scope):
            return claim(flow)

    with pytest.raises(AssertionError, match=message):
        check_step(Claims(), DATA)


def test_a_step_with_state_of_its_own_is_found():
    calls = itertools.count()

    class Counts(ArrayStep):
        name = "counts"

        def apply(self, value):
            return value + next(calls)

    with pytest.raises(AssertionError, match="other elements when it ran again"):
        check_step(Counts(fields=["x"]), DATA)
