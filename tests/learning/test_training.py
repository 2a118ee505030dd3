import json
import os
import unicodedata

import keras
import numpy as np
import pytest
from harness import HOLD_OUT, PENGUINS, PHOTOS, SHAPES, inline, read_csv, weights

import pipeline_cli
from pipeline_cli.learning.learners.keras.fitting.epochs import Fitting
from pipeline_cli.learning.runs import provenance
from pipeline_cli.learning.supervision.features import Features

SPECIES = {"target": "species", "epochs": 2}
FEW_SHAPES = ["shuffle", {"take": 24}, "decode", {"resize": 32}, {"batch": 8}]


def train(project, *args, output="run", **rest):
    return project.json("run", project.spec(*args, **rest), "--output", output)


@pytest.mark.parametrize(
    ("steps", "options", "expected"),
    [
        ([], {}, 9),
        (["shuffle", "repeat", {"batch": 100}], {}, 3),
        ([{"batch": {"size": 100, "drop_remainder": True}}, "repeat"], {}, 2),
        ([{"batch": 100}], {"steps_per_epoch": 7}, 7),
    ],
)
def test_an_epoch_runs_the_steps_that_count_promises(project, steps, options, expected):
    history = train(project, PENGUINS, *steps, split=HOLD_OUT, train=SPECIES | options | {"model": "linear"})["history"]
    assert [entry["steps"] for entry in history] == [project.json("count")["steps_per_epoch"]] * 2 == [expected] * 2


def test_an_epoch_of_unknown_length_ends_with_its_pass(project):
    steps = ["decode", {"filter": "height(image) > 11"}, {"resize": 4}, {"batch": 3}]
    history = train(project, project.photos(9), *steps, train={"target": "label", "epochs": 2, "model": "linear"})[
        "history"
    ]
    assert [entry["steps"] for entry in history] == [3, 3] == [project.json("count", "--exact")["steps_per_epoch"]] * 2


def test_default_features_leave_out_ids_groups_and_constants(project):
    fields = {"id": [f"p{n}" for n in range(20)], "site": list(range(10)) * 2, "x": [0.5] * 20, "y": [True, False] * 10}
    pipeline = project.load(
        {**inline(**fields), "constants": {"c": 1}}, split=HOLD_OUT | {"group": "site"}, train={"target": "y"}
    )
    features, target = next(iter(pipeline.dataset(supervised=True)))
    assert (list(features), target.dtype.name) == (["x"], "int64")
    assert "task" in project.fault(inline(**fields), train={"target": "site"}).hint


def test_any_column_name_trains_predicts_and_loads_in_plain_keras(project):
    project.write(
        "a.csv",
        "km/h,größe cm,dropout,=cmd\n"
        + "".join(f"{n},{n % 3},{n % 2},{'=1+1' if n > 15 else '<b>'}\n" for n in range(32)),
    )
    source, model = {"type": "csv", "path": "a.csv"}, {"type": "mlp", "dropout": 0.1}
    train(project, source, {"batch": 4}, train={"target": "=cmd", "epochs": 12, "model": model})
    project.pipe("predict", "run", "a.csv", "--output", "said.csv")
    said = read_csv("said.csv")
    assert (said[0]["prediction"], said[-1]["prediction"]) == ("<b>", "'=1+1")
    assert "&lt;b&gt;" in (project.root / "run/report.html").read_text()
    loaded = keras.models.load_model("run/model.keras")
    chances = np.concatenate([loaded(x) for x, _ in pipeline_cli.load().dataset(supervised=True)])
    assert chances.max(1) == pytest.approx([float(row["probability"]) for row in said], abs=1e-5)


def test_regression_is_in_the_targets_units_and_keeps_the_best_weights(project):
    optimizer = {"name": "sgd", "learning_rate": 0.1, "momentum": 0.9, "schedule": "cosine", "warmup_steps": 3}
    options = {
        "target": "body_mass_g",
        "epochs": 50,
        "loss": "huber",
        "metrics": ["r2"],
        "optimizer": optimizer,
        "early_stopping": 2,
    }
    metrics = train(project, PENGUINS, {"filter": "not isnan(body_mass_g)"}, split=HOLD_OUT, train=options)
    losses = [entry["val_loss"] for entry in metrics["history"]]
    assert 100 < metrics["validation"]["mae"] < metrics["validation"]["rmse"] < 450
    assert len(losses) == metrics["best_epoch"] + 2 and metrics["validation"]["loss"] == pytest.approx(min(losses))


