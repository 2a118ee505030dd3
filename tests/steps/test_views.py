import json

import jsonschema
import numpy as np
import pytest
from harness import FEW_WHISTLES, HOLD_OUT, MASK, MASKED, check, inline

import pipeline_cli
from pipeline_cli.compiler.spec.json_schema import spec_schema
from pipeline_cli.compiler.spec.loading import load_spec
from pipeline_cli.learning.runs.own_code import copy_code, refuse_foreign_code, with_copied_code

NOISY = {"function": "noisy:add", "numpy": True, "random": True, "inputs": "x", "outputs": {"x": "int64"}}
NOISY_CODE = "def add(x, seed):\n    return x + seed[0] % 1000\n"


def views(*steps, **options):
    return {"views": {"transforms": list(steps), **options}}


def windows(image, side):
    return np.lib.stride_tricks.sliding_window_view(image, (side, side, 3)).reshape(-1, side, side, 3)


@pytest.mark.parametrize("after", [[], [{"batch": 2}, "unbatch"]])
def test_each_view_is_its_own_crop_of_the_input(project, after):
    source = project.photos(size=(20, 20))
    whole = project.records(source, "decode")
    found = project.records(source, "decode", views({"random_crop": 6}, count=3), *after)
    for record, plain in zip(found, whole, strict=True):
        assert record.keys() == {"path", "label", "image_0", "image_1", "image_2"}
        crops = [record[f"image_{number}"] for number in range(3)]
        assert all((windows(plain["image"], 6) == crop).all((1, 2, 3)).any() for crop in crops)
        assert len({crop.tobytes() for crop in crops}) == 3


def test_masks_follow_their_own_view(project):
    for number in range(4):
        classes = np.random.default_rng(number).integers(0, 5, (12, 12), np.uint8)
        project.image(f"images/{number}.png", np.dstack([classes * 50] * 3))
        project.image(f"masks/{number}.png", classes)
    later = {"random_flip": {"fields": "image_1", "direction": "both"}}
    for record in project.records(MASKED, "decode", MASK, views({"random_crop": 6}, "random_flip"), later):
        for number in (0, 1):
            np.testing.assert_equal(record[f"mask_{number}"].squeeze() * 50, record[f"image_{number}"][..., 0])


def test_groups_differ_and_held_out_splits_get_the_same_shapes_with_no_draws(project):
    groups = [
        {"count": 2, "transforms": [{"random_crop": 8}, "random_color"]},
        {"transforms": [{"random_resized_crop": 4}, "rescale"]},
    ]
    source = project.photos(8, (12, 12))
    pipeline = project.load(source, "decode", {"views": groups}, split=HOLD_OUT)
    assert pipeline.dataset("train").element_spec == pipeline.dataset("validation").element_spec
    whole = check(project.load(source, "decode", split=HOLD_OUT), "validation")
    for record, plain in zip(check(pipeline, "validation"), whole, strict=True):
        np.testing.assert_equal([record["image_0"], record["image_1"]], [plain["image"][2:10, 2:10]] * 2)
        assert (record["image_2"].shape, record["image_2"].dtype) == ((4, 4, 3), np.float32)


def test_sounds_and_a_split_that_runs_no_inner_step(project):
    pipeline = project.load(FEW_WHISTLES, {"decode": "audio"}, views("random_gain"), split=HOLD_OUT)
    assert all((it["audio_0"] != it["audio_1"]).any() for it in check(pipeline))
    assert all((it["audio_0"] == it["audio_1"]).all() for it in check(pipeline, "validation"))


def test_a_function_of_tensors_and_a_fitted_step(project):
    project.write("double.py", "def run(record):\n    return {'x': record['x'] * 2}\n")
    found = project.records(inline(x=[1.0, 3.0]), views({"map": {"function": "double:run"}}, {"normalize": "x"}))
    assert found == [{"x_0": -1, "x_1": -1}, {"x_0": 1, "x_1": 1}]


def test_what_comes_before_is_stored_alone(project):
    project.spec(project.photos(), "decode", {"resize": 8}, views({"resize": 6}, "random_flip"))
    assert "Stored the result of decode, resize (" in project.pipe("explain").output


def test_a_bad_record_is_named_or_left_out(project):
    arguments = project.photos(), "decode", views({"random_crop": 11})
    with pytest.raises(pipeline_cli.PipeError, match=r"0\.png"):
        list(project.load(*arguments).loader("train"))
    assert len(project.records(*arguments, on_error="skip", max_errors=3)) == 5


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("random_flop", "unknown-step"),
        ("random_crop: -1", "invalid-value"),
        ("random_crop: 99", "shape-mismatch"),
        ("shuffle", "invalid-order"),
        ("drop: label", "invalid-order"),
        ("rescale", "double-rescale"),
        ("map: {function: 'absent:f', numpy: true, inputs: label, outputs: {n: int64}}", "missing-module"),
    ],
)
def test_an_inner_step_is_blamed_at_its_own_line(project, line, code):
    start = f"source: {json.dumps(project.photos())}\ntransforms:\n- decode\n- resize: 8\n- views:\n    transforms:\n"
    project.write("pipe.yaml", f"{start}    - rescale\n    - {line}\n    - random_flip\n- batch: 2\n")
    status = 0 if code in ("double-rescale", "missing-module") else 1
    found = project.json("validate", status=status)["diagnostics"]
    assert [(it["code"], it["line"]) for it in found] == [(code, 8)]


def test_the_json_schema_checks_inner_steps():
    validator = jsonschema.Draft202012Validator(spec_schema())
    for step, is_valid in (({"random_crop": 4, "chance": 0.5}, True), ({"random_crop": "big"}, False)):
        assert validator.is_valid({"source": inline(x=[1]), "transforms": [views(step)]}) == is_valid


def test_a_lock_sees_inner_steps(project):
    source = project.photos()
    project.spec(source, "decode", views("random_flip"))
    project.pipe("lock")
    project.pipe("validate", "--locked")
    project.spec(source, "decode", views("random_rotate"))
    assert "random_rotate" in project.refusal("validate", "--locked", "--strict")


def test_inner_functions_are_copied_and_need_trust(project):
    project.write("noisy.py", NOISY_CODE)
    spec, code = load_spec(project.spec(inline(x=[1]), views({"map": NOISY}))), project.root / "run/code"
    with pytest.raises(pipeline_cli.PipeError, match="noisy:add"):
        refuse_foreign_code(spec.document, code, None)
    refuse_foreign_code(spec.document, code, copy_code(spec.document, code))
    assert with_copied_code(spec, code).document.transforms[0].transforms[0].folder == str(code / "0")
