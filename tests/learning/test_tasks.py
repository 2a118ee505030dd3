"""Each task from a spec to its scores and predictions, against scikit-learn."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from harness import BOARDS, CSV, FIXTURES, HOLD_OUT, MASK, MASKED, PENGUINS, inline, read_csv
from PIL import Image
from scipy import stats
from sklearn import metrics

import pipeline_cli
from pipeline_cli.learning.predicting.rows import kept_names
from pipeline_cli.learning.tasks.base import Target, registered_tasks
from pipeline_cli.learning.tasks.regression import Regression

QUICK = {"model": "linear", "epochs": 6, "optimizer": {"learning_rate": 0.1}}
SPLIT_FILES = {"type": "csv", "path": {"train": "train.csv", "validation": "validation.csv"}}


def noisy_tables(project, **targets):
    """Each target is a function of three numbers, of which the features are blurred copies. Gives validation."""
    random = np.random.default_rng(0)
    for split in ("train", "validation"):
        true = random.normal(size=(400, 3))
        frame = pd.DataFrame(true + random.normal(0, 0.6, true.shape), columns=list("abc"))
        frame = frame.assign(**{name: list(map(make, true)) for name, make in targets.items()})
        frame.to_csv(project.root / f"{split}.csv", index=False)
    return frame


def trained(project, source, *steps, split=None, **train):
    project.spec(source, *steps, split=split, train=QUICK | train)
    return project.json("run", "--output", "run")


def predicted(project, *args):
    project.pipe("predict", "run", *args, "--output", "said.csv")
    return pd.read_csv("said.csv", keep_default_na=False)


def test_tags(project):
    tags = ["big cat", "dog", "fox"]
    frame = noisy_tables(project, tags=lambda true: "|".join(np.compress(true > 0.4, tags)))
    report = trained(project, SPLIT_FILES, target="tags", separator="|", metrics=["pr_auc", "recall"])
    said = predicted(project, "validation.csv", "--probabilities")
    real, given = (cells.str.get_dummies()[tags] for cells in (frame["tags"], said["prediction"]))
    chances = said[[f"p_{tag}" for tag in tags]].to_numpy()
    assert (given == (chances >= 0.5)).all(axis=None) and (said["prediction"] == "").any()
    wanted = {
        "f1": metrics.f1_score(real, given, average="macro"),
        "recall": metrics.recall_score(real, given, average="macro"),
        "auc": metrics.roc_auc_score(real, chances),
        "pr_auc": metrics.average_precision_score(real, chances),
        "loss": metrics.log_loss(real.to_numpy().ravel(), chances.ravel()),
    }
    assert {name: report["validation"][name] for name in wanted} == pytest.approx(wanted, abs=2e-3)
    assert wanted["auc"] > 0.85 and report["baseline"]["validation"]["auc"] == 0.5


@pytest.mark.parametrize(
    "cells",
    [
        *(["a b", "", "b"], ["b, a", " ", "b,"], ["a;b", "", "b|b"]),
        *([["a", "b"], [], ["b"]], [[3, 7], [], [7]], [[1, 1], [0, 0], [0, 1]], [[1, 1], [], [0, 1]]),
        *(["['a a', 'b']", "[]", '["b"]'], ["['a' 'b']", "", "['b']"]),
    ],
    ids=str,
)
@pytest.mark.parametrize("steps", [[], [{"batch": 3}], [{"batch": {"size": 3, "pad_shapes": True}}]], ids=str)
def test_tags_are_the_same_however_they_are_written(project, cells, steps):
    pipeline = project.load(inline(x=[1.0, 2.0, 3.0], y=cells), *steps, train={"target": "y", "task": "multilabel"})
    [(_, target)] = pipeline.loader(supervised=True)
    assert target.tolist() == [[1, 1], [0, 0], [0, 1]]


def test_numbered_tags_are_no_decimals_and_a_stray_value_is_no_tag(project):
    project.write("a.csv", "x;y\n1;1,2\n2;2,10\n3;1\n")
    assert project.load(CSV, train={"target": "y", "separator": ",", "features": "x"}).classes() == ["1", "2", "10"]
    project.spec(inline(y=[[1, 0, 1], [0, 2, 0], [0, 0, 1]]), {"multi_hot": "y"})
    assert "record 2: 'y' should be 3 zeros and ones" in project.refusal("run")


def test_tags_are_scored_in_any_form(project):
    cells = [["big cat", "dog"], ["dog"], [], ["big cat"]]
    project.write("a.jsonl", "".join(json.dumps({"x": x / 2, "y": y}) + "\n" for x, y in enumerate(cells)))
    project.write("b.csv", "x,y\n" + "".join(f"{x / 2},{';'.join(y)}\n" for x, y in enumerate(cells)))
    project.write("c.jsonl", '{"x": 1.0, "y": []}\n')
    trained(project, {"type": "jsonl", "path": "a.jsonl"}, target="y", epochs=1)
    lists, text, empty = (project.json("evaluate", "run", it)["test"]["loss"] for it in ("a.jsonl", "b.csv", "c.jsonl"))
    assert lists == text != empty


def test_kept_fields_never_share_a_column():
    found = kept_names(["row", "row_input", "a"], ["row", "prediction"])
    assert found == ["row_input_input", "row_input", "a"]


def test_a_class_and_a_number_at_once(project):
    frame = noisy_tables(project, kind=lambda true: "xyz"[true.argmax()], mass=lambda true: 500 + 80 * true[0])
    report = trained(project, SPLIT_FILES, target={"kind": {"metrics": "f1"}, "mass": {"loss_weight": 3}})
    said, train = predicted(project, "validation.csv", "--keep", "mass,a"), pd.read_csv("train.csv")
    assert said["mass_input"].tolist() == pytest.approx(frame["mass"].tolist()) and "a" in said

    def scores(kind, mass):
        return {
            "kind/accuracy": metrics.accuracy_score(frame["kind"], kind),
            "kind/f1": metrics.f1_score(frame["kind"], kind, average="macro"),
            "mass/mae": metrics.mean_absolute_error(frame["mass"], mass),
            "mass/rmse": metrics.root_mean_squared_error(frame["mass"], mass),
        }

    found, blind = (
        scores(said["kind"], said["mass"]),
        scores([train["kind"].mode()[0]] * 400, [train["mass"].mean()] * 400),
    )
    assert {name: report["validation"][name] for name in found} == pytest.approx(found, rel=1e-3)
    assert {name: report["baseline"]["validation"][name] for name in blind} == pytest.approx(blind, rel=1e-3)
    assert found["kind/accuracy"] > 0.6 and found["mass/mae"] < 0.7 * blind["mass/mae"]

    ranges, errors = report["interval"]["validation"], (said["mass"] - frame["mass"]).abs()
    right = stats.binomtest(round(found["kind/accuracy"] * 400), 400)
    assert ranges["kind/accuracy"] == pytest.approx(right.proportion_ci(method="wilson"), abs=1e-4)
    assert ranges["mass/mae"] == pytest.approx(
        stats.norm.interval(0.95, errors.mean(), errors.sem()), abs=errors.sem() / 2
    )

    project.pipe("export", "run")
    exported = tf.saved_model.load("run/saved_model")
    served = exported.serve_records({it: tf.constant(frame[it], "float32") for it in "abc"})
    assert served["mass"].numpy()[:, 0] == pytest.approx(said["mass"].to_numpy(), rel=1e-4)


def test_a_vector_is_regressed_in_its_own_units(project):
    x = np.linspace(-1, 1, 64)
    y = np.stack([1000 + 300 * x, -0.01 * x], 1)
    trained(project, inline(x=x.tolist(), y=y.tolist()), {"batch": 8}, target="y", epochs=12)
    said = pipeline_cli.load_run("run").predict(pd.DataFrame({"x": x}))
    assert (np.abs(said[["prediction_0", "prediction_1"]].to_numpy() - y) < 0.1 * y.std(0)).all()


def test_masks_are_scored_and_written_at_their_own_size(project):
    for number in range(24):
        mask = np.array(Image.open(BOARDS / f"masks/{number}.png"))
        mask[:4] = 255
        project.image(f"masks/{number}.png", mask)
        project.image(f"images/{number}.png", Image.open(BOARDS / f"images/{number}.png"))
    model = {"type": "unet", "filters": [8, 8]}
    options = {"target": "mask", "ignore_class": 255, "model": model, "optimizer": {"learning_rate": 0.03}}
    trained(project, MASKED, "decode", MASK, {"resize": [48, 64]}, {"batch": 4}, split=HOLD_OUT, **options)
    project.pipe("predict", "run", "images", "--output", "said")
    real, said = (np.array([Image.open(f"{it}/{n}.png") for n in range(24)])[:, 4:].ravel() for it in ("masks", "said"))
    [scores] = project.json("evaluate", "run", "images", "masks").values()
    assert scores["iou"] == pytest.approx(metrics.jaccard_score(real, said, average="macro"), abs=1e-3)
    assert scores["accuracy"] == pytest.approx((real == said).mean(), abs=1e-4) and scores["iou"] > 0.35

    project.image("new/deep/large.jpg", Image.open("images/0.png").resize((192, 96)), quality=98)
    project.image("new/0.png", Image.open("images/0.png"))
    project.pipe("predict", "run", "new", "--output", "said")
    large = np.asarray(Image.open("said/deep/large.png"))
    assert large.shape == (96, 192) and np.mean(large[1::2, 1::3] == np.asarray(Image.open("said/0.png"))) > 0.97
    assert (pipeline_cli.load_run("run").predict("new/deep")["prediction"][0] == large).all()
    assert "not a predicted mask" in project.refusal("predict", "run", "images", "--output", "masks")


def test_a_mask_value_that_is_no_class_is_named_before_training(project):
    project.image("images/a.png")
    project.image("masks/a.png", np.tile(np.array([0, 1, 255], np.uint8), (8, 4)))
    project.spec(MASKED, "decode", MASK, {"resize": [8, 12]}, train={"target": "mask"})
    assert "`ignore_class: 255`" in project.refusal("run", "--output", "run") and not (project.root / "run").exists()


@pytest.mark.parametrize(
    ("steps", "options", "chance"),
    [
        ([], {"weight": "w"}, 0.75),
        ([], {"label_smoothing": 0.4, "features": "x"}, 0.35),
        ([{"balance": "y"}], {"features": "x"}, 0.5),
    ],
    ids=["weight", "smoothing", "balance"],
)
def test_what_shifts_the_best_probability(project, steps, options, chance):
    source = inline(x=[1.0] * 4, w=[1, 1, 1, 9], y=["no", "no", "no", "yes"])
    optimizer = {"name": "sgd", "learning_rate": 1.0}
    project.spec(source, *steps, train=QUICK | {"target": "y", "steps_per_epoch": 8, "optimizer": optimizer} | options)
    assert "does not beat the baseline" in project.pipe("run", "--output", "run").stderr
    said = pipeline_cli.load_run("run").predict(pd.DataFrame({"x": [1.0]}), probabilities=True)
    assert said["p_yes"][0] == pytest.approx(chance, abs=0.01)


def test_a_bad_weight_is_named_with_its_line(project):
    project.write("a.csv", "x,w,y\n1,1,a\n2,-1,b\n")
    project.spec(CSV, train={"target": "y", "weight": "w"})
    assert "a.csv:3" in project.refusal("run")


def test_auto_chooses_the_threshold_with_the_best_f1(project):
    frame = noisy_tables(project, y=lambda true: true[0] > 1.2)
    report = trained(project, SPLIT_FILES, target="y", threshold="auto", metrics=["f1", "pr_auc"])
    said = pipeline_cli.load_run("run").predict("validation.csv", probabilities=True)
    precision, recall, _ = metrics.precision_recall_curve(frame["y"], chances := said.iloc[:, -1])
    best = np.max(2 * precision * recall / (precision + recall + 1e-12))
    assert report["validation"]["f1"] == pytest.approx(best) == metrics.f1_score(frame["y"], said["prediction"])
    assert best > metrics.f1_score(frame["y"], chances >= 0.5)
    assert report["validation"]["pr_auc"] == pytest.approx(
        metrics.average_precision_score(frame["y"], chances), abs=2e-3
    )


def test_a_run_in_python_agrees_with_the_command(project):
    order = ["Gentoo", "Adelie", "Chinstrap"]
    trained(project, PENGUINS, target="species", classes=order)
    assert list(pipeline_cli.load("pipe.yaml").classes()) == order
    frame, run = pd.read_csv(PENGUINS["path"]), pipeline_cli.load_run("run")
    written = predicted(project, PENGUINS["path"], "--probabilities", "--keep", "island")
    assert list(written) == ["row", "prediction", "probability", *(f"p_{it}" for it in order), "island"]
    pd.testing.assert_frame_equal(run.predict(PENGUINS["path"], probabilities=True, keep="island"), written, atol=1e-5)
    # Here a penguin's sex is NaN where the file has the word NA.
    said = run.predict(frame.drop(columns="species")[::-1]).drop(columns="row")
    pd.testing.assert_frame_equal(said, written[["prediction", "probability"]][::-1], atol=1e-5)
    assert (said["prediction"][::-1] == frame["species"]).mean() > 0.95
    with pytest.raises(pipeline_cli.PipeError, match="lacks 'island'"):
        run.predict(frame.drop(columns="island"))


def test_an_unprepared_feature_is_given_as_it_is(project):
    pipeline = project.load(
        inline(a=[10.0, 30.0], b=[10.0, 30.0], y=[1.0, 2.0]), train={"target": "y", "unprepared": "a"}
    )
    [(features, _)] = pipeline.loader(supervised=True)
    assert (features["a"].tolist(), features["b"].tolist()) == ([10, 30], [-1, 1])


@pytest.mark.parametrize(
    ("train", "cause"),
    [
        ({"target": "body_mass_g", "label_smoothing": 0.1}, "takes no `label_smoothing`"),
        ({"target": "species", "threshold": 0.3}, "a threshold is for two classes"),
        ({"target": "species", "classes": ["Adelie", "Gentoo"]}, "'Chinstrap'"),
        ({"target": "species", "weight": "island"}, "not one number per record"),
        ({"target": ["species", "body_mass_g"], "metrics": "f1"}, "Make `target` a mapping"),
        ({"target": {"species": {"task": "multilable"}}}, "Did you mean 'multilabel'"),
        ({"target": "species", "model": "unet"}, "needs an image"),
    ],
)
def test_an_option_that_does_not_suit_is_refused_by_validate(project, train, cause):
    project.spec(PENGUINS, {"filter": "not isnan(body_mass_g)"}, train=train)
    assert cause in " ".join(project.refusal("validate").split())


def test_a_new_task_needs_only_its_class_and_its_place_in_the_list(project, monkeypatch):
    class Unscaled(Regression):
        name = "unscaled"

        def learn(self, summaries, field):
            return Target(mean=float(np.concatenate(summaries["train"]).mean()))

    monkeypatch.setitem(registered_tasks.by_name, Unscaled.name, Unscaled)
    project.write("a.csv", "x,y\n" + "".join(f"{n}.5,{n % 4}\n" for n in range(16)))
    report = trained(project, CSV, split=HOLD_OUT, target="y", task="unscaled", epochs=1)
    assert report["baseline"]["validation"]["rmse"] > 0
    assert project.json("evaluate", "run") == {"validation": pytest.approx(report["validation"])}
    assert len(predicted(project, "a.csv")) == 16


def test_a_run_of_format_2_keeps_opening(project):
    run = shutil.copytree(FIXTURES / "v2/run", project.root / "run")
    assert json.loads((run / "run.json").read_text())["format_version"] == 2
    project.pipe("predict", run, FIXTURES / "v2/pets.csv", "--output", "said.csv")
    for found, wanted in zip(read_csv("said.csv"), read_csv(FIXTURES / "v2/predictions.csv"), strict=True):
        assert (found["kind"], found["tags"]) == (wanted["kind"], wanted["tags"])
        assert float(found["mass"]) == pytest.approx(float(wanted["mass"]), rel=1e-4)
    resumed = project.json("run", FIXTURES / "v2/spec.yaml", "--output", run, "--resume", "--set", "train.epochs=4")
    assert len(resumed["history"]) == 4 and resumed["validation"]["tags/auc"] > 0.8