def test_class_weights_and_metrics_by_name(project):
    source = inline(x=[0.5] * 40, y=["rare"] * 4 + ["usual"] * 36)
    options = {
        "target": "y",
        "epochs": 8,
        "optimizer": {"learning_rate": 0.1},
        "model": "linear",
        "loss": "binary_crossentropy",
    }
    options |= {"metrics": ["auc", "recall", "f1"], "class_weight": {"rare": 100}, "tensorboard": True}
    last = train(project, source, train=options)["history"][-1]
    assert (last["accuracy"], last["recall"]) == (pytest.approx(0.1), 0)
    assert list((project.root / "run/tensorboard/train").iterdir())
    assert len(read_csv("run/history.csv")) == 8


def test_r2_is_the_share_of_the_variance_explained(project):
    project.write("a.csv", "x,y\n" + "".join(f"{n},{2 * n + n % 5}.5\n" for n in range(50)))
    options = {"target": "y", "epochs": 3, "metrics": ["r2"]}
    train(project, {"type": "csv", "path": "a.csv"}, train=options)
    score = project.json("evaluate", "run", "a.csv", "--output", "scored.csv")["test"]["r2"]
    truth, said = np.array([(row["target"], row["prediction"]) for row in read_csv("scored.csv")], float).T
    assert score == pytest.approx(1 - np.mean((truth - said) ** 2) / truth.var(), abs=1e-4)


def test_a_nan_loss_stops_the_run(project):
    project.spec(
        inline(x=[1.0, 2.0] * 20, y=[1.5, 9.5] * 20),
        train={"target": "y", "optimizer": {"name": "sgd", "learning_rate": 1e12}},
    )
    assert "nan-loss" in project.refusal("run", "--output", "run")


def test_a_target_from_a_function_is_checked_before_training(project):
    project.write("steps.py", "def halve(record):\n    return {'y': record['x'] / 2}\n")
    project.write("a.csv", "x,k\n1.5,1\nNA,2\n")
    project.spec({"type": "csv", "path": "a.csv"}, {"map": {"function": "steps:halve"}}, train={"target": "y"})
    assert "a.csv:3" in project.refusal("run", "--output", "run")
    assert not (project.root / "run").exists()


def test_rules_apply_to_the_fields_that_only_tracing_reveals(project):
    project.write("steps.py", "def halve(record):\n    return {'y': record['x'] / 2}\n")
    options = {"target": "y", "class_weight": "balanced"}
    project.spec(inline(x=[1.5, 2.5, 4.0]), {"map": {"function": "steps:halve"}}, train=options)
    assert "loss-mismatch" not in project.codes()
    assert "loss-mismatch" in project.refusal("run", "--output", "run")


@pytest.mark.parametrize(
    "model",
    [
        {
            "type": "layers",
            "layers": [{"Conv2D": {"filters": 2, "kernel_size": 3}}, "GlobalAveragePooling2D", {"Dropout": 0.1}],
        },
        {"type": "python", "function": "net:build", "args": {"units": 3}},
    ],
    ids=lambda model: model["type"],
)
def test_models_of_ones_own(project, model):
    body = (
        "keras.layers.Dense(units, 'softmax')(keras.layers.Flatten()(keras.layers.Rescaling(1 / 255)(inputs['image'])))"
    )
    project.write("net.py", f"import keras\ndef build(inputs, units):\n    return {body}\n")
    train(project, SHAPES, *FEW_SHAPES, train={"target": "label", "epochs": 1, "model": model})
    (project.root / "net.py").unlink()
    assert [w.shape[-1] for w in weights("run")].count(3) == 2
    assert project.json("evaluate", "run")["train"]["loss"] > 0


def test_an_application_gets_its_own_scaling_and_a_weights_file(project):
    network = keras.applications.MobileNet(include_top=False, weights=None, input_shape=(32, 32, 3), pooling="avg")
    network.save_weights(project.root / "net.weights.h5")
    model = {"type": "application", "name": "MobileNet", "weights": "net.weights.h5"}
    train(project, SHAPES, *FEW_SHAPES, train={"target": "label", "epochs": 1, "model": model})
    loaded = keras.models.load_model("run/model.keras")
    scaling, inner = (
        next(it for it in loaded.layers if isinstance(it, kind)) for kind in (keras.layers.Conv2D, keras.Model)
    )
    pixels = np.array([[[[0.0, 51, 255]]]], np.float32)
    np.testing.assert_allclose(scaling(pixels), keras.applications.mobilenet.preprocess_input(pixels.copy()), atol=1e-6)
    np.testing.assert_equal(inner.get_weights(), network.get_weights())


