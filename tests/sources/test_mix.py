"""The source `mix`: its shares and turns, its splits, its parts' own steps, and the commands on it."""

import itertools
import json
import re
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from harness import HOLD_OUT, check, inline, noise, numbers, read_csv

import pipeline_cli
from pipeline_cli.steps.decode import Decode
from pipeline_cli.steps.kernels import RecordKernel
from pipeline_cli.steps.mixing.shares import DrawnPart, Shares

PLUS_ONE = {"map": {"function": "mine:plus", "numpy": True, "inputs": "x", "outputs": {"y": "int64"}}}


def part(source, weight=1, *transforms):
    return {"source": source, "weight": weight, "transforms": list(transforms)}


def mix(records=None, **parts):
    return {"type": "mix", "parts": parts, **({"records": records} if records else {})}


def between(start, stop):
    return inline(x=list(range(start, stop)))


def values(pipeline, field="x", split="train", epoch=0, **options):
    found = [
        it for element in pipeline.loader(split, epoch=epoch, **options) for it in np.ravel(element[field]).tolist()
    ]
    return [it.decode() if isinstance(it, bytes) else it for it in found]


def table(project, name, **columns):
    lines = [",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)]]
    project.write(name, "\n".join(lines) + "\n")
    return {"type": "csv", "path": name}


def folder(project, name, count, size=(8, 12)):
    for number in range(count):
        project.image(f"{name}/{'ab'[number % 2]}/{number}.png", noise(*size, seed=number + 100 * len(name)))
    return {"type": "image_folder", "path": name}


def test_shares_are_exact_and_even_and_records_take_turns(project):
    pipeline = project.load(
        mix(60, a=part(numbers(70), 0.5), b=part(between(100, 107), 0.3), c=part(between(200, 290), 0.2))
    )
    check(pipeline)
    epochs = [values(pipeline, epoch=epoch) for epoch in range(8)]
    for epoch in epochs:
        owners = np.array(epoch) // 100
        assert np.bincount(owners).tolist() == [30, 18, 12]
        for owner, share in enumerate([0.5, 0.3, 0.2]):
            assert np.abs(np.cumsum(owners == owner) - share * np.arange(1, 61)).max() <= 1
    for owner, size in enumerate([70, 7, 90]):
        own = [x for epoch in epochs for x in epoch if x // 100 == owner]
        assert all(len(set(own[start : start + size])) == size for start in range(len(own) - size + 1))


@pytest.mark.parametrize("weights", [(1, 1, 1), (0.999, 0.001), (3, 0.07, 0, 1e-2, 5.5)])
def test_shares_that_are_no_whole_numbers_come_right_over_epochs(weights):
    shares = Shares([DrawnPart(np.arange(5), 5 * n, weight, n) for n, weight in enumerate(weights)], 10)
    exact = np.array([float(10 * Fraction(str(it)) / sum(Fraction(str(w)) for w in weights)) for it in weights])
    counts = np.array([np.bincount((shares.keys(n) & 2**31 - 1) // 5, minlength=len(weights)) for n in range(600)])
    assert (counts.sum(1) == 10).all() and (np.abs(counts - exact) < 1).all()
    assert np.abs(counts.cumsum(0) - exact * np.arange(1, 601)[:, None]).max() < 4
    assert shares.before(600) == counts.sum(0).tolist()
    assert np.abs(np.array(shares.before(10**9)) - exact * 10**9).max() < 4


def test_a_sorted_part_is_mixed_by_the_seed_alone(project):
    a, b = part(numbers(200)), part(between(1000, 1200))
    own = [
        [x for x in values(project.load(mix(**parts), seed=seed)) if x < 1000]
        for seed, parts in [(0, {"a": a}), (0, {"b": b, "a": a}), (1, {"a": a})]
    ]
    assert own[0] == own[1] != own[2] and 30 < sum(x < 100 for x in own[0][:100]) < 70


def test_repeat_resuming_and_ranks_follow_the_epochs(project):
    source = mix(12, a=part(numbers(20)), b=part(between(100, 104), 1, {"map": {"fields": {"x": "x * 2"}}}))
    pipeline = project.load(source, "shuffle", {"batch": 4})
    check(pipeline)
    epochs = [values(pipeline, epoch=epoch) for epoch in range(3)]
    assert Counter(epochs[1]) == Counter(values(project.load(source), epoch=1))
    assert values(project.load(source, "shuffle", {"repeat": 3}, {"batch": 4})) == np.ravel(epochs).tolist()
    halves = [np.reshape(values(pipeline, epoch=2, rank=rank, world_size=2), (3, 2)) for rank in range(2)]
    assert np.hstack(halves).ravel().tolist() == epochs[2]
    loader, resumed = pipeline.loader(), project.load(source, "shuffle", {"batch": 4}).loader()
    list(loader), next(iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert [x for batch in resumed for x in batch["x"]] == epochs[1][4:]
    source["parts"]["a"]["weight"] = 2
    with pytest.raises(ValueError, match="another split, seed, steps"):
        project.load(source, "shuffle", {"batch": 4}).loader().load_state_dict(loader.state_dict())


@pytest.mark.parametrize("later", [[], [{"balance": "label"}]])
def test_copies_get_draws_of_their_own(project, later):
    small = part(folder(project, "small", 3, (64, 64)), 1, "decode", {"random_rotate": 90})
    images = [record["image"].tobytes() for record in project.load(mix(30, small=small), *later).loader()]
    assert len(images) == len(set(images)) == 30


def test_later_steps_work_on_the_mix(project):
    source = mix(40, a=part(numbers(30)), b=part(between(100, 105)))
    plain = values(project.load(source), epoch=1)
    assert values(project.load(source, {"filter": "x % 2 == 0"}), epoch=1) == [x for x in plain if x % 2 == 0]
    assert values(project.load(source, {"take": 7}), epoch=1) == plain[:7]
    lists = mix(
        6, a=part(inline(v=[[1, 2], [3, 4]])), b=part(inline(v=[[5, 6]]), 2, {"map": {"fields": {"v": "v * 10"}}})
    )
    pipeline = project.load(lists, {"explode": "v"})
    check(pipeline)
    assert Counter(values(pipeline, "v")) == {1: 1, 2: 1, 3: 1, 4: 1, 50: 4, 60: 4}
    assert "first epoch" in project.fault(source, "cache").message


@pytest.mark.parametrize("by_running", [False, True])
def test_a_later_step_is_fitted_on_each_record_once(project, by_running):
    project.write("mine.py", "def plus(x):\n    return x + 1\n")
    step = PLUS_ONE if by_running else {"map": {"fields": {"y": "x + 1"}}}
    pipeline = project.load(
        mix(20, a=part(numbers(30), 1, step), b=part(between(100, 105), 1, step)), {"take": 9}, {"normalize": "y"}
    )
    every = np.r_[1:31, 101:106]
    np.testing.assert_allclose(
        values(pipeline, "y"), (np.array(values(pipeline)) + 1 - every.mean()) / every.std(), atol=1e-5
    )


@pytest.mark.parametrize("rule", [{}, {"stratify": "c"}, {"group": "g"}, {"key": "x"}, {"order_by": "x"}])
def test_each_part_is_split_as_it_is_alone(project, rule):
    sources = {
        name: inline(
            x=list(range(start, start + 40)), c=[n % 4 for n in range(40)], g=[start + n // 4 for n in range(40)]
        )
        for name, start in [("a", 0), ("b", 100)]
    }
    split = HOLD_OUT | rule
    alone = [x for source in sources.values() for x in values(project.load(source, split=split), split="validation")]
    pipeline = project.load(mix(**{name: part(source) for name, source in sources.items()}), split=split)
    assert values(pipeline, split="validation") == alone
    assert {x for epoch in range(3) for x in values(pipeline, epoch=epoch)} == {*range(40), *range(100, 140)} - {*alone}


def test_what_two_parts_share_is_in_one_split(project):
    first, more = (
        table(project, "a.csv", x=range(40), g=np.arange(40) // 2),
        table(project, "b.csv", x=range(40, 70), g=range(30)),
    )
    photos = folder(project, "photos", 30)
    cases = [
        (first, {"type": "csv", "path": ["b.csv", "a.csv"]}, {}, "x"),
        (first, more, {"group": "g"}, "g"),
        (photos, {"type": "files", "path": "photos/b"}, {}, "path"),
    ]
    for one, other, rule, field in cases:
        parts = [part(source, 1, {"select": field}) for source in (one, other)]
        pipeline = project.load(mix(200, a=parts[0], b=parts[1]), split=HOLD_OUT | rule)
        held_out = values(pipeline, field, "validation")
        assert len(set(held_out)) < len(held_out) and not set(held_out) & set(values(pipeline, field))
        alone = values(project.load(one, split=HOLD_OUT | rule), field, "validation")
        assert held_out[: len(alone)] == alone


def test_a_parts_own_splits_come_before_the_specs(project):
    table(project, "old.csv", x=range(100, 110)), table(project, "new.csv", x=range(200, 204))
    named, only = ({"type": "csv", "path": it} for it in ({"train": "old.csv", "test": "new.csv"}, {"test": "old.csv"}))
    pipeline = project.load(mix(a=part(numbers(20)), b=part(named)), split={"train": 0.8, "test": 0.2})
    held_out = values(pipeline, split="test")
    assert len(held_out) == 8 and held_out[4:] == [200, 201, 202, 203] and pipeline.count().records == 26
    assert "no records in train" in project.fault(mix(a=part(numbers(20)), b=part(only))).message
    pipeline = project.load(mix(a=part(numbers(20)), b=part(only, 0)))
    assert (sorted(values(pipeline)), values(pipeline, split="test")) == (list(range(20)), list(range(100, 110)))


def test_parts_have_steps_of_their_own(project):
    colour, large = folder(project, "colour", 8), folder(project, "large", 8, (30, 20))
    steps = {"a": ["decode", {"resize": 8}, "random_flip"], "b": ["decode", {"center_crop": 8}]}
    pipeline = project.load(
        mix(a=part(colour, 1, *steps["a"]), b=part(large, 1, *steps["b"])), "rescale", {"batch": 4}, split=HOLD_OUT
    )
    check(pipeline)
    alone = [
        project.load(it, *own, "rescale", split=HOLD_OUT)
        for it, own in zip((colour, large), steps.values(), strict=True)
    ]
    assert values(pipeline, "image", "validation") == [it for own in alone for it in values(own, "image", "validation")]


@pytest.mark.parametrize("own", [[], ["random_flip"]])
def test_what_parts_decode_is_stored_until_a_file_changes(project, monkeypatch, own):
    project.image("images/0.png", noise(8, 12))
    named = part(inline(name=["0.png"]), 1, {"decode": {"field": "name", "root": "images"}}, *own, {"select": "image"})
    source = mix(8, a=part(folder(project, "photos", 4), 1, "decode", {"select": "image"}), b=named)
    first = values(project.load(source), "image")
    with monkeypatch.context() as patch:
        patch.setattr(Decode, "kernel", lambda *_: RecordKernel(lambda keys: pytest.fail("decoded again")))
        assert values(project.load(source), "image") == first
    for file, shade in [("images/0.png", 7), ("photos/b/3.png", 9)]:
        project.image(file, np.full((8, 12, 3), shade, np.uint8))
        assert any((it["image"] == shade).all() for it in project.load(source).loader())


def test_a_part_is_fitted_on_its_own_train(project):
    scaled = [{"rename": {"fields": {"y": "x"}}}, {"normalize": "x"}]
    pipeline = project.load(
        mix(a=part(numbers(50), 1, {"normalize": "x"}), b=part(inline(y=list(range(0, 5000, 100))), 1, *scaled))
    )
    names, found = np.array(values(pipeline, "part")), np.array(values(pipeline))
    for name in "ab":
        np.testing.assert_allclose(
            np.sort(found[names == name]), (np.arange(50) - 24.5) / np.arange(50).std(), atol=1e-5
        )


def test_shares_stay_exact_after_filters_and_slices(project):
    project.write("mine.py", "def plus(x):\n    return x + 1\n")
    running = [PLUS_ONE, {"filter": "y % 5 == 0"}, {"take": 6}, {"drop": "y"}]
    sampled = part(between(200, 300), 1, "shuffle", {"take": 12})
    pipeline = project.load(
        mix(36, a=part(numbers(50), 1, *running), b=part(between(100, 150), 1, {"filter": "x < 104"}), c=sampled)
    )
    assert (pipeline.count().records, pipeline.count().exact) == (36, True)
    check(pipeline)
    found = Counter(values(pipeline))
    sample = {x for x in found if x >= 200}
    assert found == dict.fromkeys(range(4, 30, 5), 2) | dict.fromkeys(range(100, 104), 3) | dict.fromkeys(sample, 1)
    assert max(sample) > 250 and Counter(values(pipeline, epoch=1)) == found


def test_a_part_may_make_many_records_of_one(project):
    project.write("mine.py", "def twice(record):\n    yield from ({'x': record['x'] * 10 + n} for n in range(2))\n")
    project.write("t.jsonl", '{"x": [1, 2, 3]}\n{"x": []}\n{"x": [4]}\n')
    source = mix(
        36,
        lists=part({"type": "jsonl", "path": "t.jsonl"}, 1, {"explode": "x"}),
        plain=part(between(7, 9)),
        made=part(between(1, 4), 1, {"flat_map": {"function": "mine:twice"}}),
    )
    pipeline = project.load(source, "shuffle")
    check(pipeline)
    expected = {"lists": [1, 2, 3, 4], "plain": [7, 8], "made": [10, 11, 20, 21, 30, 31]}
    found = Counter(zip(values(pipeline, "part"), values(pipeline), strict=True))
    assert found == {(name, x): 12 // len(own) for name, own in expected.items() for x in own}


def test_a_part_may_be_cut_into_tiles(project):
    tiles = part(folder(project, "large", 2, (16, 24)), 1, "decode", {"tile": 8})
    pipeline = project.load(mix(24, tiles=tiles, small=part(folder(project, "s", 4, (8, 8)), 1, "decode")))
    found = [it["image"].tobytes() for it in pipeline.loader() if it["part"] in ("tiles", b"tiles")]
    images = [noise(16, 24, seed=500 + n) for n in range(2)]
    assert sorted(found) == sorted(
        it[y : y + 8, x : x + 8].tobytes() for it in images for y in (0, 8) for x in (0, 8, 16)
    )


@pytest.mark.parametrize(
    ("one", "other", "steps", "said"),
    [
        (numbers(2), inline(y=[1]), [], "part 'b' has 'y', but part 'a' does not"),
        (numbers(2), inline(x=["one"]), [], "'x' is int64 in part 'a', but string in part 'b'"),
        (inline(x=[[1, 2]]), inline(x=[[1, 2, 3]]), [], "'x' is int64[2] in part 'a', but int64[3] in part 'b'"),
        (
            inline(x=["p", "q"]),
            inline(x=["q", "r"]),
            [{"categorize": "x"}],
            "in part 'a', but the classes q, r in part 'b'",
        ),
        (inline(part=[1]), inline(part=[1]), [], "adds the field 'part'"),
        (numbers(2), mix(c=part(numbers(2))), [], "cannot lie within"),
        (numbers(2), numbers(2), [{"batch": 2}], "cannot be a step of a part"),
    ],
)
def test_parts_that_cannot_be_mixed_are_named(project, one, other, steps, said):
    assert said in project.fault(mix(a=part(one, 1, *steps), b=part(other, 1, *steps))).message


@pytest.mark.parametrize(
    ("step", "code"),
    [
        ("normalize: y", "unknown-field"),
        ("tak: 3", "unknown-step"),
        ("map: {function: 'absent:f'}", "missing-module"),
    ],
)
def test_a_mistake_in_a_part_is_shown_at_its_line(project, step, code):
    lines = [
        "transforms: [shuffle]",
        "source:",
        "  type: mix",
        "  parts:",
        "    a:",
        "      source: {type: inline, fields: {x: [1]}}",
    ]
    project.write("pipe.yaml", "\n".join([*lines, "      transforms:", "        - take: 1", f"        - {step}"]))
    for options in ([], ["--no-data"]):
        found = project.json("validate", "--strict", *options, status=1)["diagnostics"]
        assert [(it["code"], it["line"]) for it in found if it["severity"] != "note"] == [(code, 9)]


@pytest.mark.parametrize("inside", [True, False])
def test_a_bad_record_is_named_by_its_own_file(project, inside):
    own, later = (["decode"], []) if inside else ([], ["decode"])
    source = mix(a=part(folder(project, "one", 4), 1, *own), b=part(folder(project, "other", 4), 1, *own))
    project.write("other/b/1.png", b"not an image")
    with pytest.raises(pipeline_cli.PipeError, match=r"other/b/1\.png"):
        list(project.load(source, *later).loader())
    assert re.findall(r"\w+/\w/\d\.png", project.pipe("audit", status=1).output) == ["other/b/1.png"]
    for _ in range(2):
        pipeline = project.load(source, *later, on_error="skip", max_errors=1)
        assert Counter(values(pipeline, "part")) == {"a": 4, "b": 3} and list(pipeline._engine.log.skipped) == [6]


def test_a_bad_row_is_named_by_its_own_line(project):
    casting = {"cast": {"fields": {"x": "uint8"}}}
    source = mix(a=part(numbers(5), 1, casting), b=part(table(project, "b.csv", x=[1, 300, 2]), 1, casting))
    with pytest.raises(pipeline_cli.PipeError, match=r"b\.csv:3"):
        values(project.load(source))


def test_large_parts_are_joined_in_the_store(project):
    count = 40_000
    sources = [
        table(project, f"{n}.csv", x=range(n * count, (n + 1) * count), t=(f"t{n}-{i % 9}" for i in range(count)))
        for n in range(2)
    ]
    for added in (1, 2):
        shifted = part(sources[1], 1, {"map": {"fields": {"x": f"x + {added * count}"}}})
        [batch] = project.load(mix(a=part(sources[0]), b=shifted), {"batch": 2 * count}).loader()
        assert sorted(batch["x"]) == [*range(count), *range((1 + added) * count, (2 + added) * count)]
        assert [it if isinstance(it, str) else it.decode() for it in batch["t"]] == [
            f"t{int(x >= count)}-{x % count % 9}" for x in batch["x"]
        ]


def test_count_shows_each_part(project):
    project.spec(mix(100, big=part(numbers(400), 3), small=part(between(1000, 1004))), split=HOLD_OUT)
    splits = project.json("count")["splits"]
    assert splits["train"]["parts"] == {
        "big": {"records": 300, "per_epoch": 75, "passes": 0.25},
        "small": {"records": 3, "per_epoch": 25, "passes": pytest.approx(25 / 3)},
    }
    assert splits["validation"]["parts"]["small"] == {"records": 1, "per_epoch": 1, "passes": 1}
    result = project.pipe("count")
    assert ["small", "3", "1", "25", "8.33"] in [line.split() for line in result.stdout.splitlines()]
    assert "repeated-part" in result.stderr


def test_a_lock_covers_a_parts_files_and_code(project):
    project.write("mine.py", "def same(record):\n    return record\n")
    project.image("images/0.png")
    steps = [{"decode": {"field": "name", "root": "images"}}, {"map": {"function": "mine:same"}}]
    project.spec(mix(a=part(inline(name=["0.png"]), 1, *steps)))
    for change in (
        lambda: project.image("images/0.png", noise(5, 5)),
        lambda: project.write("mine.py", "same = dict\n"),
    ):
        project.pipe("lock")
        project.pipe("validate", "--locked", "--strict")
        change()
        project.pipe("validate", "--locked", "--strict", status=1)


def test_a_run_on_a_mix_evaluates_and_predicts(project):
    degrees = np.random.default_rng(0).uniform(-20, 40, (2, 80)).round(1)
    metric = table(project, "c.csv", heat=degrees[0], warm=np.where(degrees[0] > 10, "yes", "no"))
    imperial = table(project, "f.csv", f=degrees[1] * 1.8 + 32, warm=np.where(degrees[1] > 10, "yes", "no"))
    convert = [{"map": {"fields": {"f": "(f - 32) / 1.8"}}}, {"rename": {"fields": {"f": "heat"}}}]
    train = {"target": "warm", "epochs": 6, "optimizer": {"name": "adam", "learning_rate": 0.03}}
    project.spec(mix(c=part(metric), f=part(imperial, 2, *convert)), split=HOLD_OUT, train=train)
    scores = project.json("run", "--output=run")["validation"]
    assert json.loads((project.root / "run/run.json").read_text())["features"] == ["heat"]
    assert scores["accuracy"] > 0.85
    assert project.json("evaluate", "run")["validation"]["accuracy"] == scores["accuracy"]
    assert project.json("evaluate", "run", "c.csv")["test"]["seen_in_training"] >= 60
    for column, chosen, expected in [("heat", [], "yes"), ("f", ["--set=source.predict_as=f"], "no")]:
        table(project, "new.csv", **{column: [30.0]})
        said = project.pipe("predict", "run", "new.csv", "--output=out.csv", *chosen).stderr
        assert [row["prediction"] for row in read_csv("out.csv")] == [expected]
        assert ("steps of part 'c'" in said) == (not chosen)


def test_folds_keep_what_two_parts_share_together(project):
    from pipeline_cli.compiler.plan.folds import divide_into_folds

    first = table(project, "a.csv", x=range(30))
    table(project, "b.csv", x=range(30, 41))
    planner = project.load(mix(a=part(first), b=part({"type": "csv", "path": ["b.csv", "a.csv"]})))._planner
    x = planner.table.all_values("x")
    folds = divide_into_folds(planner, 3)
    assert sorted(itertools.chain(*(fold["validation"] for fold in folds))) == list(range(71))
    assert all(not set(x[fold["train"]]) & set(x[fold["validation"]]) for fold in folds)
