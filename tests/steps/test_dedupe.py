"""`dedupe` on any fields, and with the commands and the other steps."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import pipeline_cli
from pipeline_cli.compiler.plan import duplicates
from tests.harness import check, inline, noise

SPLITS = ("train", "validation", "test")


def jsonl(project, name="", **splits):
    for split, records in splits.items():
        project.write(f"{name}{split}.jsonl", "".join(json.dumps(record) + "\n" for record in records))
    return {"type": "jsonl", "path": {split: f"{name}{split}.jsonl" for split in splits}}


def numbered(*values, first=0):
    return [{"n": number, "x": value} for number, value in enumerate(values, first)]


def given(pipeline, split="train", field="n", **options):
    return [value for record in pipeline.loader(split, **options) for value in np.ravel(record[field]).tolist()]


@pytest.fixture(params=["planner", "engine"])
def finder(request, monkeypatch):
    if request.param == "engine":
        monkeypatch.setattr(duplicates, "_MOST_RECORDS_AT_PLANNING", 0)


def test_agrees_with_sets(project, finder):
    draw = np.random.default_rng(0).integers
    records = {
        split: [{"n": n, "a": int(draw(9)), "b": "xyz"[draw(3)], "c": [1.5] * int(draw(1, 4))} for n in range(size)]
        for split, size in zip(SPLITS, (150, 20, 20), strict=True)
    }
    pipeline = project.load(jsonl(project, **records), {"dedupe": ["a", "b", "c"]})
    for split, own in records.items():
        held_out = records["validation"] + records["test"] if split == "train" else []
        seen, expected = {repr([*it.values()][1:]) for it in held_out}, []
        for record in own:
            if (key := repr([*record.values()][1:])) not in seen:
                seen.add(key)
                expected.append(record["n"])
        count = pipeline.count(split)
        assert (count.records, count.exact) == (len(expected), True)
        assert given(pipeline, split) == expected


def test_numbers_are_compared_as_numbers(project, finder):
    def kept(values):
        data = {"x": values, "n": np.arange(len(values))}
        return given(pipeline_cli.load({"transforms": [{"dedupe": "x"}]}, data=data))

    assert kept(np.array([0.0, -0.0, np.nan, -np.nan, 1e-300])) == [0, 2, 4]
    assert kept(np.array([[0.0, np.nan], [-0.0, -np.nan], [np.nan, 0.0]])) == [0, 2]
    # The second has the bits of 1.0, and the last two are one float.
    assert kept(np.array([1, 0x3FF0000000000000, 2**60, 2**60 + 1])) == [0, 1, 2, 3]


def test_fitting_order_and_resuming_follow(project, finder):
    source = jsonl(project, train=numbered(1, 1, 1, 3, 50, 5, 7), test=numbered(50))
    pipeline = project.load(source, {"dedupe": "x"}, {"normalize": "x"}, "shuffle", {"batch": 2})
    values = np.concatenate([batch["x"] for batch in check(pipeline)])
    np.testing.assert_allclose(np.sort(values), (np.array([1, 3, 5, 7]) - 4) / np.sqrt(5), rtol=1e-5)
    assert sorted(n for rank in (0, 1) for n in given(pipeline, rank=rank, world_size=2)) == [0, 3, 5, 6]
    loader = pipeline.loader(epoch=0)
    batches = iter(loader)
    next(batches)
    resumed = pipeline_cli.load("pipe.yaml").loader(epoch=0)
    resumed.load_state_dict(loader.state_dict())
    assert [it["n"].tolist() for it in resumed] == [it["n"].tolist() for it in batches]


def photos_with_copies(project):
    for number in range(4):
        project.image(f"photos/train/a/{number}.png", noise(20, 20, seed=number))
    project.image("photos/test/b/0.png", noise(20, 20, seed=3))
    project.image("photos/test/a/0.png", noise(20, 20, seed=9))
    project.image("photos/train/b/copy.png", noise(20, 20, seed=0))
    project.image("photos/train/b/own.png", noise(20, 20, seed=7))
    return {"type": "image_folder", "path": {"train": "photos/train", "test": "photos/test"}}


def names(pipeline, split="train"):
    return [path.decode().rpartition("/")[2] for path in given(pipeline, split, "path")]


def test_files_are_compared_by_content_whatever_their_label(project):
    pipeline = project.load(photos_with_copies(project), "dedupe")
    assert not pipeline._planner.plan("train").result.count.exact
    assert names(pipeline) == ["0.png", "1.png", "2.png", "own.png"]
    assert "Reading" not in project.pipe("count").output
    shutil.copy("photos/train/a/1.png", "photos/test/a/0.png")
    assert names(pipeline_cli.load("pipe.yaml")) == ["0.png", "2.png", "own.png"]


def test_audit_lock_and_init(project):
    source = photos_with_copies(project)
    project.spec(source, "decode")
    [leak] = [it for it in project.json("audit", status=1)["problems"] if it["code"] == "split-leak"]
    assert "`dedupe`" in leak["message"]
    project.pipe("init", "photos", "--output", "first.yaml")
    assert "split-leak" not in [it["code"] for it in project.json("audit", "first.yaml")["problems"]]
    assert project.json("count", "first.yaml")["splits"]["train"]["records"] == 4
    project.pipe("lock", "first.yaml")
    project.pipe("validate", "first.yaml", "--locked")


def test_init_tells_copies_from_rows_that_agree_by_chance(project):
    draw = np.random.default_rng(0)
    for name, values in (("few", draw.integers(0, 12, (150, 2))), ("many", draw.integers(0, 10**6, (150, 2)))):
        rows = [f"{a},{b},{a % 2}\n" for a, b in [*values, *values[:40]]]
        project.write(f"{name}.csv", "a,b,label\n" + "".join(rows))
        project.pipe("init", f"{name}.csv", "--output", f"{name}.yaml")
        assert ("dedupe" in (project.root / f"{name}.yaml").read_text()) == (name == "many")


def test_decoded_fields_and_bad_files(project):
    source = photos_with_copies(project)
    project.image("photos/train/b/saved.bmp", noise(20, 20, seed=1))
    for name in ("bad1", "bad2"):
        project.write(f"photos/train/b/{name}.png", name)
    pipeline = project.load(source, "decode", {"dedupe": "image"}, on_error="skip", max_errors=2)
    assert names(pipeline) == ["0.png", "1.png", "2.png", "own.png"]
    with pytest.raises(pipeline_cli.PipeError, match="bad1"):
        project.load(source, "decode", {"dedupe": "image"}).count()
    assert [it["code"] for it in project.json("audit", status=1)["problems"]].count("unreadable-file") == 2


def test_near_images(project):
    def scene(seed, side=96):
        return Image.fromarray(noise(5, 5, seed=seed)).resize((side, side), Image.Resampling.BICUBIC)

    for number in range(4):
        project.image(f"photos/train/a/{number}.png", scene(number))
    for side in range(60, 90):
        project.image(f"photos/train/a/smaller{side}.jpg", scene(1, side), quality=90)
    project.image("photos/test/a/0.jpg", scene(2, 64), quality=90)
    source = {"type": "image_folder", "path": {"train": "photos/train", "test": "photos/test"}}
    for steps in ([{"dedupe": {"near": 0.8}}], ["decode", {"dedupe": {"fields": "image", "near": 0.8}}]):
        assert names(project.load(source, *steps)) == ["0.png", "1.png", "3.png"]


def test_a_record_that_a_filter_drops_hides_no_other(project):
    project.write("code.py", "def odd(record):\n    return {**record, 'odd': record['n'] % 2}\n")
    steps = {"map": {"function": "code.py:odd"}}, {"filter": "odd == 1"}, {"dedupe": "x"}
    assert given(project.load(inline(n=[0, 1, 2, 3, 5], x=[7, 7, 8, 7, 8]), *steps)) == [1, 5]


def test_children_are_compared(project, finder):
    source = jsonl(project, train=[{"x": [1, 2, 1]}, {"x": [2, 3, 4]}], test=[{"x": [9]}, {"x": [4, 4]}])
    pipeline = project.load(source, {"explode": "x"}, {"dedupe": "x"})
    assert (given(pipeline, field="x"), given(pipeline, "test", "x")) == ([1, 2, 3], [9, 4])


def test_in_and_after_a_mix(project, finder):
    first = jsonl(project, "a", train=numbered(1, 1, 2, 8), test=numbered(9, first=4))
    second = jsonl(project, "b", train=numbered(2, 3, 9, 4, first=10), test=numbered(8, first=14))

    def mix(*steps):
        parts = {name: {"source": it, "transforms": list(steps)} for name, it in (("a", first), ("b", second))}
        return {"type": "mix", "parts": {name: part | {"weight": 1} for name, part in parts.items()}}

    within = project.load(mix({"dedupe": "x"}))
    assert within.count().records == 7
    assert {n for epoch in range(3) for n in given(within, epoch=epoch)} == {0, 2, 3, 10, 11, 12, 13}
    across = project.load(mix(), "shuffle", {"dedupe": "x"}, {"dedupe": "n"})
    assert (across.count().records, across.count().exact) == (4, True)
    assert sorted(it["n"] for it in check(across)) == [0, 2, 11, 13]


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        (["decode", "random_flip", {"dedupe": "image"}], "draws anew"),
        ([{"batch": 2}, "dedupe"], "single records"),
        ([{"dedupe": "pth"}], "no field named 'pth'"),
        (["decode", "rescale", {"dedupe": {"fields": "image", "near": 0.8}}], "`near` compares"),
    ],
)
def test_refusals(project, steps, words):
    assert words in project.fault(project.photos(), *steps).message


def test_a_run_predicts_every_record(project):
    rows = [f"{n % 30},{n % 30 * 7 % 11},{'ab'[n % 2]}\n" for n in range(60)]
    project.write("t.csv", "x,y,label\n" + "".join(rows))
    train = {"target": "label", "epochs": 1}
    project.spec({"type": "csv", "path": "t.csv"}, "dedupe", split={"train": 0.8, "validation": 0.2}, train=train)
    assert "split-leak" not in project.pipe("run", "--output", "run").output
    assert project.json("predict", "run", "t.csv", "--output", "out.csv")["predicted"] == 60
    assert "split-leak" not in project.pipe("evaluate", "run").output
    project.pipe("evaluate", "run", "t.csv")