@pytest.mark.parametrize("precision", ["mixed_float16", "mixed_bfloat16"])
def test_images_and_table_features_together_in_mixed_precision(project, precision):
    steps = ["decode", {"map": {"fields": {"tall": "height(image)"}}}, {"resize": 8}, "rescale"]
    options = {"target": "label", "features": ["image", "tall"], "epochs": 1}
    assert (
        train(project, project.photos(), *steps, train=options, runtime={"precision": precision})["history"][0]["loss"]
        > 0
    )
    loaded = keras.models.load_model("run/model.keras")
    assert (set(loaded.input), loaded.output.dtype) == ({"image", "tall"}, "float32")
    assert precision in {layer.dtype_policy.name for layer in loaded.layers}
    assert keras.config.dtype_policy().name == "float32"


def test_the_end_of_a_pass_is_no_step(project):
    photos, steps = project.photos(6, (4, 4)), ["decode", {"batch": 4}]
    options = {"target": "label", "epochs": 4, "model": "linear", "optimizer": {"name": "adamw", "weight_decay": 5.0}}
    train(project, photos, *steps, train=options, output="counted")
    # With `skip`, only running can tell where a pass ends.
    train(project, photos, *steps, train=options, on_error="skip", runtime={"store": False}, output="uncounted")
    np.testing.assert_equal(weights("uncounted"), weights("counted"))


@pytest.mark.parametrize("stop_at", [2, 3, 7])
def test_an_interrupted_run_resumes_to_the_same_model(project, monkeypatch, stop_at):
    options = {"target": "label", "epochs": 3, "steps_per_epoch": 4, "checkpoint_every": 2, "early_stopping": 9}
    options["model"] = {"type": "mlp", "units": 4, "dropout": 0.3}
    steps = ["decode", {"resize": 4}, "random_flip", "shuffle", {"batch": 3}]
    whole = train(project, project.photos(12), *steps, split=HOLD_OUT, train=options, output="whole")
    saves, save = [], Fitting._save

    def save_then_stop(self):
        save(self)
        saves.append(1)
        if len(saves) == stop_at:
            raise KeyboardInterrupt

    monkeypatch.setattr(Fitting, "_save", save_then_stop)
    assert "--resume" in project.pipe("run", "--output", "cut", status=130).stderr
    assert "unfinished run" in project.refusal("run", "--output", "cut")
    resumed = project.json("run", "--output", "cut", "--resume")
    assert [entry["loss"] for entry in resumed["history"]] == [entry["loss"] for entry in whole["history"]]
    np.testing.assert_equal(weights("cut"), weights("whole"))


@pytest.mark.parametrize("dropping", [[], [{"filter": "height(image) != 11"}]], ids=["counted", "bounded"])
def test_a_resumed_run_reads_nothing_before_its_place(project, monkeypatch, opened, dropping):
    options = {"target": "label", "epochs": 1, "checkpoint_every": 3, "model": "linear", "class_weight": "balanced"}
    steps = ["decode", *dropping, {"resize": 4}, "shuffle", {"batch": 3}]
    train(project, project.photos(17), *steps, train=options, runtime={"store": False}, output="whole")
    batches = [batch["path"] for batch in pipeline_cli.load("pipe.yaml").loader()]
    save = Fitting._save

    def save_then_stop(self):
        save(self)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Fitting, "_save", save_then_stop)
        project.pipe("run", "--output", "cut", status=130)
    opened.clear()
    monkeypatch.setenv("PIPE_THREADS", "1")
    assert "with 0 epochs done" in project.pipe("run", "--output", "cut", "--resume").stderr
    due = [os.path.basename(path).decode() for path in np.concatenate(batches[3:])]
    assert [name for path in opened if (name := os.path.basename(path)) != "1.png" or not dropping][: len(due)] == due
    np.testing.assert_equal(weights("cut"), weights("whole"))


def test_averaged_weights_are_saved_scored_and_resumed(project):
    def run(output, epochs, **args):
        optimizer = {"name": "sgd", "learning_rate": 0.5, "args": args}
        options = SPECIES | {"model": "linear", "epochs": epochs, "optimizer": optimizer}
        spec = project.spec(PENGUINS, {"batch": 400}, split=HOLD_OUT, train=options)
        return project.json("run", spec, "--output", output, "--resume"), weights(output)[0]

    steps = [run("plain", epochs)[1] for epochs in (1, 2, 3)]
    run("averaged", 2, use_ema=True, ema_momentum=0.5)
    metrics, averaged = run("averaged", 3, use_ema=True, ema_momentum=0.5)
    np.testing.assert_allclose(averaged, steps[0] / 4 + steps[1] / 4 + steps[2] / 2, atol=1e-6)
    assert metrics["history"][-1]["val_loss"] == pytest.approx(metrics["validation"]["loss"])


