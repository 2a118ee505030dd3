import numpy as np
import pytest
from harness import BOARDS, FEW_WHISTLES, HOLD_OUT, inline, noise

from pipeline_cli.extend import ArrayStep, BlockKernel, Step, check_step, map_traits
from pipeline_cli.steps.parsing import parse_step

BOXED = {"type": "coco", "path": str(BOARDS / "coco.json"), "root": str(BOARDS / "images")}


def read(project, source, *steps, epoch=0):
    return list(project.load(source, *steps).loader("train", epoch=epoch))


def are_equal(one, other):
    return all(np.array_equal(one[name], other[name]) for name in one)


def chosen(project, source, start, name, options, epoch=0):
    """Whether each record was changed. Each must be wholly as without the step, or as without the option."""
    steps = ([], [{name: options}], [{name: options | {"chance": 0.4}}])
    plain, always, some = (read(project, source, *start, *step, epoch=epoch) for step in steps)
    assert all(are_equal(it, a) or are_equal(it, b) for it, a, b in zip(some, plain, always, strict=True))
    return [not are_equal(it, a) for it, a in zip(some, plain, strict=True)]


@pytest.mark.parametrize(
    ("name", "options"),
    [("random_rotate", {}), ("random_crop", {"size": 30}), ("random_affine", {}), ("rand_augment", {"count": 4})],
)
def test_chosen_records_get_their_usual_draws_and_boxes_follow(project, name, options):
    assert 0.15 < np.mean(chosen(project, BOXED, ["decode"], name, options)) < 0.65


def test_the_choice_changes_with_the_epoch(project):
    first, second = (chosen(project, BOXED, ["decode"], "random_color", {}, epoch) for epoch in (0, 1))
    assert first != second


def test_sounds(project):
    assert len(set(chosen(project, FEW_WHISTLES, [{"decode": "audio"}], "random_gain", {}))) == 2


@pytest.mark.parametrize("fast", [False, True])
def test_a_photo_that_is_passed_over_is_decoded_whole(project, fast):
    for number in range(12):
        project.image(f"photos/a/{number}.jpg", noise(200, 160, seed=number))
    source, decode = {"type": "image_folder", "path": "photos"}, {"decode": {"fast": fast}}
    whole = read(project, source, decode)
    some = project.records(source, decode, {"random_resized_crop": 16, "chance": 0.5})
    kept = [are_equal({"image": it["image"]}, plain) for it, plain in zip(some, whole, strict=True)]
    assert 0 < sum(kept) < 12
    assert kept == [it["image"].shape != (16, 16, 3) for it in some]


def test_a_size_is_known_only_where_both_ways_agree(project):
    start = project.photos(), "decode", {"resize": [8, 12]}
    pipeline = project.load(*start, {"random_crop": {"size": 8, "chance": 0.5}})
    assert pipeline.dataset().element_spec["image"].shape.as_list() == [8, None, 3]
    assert project.records(*start, {"batch": 2}, {"random_resized_crop": {"size": [8, 12], "chance": 0.5}})
    project.spec(*start, {"random_crop": 4, "chance": 0.5}, {"batch": 2})
    assert "only the records" in project.refusal("validate")
    assert "differ in shape" in project.fault(*start, {"batch": 2}, {"random_crop": 4, "chance": 0.5}).message


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"shuffle": {"chance": 0.5}}, "takes no `chance`"),
        ({"resize": {"size": 4, "chance": 0.5}}, "takes no `chance`"),
        ({"random_flip": {"chance": 1.5}}, "less than or equal to 1"),
        ({"views": {"transforms": ["random_flip"], "chance": 0.5}}, "all of its views"),
    ],
)
def test_where_it_makes_no_sense(project, step, words):
    assert words in project.fault(project.photos(), "decode", step).message


def test_a_function(project):
    project.write("noisy.py", "def add(x, seed):\n    return x + 1 + seed[0] % 100\n")
    options = {"function": "noisy:add", "numpy": True, "random": True, "inputs": "x", "outputs": {"x": "int64"}}
    source = inline(x=[0] * 200)
    assert 0.3 < np.mean(chosen(project, source, [], "map", options)) < 0.5
    for outputs, words in (({"y": "int64"}, "would have none"), ({"x": "float32"}, "from int64")):
        assert words in project.fault(source, {"map": options | {"outputs": outputs, "chance": 0.5}}).message


class Negate(ArrayStep):
    name = "negate"

    def apply(self, value):
        return -value


class NegateBlocks(Step):
    name = "negate_blocks"

    def traits(self, flow, scope):
        return map_traits(["x"], ["x"], random=True, takes="batch")

    def kernel(self, node, seed):
        return BlockKernel(lambda block, _: {"x": -block["x"]})


@pytest.mark.parametrize("step", [Negate(fields=["x"], chance=0.25), NegateBlocks(chance=0.25)])
def test_the_steps_of_plugins(project, step):
    values = np.array([it["x"] for it in check_step(step, {"x": np.arange(1, 401)})])
    assert abs(values).tolist() == list(range(1, 401))
    assert 0.18 < (values < 0).mean() < 0.32


def test_it_makes_an_array_step_an_augmentation():
    assert Negate().applies_to("test")
    assert not Negate(chance=0.5).applies_to("test")


def test_steps_keep_the_text_that_loader_states_hold():
    assert str(parse_step({"mixup": {"alpha": 0.4, "chance": 0.5}})) == "mixup 0.4 chance=0.5"
    assert str(parse_step({"random_erase": {"chance": 0.2, "fields": "a"}})) == "random_erase fields=[a] 0.2"


def test_a_step_with_its_own_chance_is_not_chosen_twice(project):
    source = project.photos(40, (6, 6))
    grey = project.load(source, "decode", {"random_grayscale": 0.6}, {"repeat": 8}, split=HOLD_OUT).loader("train")
    assert 0.5 < np.mean([np.ptp(it["image"], axis=2).max() == 0 for it in grey]) < 0.7
