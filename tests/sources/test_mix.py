"""The source `mix`: its shares and turns, its splits, its parts' own steps, and the commands on it."""

import itertools
import json
import re
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from harness import HOLD_OUT, check, inline, noise, numbers, read_csv
from predictor_kit import assert_forms_agree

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
    epochs = (np.concatenate(list(shares.keys(n))) for n in range(600))
    counts = np.array([np.bincount((keys & 2**31 - 1) // 5, minlength=len(weights)) for keys in epochs])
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


def _baskets(project, count=12):
    rows = [{"id": n, "item": [10 * n + k for k in range(1 + n % 3)], "y": "pq"[n % 2]} for n in range(count)]
    project.write("baskets.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return {"type": "jsonl", "path": "baskets.jsonl"}


def test_a_run_on_parts_that_make_many_records_of_one(project):
    project.write("mine.py", "def twice(record):\n    yield record\n    yield record\n")
    single = table(project, "single.csv", id=range(4), item=[7] * 4, y="pqpq")
    parts = {
        "a": part(_baskets(project, 3), 1, {"explode": "item"}),
        "b": part(single, 1, {"flat_map": "mine:twice"}),
        "c": part(single),
    }
    project.spec(mix(90, **parts), train={"target": "y", "features": ["item"], "epochs": 1})
    project.pipe("run", "--output=run")
    places = re.findall(r"single\.csv[^<]*", (project.root / "run/report.html").read_text())
    assert len(set(places)) == len(places) > 0 and any(place.endswith("part 2") for place in places)
    project.pipe("predict", "run", "single.csv", "--output=out.csv", "--set=source.predict_as=b")
    assert [(row["row"], row["part"]) for row in read_csv("out.csv")] == [*itertools.product("2345", "12")]
    project.pipe("evaluate", "run", "single.csv", "--set=source.predict_as=b")


def test_scored_records_of_a_mix_have_their_own_file_row_and_number(project):
    project.write("mine.py", "def twice(record):\n    yield record\n    yield record\n")
    single = table(project, "single.csv", id=range(8), item=range(8), y="pq" * 4)
    source = mix(a=part(_baskets(project), 1, {"explode": "item"}), b=part(single))
    train = {"target": "y", "features": ["item"], "epochs": 1}
    project.spec(source, {"flat_map": "mine:twice"}, split=HOLD_OUT, train=train)
    project.pipe("run", "--output=run")
    project.pipe("evaluate", "run", "--output=scored.csv")
    numbers = {}
    for row in read_csv("scored.csv"):
        numbers.setdefault((row["file"], int(row["row"])), []).append(int(row["part"]))
    assert {file for file, _ in numbers} == {"baskets.jsonl", "single.csv"}
    for (file, line), own in numbers.items():
        assert own == list(range(1, 1 + 2 * (1 if file == "single.csv" else 1 + (line - 1) % 3)))
    project.pipe("predict", "run", "baskets.jsonl", "--output=out.csv")
    assert len(read_csv("out.csv")) == 48
    baskets = list(map(json.loads, (project.root / "baskets.jsonl").read_text().splitlines()[:4]))
    few = project.write("few.jsonl", "\n".join(map(json.dumps, baskets)))
    assert_forms_agree(pipeline_cli.load_run("run"), few, baskets)


@pytest.mark.parametrize("way", ["in the part", "after the mix", "computed", "with keys"])
def test_a_file_that_a_step_opens_is_in_one_split(project, way):
    from pipeline_cli.compiler.plan.folds import divide_into_folds

    photos, names = folder(project, "photos", 20), [f"{'ab'[n % 2]}/{n}.png" for n in range(20)]
    listed = table(project, "listed.csv", own=names[::-1], file=[f"./photos/{it}" for it in names[::-1]], id=range(20))
    own, split, only = [{"decode": {"field": "own", "root": "photos"}}], HOLD_OUT, {"select": "image"}
    if way == "computed":
        own = [{"map": {"fields": {"whole": "'photos/' + own"}}}, {"decode": {"field": "whole"}}]
    steps, parts = [], [part(photos, 1, "decode", only), part(listed, 1, *own, only)]
    if way == "after the mix":
        renamed = [{"rename": {"fields": {"file": "path"}}}, {"select": "path"}]
        other = table(project, "other.csv", path=[f"photos/{it}" for it in names])
        steps, parts = ["decode"], [part(other), part(listed, 1, *renamed)]
    if way == "with keys":
        parts[0], split = (
            part(table(project, "other.csv", own=names, id=range(20)), 1, *own, only),
            split | {"key": "id"},
        )
    pipeline = project.load(mix(a=parts[0], b=parts[1]), *steps, split=split)
    trained, held = ({it["image"].tobytes() for it in pipeline.loader(split)} for split in pipeline.splits)
    assert trained and held and not trained & held
    if way != "with keys":
        fold = divide_into_folds(pipeline._planner, 2)[0]
        assert len(fold["train"]) == 2 * sum(fold["train"] < 20) == 2 * sum(fold["train"] >= 20)
        table_of, rows = pipeline._planner.table.parts["a"], fold["train"]
        first = {str(table_of.value("path", row)).rpartition("photos/")[2] for row in rows[rows < 20]}
        assert first == {names[39 - row] for row in rows[rows >= 20]}


@pytest.mark.parametrize("step", [{"explode": "item"}, {"filter": "id < 5"}])
def test_a_count_that_differs_between_epochs_is_not_called_exact(project, step):
    source = mix(7, a=part(_baskets(project)))
    pipeline = project.load(source, step)
    sizes, count = [len(values(pipeline, "id", epoch=epoch)) for epoch in range(6)], pipeline.count(exact=True)
    assert len(set(sizes)) > 1 and (count.records, count.exact) == (sizes[0], False)
    with pytest.raises(TypeError):
        len(pipeline.loader())
    project.spec(source, step)
    assert f"{sizes[0]} elements in epoch 0" in project.pipe("count", "--exact").stdout
    assert project.load(mix(24, a=part(_baskets(project))), step).count(exact=True).exact


def test_a_mosaics_partners_follow_the_shares(project):
    for name, count, shade in [("rare", 9, 100), ("common", 1, 200)]:
        for number in range(count):
            project.image(f"{name}/{number}.png", np.full((8, 8, 3), shade, np.uint8))
    common, rare = ({"type": "files", "path": name} for name in ("common", "rare"))
    pipeline = project.load(mix(200, a=part(common, 9), b=part(rare)), "decode", "mosaic")
    pixels = np.stack([it["image"] for it in pipeline.loader()])
    assert (pixels == 200).sum() / (pixels > 0).sum() == pytest.approx(0.9, abs=0.04)