def test_resuming_keeps_the_runs_own_features_and_types(project, monkeypatch):
    project.write("a.csv", "x,z,y\n" + "".join(f"{n % 5},{n % 3}.5,{'ab'[n % 2]}\n" for n in range(20)))
    project.spec({"type": "csv", "path": "a.csv"}, train={"target": "y", "epochs": 2})
    with monkeypatch.context() as earlier:
        # As a release that inferred otherwise would have done.
        earlier.setattr("pipeline_cli.learning.supervision.features._defaults", lambda *_: Features(["x"]))
        earlier.setattr("pipeline_cli.sources.csv.source.DelimitedSource._text_columns", lambda _: ["x"])
        earlier.setenv("PIPE_CACHE_DIR", "earlier")
        project.pipe("run", "--output", "whole")
        project.pipe("run", "--output", "cut", "--set", "train.epochs=1")
    project.pipe("run", "--output", "cut", "--resume")
    np.testing.assert_equal(weights("cut"), weights("whole"))


def test_resuming_allows_more_epochs_and_no_other_change(project):
    project.write("a.csv", "x,y\n1,a\n2,b\n")
    first = train(project, {"type": "csv", "path": "a.csv"}, train={"target": "y", "epochs": 1})
    resume = ("run", "--output", "run", "--resume")
    assert "finished run" in project.refusal(*resume[:3])
    assert project.json(*resume) == first == json.loads((project.root / "run/metrics.json").read_text())
    assert "seed was 0, and is 1" in project.refusal(*resume, "--set", "seed=1")
    project.write("a.csv", "x,y\n1,a\n3,b\n")
    assert "changed: a.csv" in project.refusal(*resume)
    project.write("a.csv", "x,y\n1,a\n2,b\n")
    assert project.json(*resume, "--set", "train.epochs=2")["history"][:-1] == first["history"]
    project.write("mine/notes.txt", "")
    assert "run-exists" in project.refusal("run", "--output", "mine", "--resume")


def test_a_run_says_what_it_leaves_out_and_where_it_shuffles(project):
    project.write("a.csv", "Id,x,y\n" + "".join(f"{n},{n % 5},{'ab'[n % 2]}\n" for n in range(20)))
    project.write("steps.py", "def same(batch):\n    return {'x': batch['x']}\n")
    source, options = {"type": "csv", "path": "a.csv"}, {"target": "y", "epochs": 1, "model": "linear"}
    said = project.pipe("run", project.spec(source, train=options), "--output", "a").stderr
    assert "'Id' is left out, since it numbers the rows. To use it, list it under `features`." in said
    assert "train is shuffled." in said
    project.spec(source, {"batch": 4}, {"map": {"function": "steps:same"}}, train=options | {"features": ["Id", "x"]})
    said = project.pipe("run", "--output", "b").stderr
    assert "shuffled after the function" in said and "left out" not in said


@pytest.mark.parametrize(("in_data", "in_spec"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_a_class_weight_finds_its_class_in_either_unicode_form(project, in_data, in_spec):
    source = inline(x=[0.5] * 40, y=[unicodedata.normalize(in_data, "été")] * 4 + ["usual"] * 36)
    options = {"target": "y", "epochs": 8, "optimizer": {"learning_rate": 0.1}, "model": "linear"}
    options["class_weight"] = {unicodedata.normalize(in_spec, "été"): 100}
    assert train(project, source, train=options)["history"][-1]["accuracy"] == pytest.approx(0.1)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_saved_scale_of_one_in_255_is_the_default_except_for_uint16(project, dtype):
    project.photos(4, (4, 4))
    decode, options = {"decode": {"dtype": dtype}}, {"target": "label", "epochs": 1, "model": "linear"}
    train(project, PHOTOS, decode, {"rescale": 1 / 255}, train=options)
    project.spec(PHOTOS, decode, "rescale", train=options | {"epochs": 2})
    resume = ("run", "--output", "run", "--resume")
    assert "rescale.scale" in project.refusal(*resume, "--set", "transforms.rescale=0.5")
    if dtype == "uint16":
        assert "rescale.scale" in project.refusal(*resume)
    else:
        assert len(project.json(*resume)["history"]) == 2


@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_table_that_is_replaced_after_planning_stops_the_run(project, monkeypatch, is_zipped):
    path, fingerprint = project.write("a.csv", "x,y\n1,a\n2,b\n"), provenance.fingerprint_data
    source = {"type": "csv", "path": "a.csv"}
    project.spec({"type": "zip", "sources": [inline(z=[1, 2]), source]} if is_zipped else source, train={"target": "y"})
    monkeypatch.setattr(
        "pipeline_cli.learning.training.training.fingerprint_data",
        lambda *given: path.write_text("x,y\n5,b\n66,a\n") and fingerprint(*given),
    )
    [found] = project.json("run", "--output", "run", status=1)["diagnostics"]
    assert (found["code"], found["file"], (project.root / "run").exists()) == ("changed-file", "a.csv", False)
