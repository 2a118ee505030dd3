"""`model: trees`, held to known functions, to LightGBM's own reading of its file, and to ONNX Runtime."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from harness import CSV, HOLD_OUT, PENGUINS, PHOTOS, ROOT, SALES, inline, read_csv

import pipeline_cli
from pipeline_cli.learning.learners.trees.effects import bag_of, learn_effects
from pipeline_cli.learning.learners.trees.fitting import Boosting
from pipeline_cli.learning.learners.trees.inner_folds import inner_folds

QUICK = {"type": "trees", "rounds": 30, "learning_rate": 0.3}
FEATURES = ["x", "count", "gappy", "city", "shop", "open", "note", "pair"]
TARGETS = {
    "amount": {},
    "price": {},
    "visits": {"task": "regression", "loss": "msle"},
    "late": {},
    "size": {},
    "tags": {"separator": "|"},
    "point": {"loss": "mae"},
}


def orders(count, seed):
    """Each target is a known function of one or two features."""
    random = np.random.default_rng(seed)
    x, city, shop = random.uniform(0, 1, count), random.integers(0, 12, count), random.integers(0, 40, count)
    gappy, is_urgent = np.where(random.random(count) < 0.3, np.nan, random.random(count)), random.random(count) < 0.5
    notes = [" ".join([*(f"w{it}" for it in random.integers(0, 30, random.integers(2, 8))), "now"]) for _ in x]
    pair = random.random((count, 2))
    columns = {
        "x": x,
        "count": random.integers(100, 200, count),
        "gappy": gappy,
        "city": [f"c{it}" for it in city],
        "shop": [f"s{it}" for it in shop],
        "open": random.random(count) < 0.8,
        "note": [f"{note} urgent" if urgent else note for note, urgent in zip(notes, is_urgent, strict=True)],
        "pair": list(pair),
        "amount": 1000.5 + 10 * (city % 2) + 5 * np.isnan(gappy) + 5 * (shop % 2),
        "price": np.exp(6 * x),
        "late": np.where(is_urgent, "yes", "no"),
        "size": np.array(["large", "medium", "small"])[(x * 3).astype(int)],
        "tags": [
            "|".join(["any", *["odd"] * (c % 2), *["high"] * int(it > 0.5)]) for c, it in zip(city, x, strict=True)
        ],
        "point": list(pair * [1, 100]),
    }
    return pd.DataFrame(columns).assign(visits=lambda it: it["count"] - 100)


def trained(folder, data, *steps, model=QUICK, **train):
    spec = {"transforms": list(steps), "train": {"model": model, **train}}
    return pipeline_cli.load(spec, data=data).train(output=folder)


def given_to_model(run, records):
    model, seen = run._predictor.model, []
    predict, model.predict = model.predict, lambda features: seen.append(features) or predict(features)
    run.predict(records)
    del model.predict
    return model, seen[0]


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trees")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIPE_CACHE_DIR", str(folder / "cache"))
        data = {"train": orders(600, 0), "validation": orders(100, 1)}
        return trained(
            folder / "run", data, {"batch": 256}, target=TARGETS, features=FEATURES, epochs=2
        ), folder / "run"


def awkward():
    """With unseen categories and words, and gaps where train had none."""
    new = orders(60, 2)[FEATURES].astype({"count": float})
    new.loc[:9, "city"], new.loc[10:19, "shop"], new.loc[20:29, "note"] = "new", "new", "all unknown"
    new.loc[30:34, "note"], new.loc[35:44, "count"], new.loc[45:49, "x"] = "", np.nan, np.inf
    return new


def test_every_kind_of_target_is_learnt_from_every_kind_of_feature(everything):
    run, new = everything[0], orders(200, 3)
    model, features = given_to_model(run, new[FEATURES])
    said = model.predict(features)
    assert np.abs(said["amount"][:, 0] - new["amount"]).mean() < 1
    assert np.median(np.abs(said["price"][:, 0] / new["price"] - 1)) < 0.1
    assert np.median(np.abs(said["visits"][:, 0] - new["visits"])) < 4
    assert np.mean((said["late"][:, 1] > 0.5) == (new["late"] == "yes")) > 0.97
    assert np.mean(said["size"].argmax(1) == (new["x"] * 3).astype(int)) > 0.95
    assert (np.abs(said["point"] - np.stack(new["point"])).mean(0) < [0.05, 5]).all()
    tags = model.tasks[5].columns(said["tags"])["prediction"]
    assert np.mean([{*a.split("|")} == {*b.split("|")} for a, b in zip(tags, new["tags"], strict=True)]) > 0.95
    last = run.metrics["history"][-1]
    assert last["val_loss"] == pytest.approx(run.metrics["validation"]["loss"], rel=1e-4)


def test_a_gap_where_train_had_none_is_the_median_and_not_zero(everything):
    model, features = given_to_model(everything[0], awkward())
    said = model.predict(features)
    assert all(np.isfinite(values).all() for values in said.values())
    assert said["visits"][35:45, 0] == pytest.approx(50, abs=12)
    assert (said["size"][45:50].argmax(1) == 1).all()


def test_contributions_add_up_to_the_outputs_and_name_the_cause(everything):
    model, features = given_to_model(everything[0], awkward()[50:])
    outputs, explained = model.predict(features), model.contributions(features)
    causes = {"amount": "city", "price": "x", "visits": "count", "late": "note", "size": "x", "point": "pair"}
    for name, found in explained.items():
        total = found.base + sum(found.by_feature.values())
        if name in ("late", "tags"):
            total = 1 / (1 + np.exp(-total))
        elif name == "size":
            total = np.exp(total) / np.exp(total).sum(1, keepdims=True)
        np.testing.assert_allclose(total, outputs[name], rtol=1e-5, atol=1e-6)
        assert list(found.by_feature) == FEATURES
        if name in causes:
            assert max(FEATURES, key=lambda it: np.abs(found.by_feature[it]).mean()) == causes[name]


def assert_onnx_agrees(project, folder, records, monkeypatch):
    model, features = given_to_model(pipeline_cli.load_run(folder), records)
    project.pipe("export", folder, "--format", "onnx")
    monkeypatch.setenv("PIPE_USE_ONNX", "1")
    exported = pipeline_cli.load_run(folder)._predictor.model
    assert type(exported).__name__ == "OnnxModel"
    for name, outputs in exported.predict(features).items():
        np.testing.assert_allclose(outputs, model.predict(features)[name], rtol=1e-5, atol=1e-5)


def test_onnx_gives_the_same_answers(everything, project, monkeypatch):
    shutil.copytree(everything[1], "run")
    assert "--format: onnx" in project.refusal("export", "run", "--format", "tflite")
    assert "no weights" in project.refusal("export", "run", "--format", "onnx", "--quantize")
    assert_onnx_agrees(project, "run", awkward(), monkeypatch)


def test_the_manual_s_example_gives_a_class_a_number_and_tags(project, capsys):
    price = np.arange(100.0)
    frame = pd.DataFrame({"price": price, "size": np.where(price < 50, "low", "high"), "tax": price // 50 * 7 + 0.5})
    frame["tags"] = np.where(price < 50, "a|c", "b")
    run = trained("run", frame, target={"size": {}, "tax": {}, "tags": {"separator": "|"}}, epochs=1)
    project.pipe("export", "run", "--format", "onnx")
    capsys.readouterr()
    runpy.run_path(ROOT / "examples/exported/table_onnx.py")
    size, _, tax, *tags = capsys.readouterr().out.split()
    assert (size, tags) == ("low", ["a", "c"])
    assert float(tax) == pytest.approx(run.predict(frame[25:26])["tax"].item(), abs=1e-4)


def test_onnx_splits_by_sets_of_many_categories(project, monkeypatch):
    codes = np.arange(8000) % 80
    frame = pd.DataFrame({"code": [f"c{it}" for it in codes], "y": np.sin(codes * 7.0)})
    run = trained("run", frame, {"batch": 4000}, target="y", epochs=1)
    assert run.predict(frame[:80])["prediction"].tolist() == pytest.approx(frame["y"][:80].tolist(), abs=0.05)
    assert_onnx_agrees(project, "run", pd.DataFrame({"code": [f"c{it}" for it in range(82)]}), monkeypatch)


def test_a_forecast_is_learnt_in_each_windows_own_units(project, monkeypatch):
    days = pd.date_range("2024-01-01", periods=120)
    frames = [
        pd.DataFrame({"day": days, "shop": f"s{level}", "sold": level * np.resize([1.0, 2, 5], 120)})
        for level in (1, 100, 10_000)
    ]
    pd.concat(frames).to_csv("sales.csv", index=False)
    window = {"window": {"size": 6, "target": "sold", "horizon": 2, "group": "shop", "look_back": True}}
    split = {"order_by": "day", "stratify": "shop", "last": {"validation": 6}}
    train = {"target": "sold_next", "features": ["sold"], "model": QUICK, "epochs": 1}
    project.spec(SALES | {"path": "sales.csv"}, window, split=split, train=train)
    assert project.json("run", "--output", "run")["validation"]["mase"] < 0.05
    new = frames[0][:6].assign(shop="new", sold=lambda it: it["sold"] * 1e6)
    said = pipeline_cli.load_run("run").predict(new)
    assert [said["prediction_0"].iloc[-1], said["prediction_1"].iloc[-1]] == pytest.approx([1e6, 2e6], rel=0.05)
    model, features = given_to_model(pipeline_cli.load_run("run"), new)
    why = model.contributions(features)["sold_next"]
    np.testing.assert_allclose(why.base + why.by_feature["sold"], model.predict(features)["sold_next"], rtol=1e-5)
    assert_onnx_agrees(project, "run", new, monkeypatch)


@pytest.mark.parametrize("target", ["size", "late", "price", "tags"])
def test_lightgbm_by_itself_reads_the_file(project, target):
    frame = orders(100, 0)
    run = trained("run", frame, target={target: TARGETS[target]}, features=["x", "gappy"], epochs=1)
    model, features = given_to_model(run, frame)
    own = lightgbm.Booster(model_file="run/model.txt").predict(frame[["x", "gappy"]].to_numpy(np.float32))
    own = own.reshape(len(frame), -1)
    np.testing.assert_allclose(model.predict(features)[target][:, -own.shape[1] :], own, rtol=1e-5, atol=1e-7)


def test_a_changed_model_or_checkpoint_is_refused(project):
    project.spec(PENGUINS, train={"target": "species", "model": QUICK, "epochs": 1})
    project.pipe("run", "--output", "run")
    text = Path("run/model.txt").read_text()
    project.write("run/model.txt", text.replace("left_child=", "left_child=9", 1))
    assert "cut short or changed" in project.refusal("predict", "run", PENGUINS["path"])
    project.write("run/checkpoint.npz", Path("run/checkpoint.npz").read_bytes()[:999])
    assert "checkpoint cannot be read" in project.refusal(
        "run", "--output", "run", "--resume", "--set", "train.epochs=2"
    )


def test_only_train_and_the_seed_decide_the_model(project, monkeypatch):
    def model(name, *options, held_out=1, threads="1"):
        monkeypatch.setenv("PIPE_THREADS", threads)
        for split, seed in (("train", 0), ("validation", held_out), ("test", held_out + 1)):
            orders(150, seed).to_csv(f"{split}.csv", index=False)
        project.pipe("run", "--output", name, *options)
        return Path(name, "model.txt").read_text()

    few = QUICK | {"rounds": 5}
    source = {"type": "csv", "path": {split: f"{split}.csv" for split in ("train", "validation", "test")}}
    project.spec(source, train={"target": "amount", "features": ["x", "city", "shop", "note"], "model": few})
    whole = model("whole")
    assert model("other", held_out=5, threads="3") == whole
    assert model("seeded", "--set", "seed=1") != whole
    assert model("resumed", "--set", "train.epochs=1") != whole
    assert model("resumed", "--resume") == whole


def test_a_large_table_gives_one_model_on_any_number_of_threads(project, monkeypatch):
    values = np.random.default_rng(0).random((40_000, 4))
    frame = pd.DataFrame(values, columns=list("abcd")).assign(y=values.prod(1))
    for threads in "12":
        monkeypatch.setenv("PIPE_THREADS", threads)
        trained(threads, frame, {"batch": 8192}, target="y", model=QUICK | {"rounds": 5}, epochs=2)
    assert Path("1/model.txt").read_text() == Path("2/model.txt").read_text()


def test_noise_is_not_learnt_and_the_scores_of_train_say_so(project):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(400), "id": random.integers(0, 200, 400).astype(str)})
    run = trained("run", frame.assign(y=random.normal(size=400)), target="y", features=["x", "id"], model="trees")
    assert len(run.metrics["history"]) == 3
    assert run.metrics["history"][-1]["loss"] == pytest.approx(1, abs=0.08)
    assert run.predict(frame)["prediction"].std() < 0.3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 0.2),
        ({"weight": "w"}, 0.5),
        ({"class_weight": "balanced"}, 0.5),
        ({"class_weight": {"rare": 16}}, 0.8),
        ({"class_weight": {"rare": 4}, "separator": "|"}, 0.5),
    ],
)
def test_weights_move_a_probability_to_the_weighed_share(project, options, expected):
    frame = pd.DataFrame({"x": 1.5, "y": ["rare", *["usual"] * 4] * 20, "w": [4, 1, 1, 1, 1] * 20})
    run = trained("run", frame, target="y", features=["x"], epochs=1, **options)
    model, features = given_to_model(run, frame[:1])
    assert model.predict(features)["y"][0, 0] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("mixes", "steps", "expected"),
    [
        (True, [], 0.75),
        (True, [{"explode": "x"}], 0.75),
        (True, [{"balance": "y"}], 0.5),
        (False, [{"balance": {"field": "y", "shares": {"rare": 0.6}}}, {"explode": "x"}], 0.6),
    ],
)
def test_trees_learn_from_every_record_that_an_epoch_may_draw(project, monkeypatch, mixes, steps, expected):
    x = [1.5, 1.5] if {"explode": "x"} in steps else 1.5
    parts = {
        "few": {"source": inline(x=[x] * 20, y=["rare"] * 20), "weight": 3},
        "many": {"source": inline(x=[x] * 80, y=["usual"] * 80)},
    }
    plain = inline(x=[x] * 100, y=["rare"] * 20 + ["usual"] * 80)
    source = {"type": "mix", "parts": parts, "records": 40} if mixes else plain
    seen, finish = [], Boosting._joined
    monkeypatch.setattr(Boosting, "_joined", lambda it, records: seen.append(records) or finish(it, records))
    train = {"target": "y", "features": ["x"], "model": QUICK, "epochs": 1}
    run = pipeline_cli.load({"source": source, "transforms": steps, "train": train}).train(output="run")
    assert len(set(seen[0].train.positions)) == seen[0].count == 100 * np.size(x)
    assert run.predict({"x": x}, probabilities=True)["p_rare"].iloc[0] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("loss", "expected"), [("mse", 22.6), ("poisson", 22.6), ("mae", 4), ("mape", 1), ("msle", 6.53)]
)
def test_each_loss_is_least_at_its_own_average(project, loss, expected):
    frame = pd.DataFrame({"x": [0.5] * 500 + [1.5] * 500, "y": [1.0, 3, 4, 5, 100] * 100 + [10.0] * 500})
    run = trained("run", frame, target="y", loss=loss, epochs=1, model=QUICK | {"rounds": 60})
    assert run.predict({"x": 0.5})["prediction"][0] == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("count", [1, 2, 6])
def test_a_tiny_table_trains(project, count):
    frame = pd.DataFrame({"x": np.arange(count) * 1.5, "y": np.arange(count) + 0.5})
    said = trained("run", frame, target="y", model="trees").predict(frame)["prediction"]
    assert said.between(0.5 - 1e-3, count).all() and said.iloc[-1] >= said.iloc[0]


def test_a_class_of_one_record_can_be_predicted(project):
    frame = pd.DataFrame({"x": np.arange(13.0), "y": ["a"] * 6 + ["b"] * 6 + ["c"]})
    model, features = given_to_model(trained("run", frame, target="y", model="trees"), frame)
    chances = model.predict(features)["y"]
    assert chances[[0, 8]].argmax(1).tolist() == [0, 1] and chances[12, 2] > 3 * chances[0, 2]


def folds_of(project, split, classes=None):
    rows = np.arange(100)
    source = inline(user=(rows % 20).tolist(), time=(rows * 37 % 100).tolist())
    planner = project.load(source, split={"train": 1.0, **split})._planner
    # Each record comes twice, as after `balance`.
    return inner_folds(planner, np.tile(rows, 2), classes), np.tile(rows, 2)


def test_inner_folds_keep_groups_copies_and_time_in_order(project):
    folds, rows = folds_of(project, {"group": "user"})
    assert sorted(np.concatenate(folds.held_out)) == list(range(200))
    assert [len({*rows[held] % 20}) for held in folds.held_out] == [4] * 5
    folds, rows = folds_of(project, {"order_by": "time"})
    assert folds.is_forward and [sorted({*rows[held] * 37 % 100}) for held in folds.held_out] == [[*range(80, 100)]]
    folds, rows = folds_of(project, {}, np.tile(np.repeat([0, 1, 2], [94, 5, 1]), 2))
    for held in folds.held_out:
        assert 99 not in rows[held] and np.isin(rows[held], range(94, 99)).sum() == 2


def test_the_effects_of_words_are_a_ridge_regression():
    from sklearn.linear_model import Ridge

    random = np.random.default_rng(0)
    ids, signals, weights = random.integers(0, 12, (80, 5)), random.normal(size=(80, 2)), random.random(80) + 0.5
    counts = (ids[..., None] == np.arange(12)).sum(1) * (np.arange(12) > 0)
    bag, parts = counts / np.sqrt(counts.sum(1, keepdims=True)), np.arange(80) % 5

    def ridge(rows):
        centred = signals[rows] - np.average(signals[rows], 0, weights[rows])
        return Ridge(0.5, fit_intercept=False).fit(bag[rows], centred, weights[rows])

    effects, sums = learn_effects(bag_of(ids, 0, 12), signals, weights, parts, is_text=True)
    np.testing.assert_allclose(effects, ridge(parts >= 0).coef_.T, atol=1e-6)
    np.testing.assert_allclose(sums[parts == 2], ridge(parts != 2).predict(bag[parts == 2]), atol=1e-6)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.optimizer=sgd", "no optimizer"),
        ("train.early_stopping=3", "stops by itself"),
        ("train.steps_per_epoch=3", "no `steps_per_epoch`"),
        ("train.label_smoothing=0.1", "no `label_smoothing`"),
        ("train.loss=categorical_hinge", "cannot fit 'species' by the loss"),
        ("runtime.device=gpu", "this `device` means nothing"),
    ],
)
def test_an_option_of_networks_is_refused(project, setting, message):
    project.spec(PENGUINS, split=HOLD_OUT, train={"target": "species", "model": "trees"})
    assert message in project.refusal("validate", "--set", setting)


def test_what_is_no_table_is_refused(project):
    project.photos()
    project.spec(PHOTOS, "decode", {"resize": 8}, train={"target": "label", "model": "trees"})
    assert "take a table's columns, but 'image'" in project.refusal("validate")
    project.write("t.csv", "x,y\n1.5,-1.5\n2.5,2.5\n")
    project.spec(CSV, train={"target": "y", "model": "trees", "loss": "poisson"})
    assert "needs a 'y' of 0 or more" in project.refusal("run", "--output", "run")


SESSION = """
import json, sys
from typer.testing import CliRunner
from pipeline_cli.cli import app

for command in json.loads(sys.argv[1]):
    done = CliRunner().invoke(app, command, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    assert command[0] != "validate" or "lightgbm" not in sys.modules
assert not {"tensorflow", "keras"} & sys.modules.keys()
"""


def test_no_command_imports_tensorflow_and_lightgbm_stays_silent(project):
    tune = {"trials": 2, "space": {"train.model.depth": [1, 4]}}
    project.spec(PENGUINS, split=HOLD_OUT, train={"target": "species", "model": QUICK, "epochs": 1}, tune=tune)
    commands = [
        ["validate"],
        ["run", "--output", "run", "--folds", "2"],
        ["tune", "--output", "search"],
        ["predict", "run", PENGUINS["path"], "--output", "said.csv"],
        ["evaluate", "run"],
        ["export", "run", "--format", "onnx"],
    ]
    done = subprocess.run([sys.executable, "-c", SESSION, json.dumps(commands)], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert json.loads(Path("run/metrics.json").read_text())["validation"]["accuracy"] > 0.93
    assert len(read_csv("run/out_of_fold.csv")) == len(read_csv("said.csv")) == 344
    first, second = (it["validation"]["loss"] for it in json.loads(Path("search/search.json").read_text())["trials"])
    assert first != second


def test_without_lightgbm_a_run_names_its_extra(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    project.spec(PENGUINS, train={"target": "species", "model": "trees"})
    assert "needs LightGBM" in project.refusal("run", "--output", "run") and not Path("run").exists()
