"""What a run minimises, how it steps and what it keeps, against NumPy, scikit-learn and a plain Keras fit.

A run with a learning rate of 0 never leaves its first weights. So its training loss can be worked out from its
predictions, and its saved model is where another run with the same seed starts.
"""

import keras
import numpy as np
import pandas as pd
import pytest
from harness import MASK, MASKED, noise, read_csv, weights
from scipy import stats
from sklearn import metrics
from sklearn.utils.class_weight import compute_sample_weight

import pipeline_cli

STILL = {"epochs": 1, "optimizer": {"name": "sgd", "learning_rate": 0}}
LINEAR = {"model": "linear", "features": ["a", "b"]}
KINDS = ["x", "y", "z"]
TAGS = ["cat", "dog"]


def table(count, seed, shift=0.0):
    """The features `a` and `b`, a weight `w`, and noisy targets of each kind. A `shift` makes rare labels commoner."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(count, 2)).round(3)
    first, second = (features + random.normal(shift, 0.7, features.shape)).T
    return pd.DataFrame(
        {
            "a": features[:, 0],
            "b": features[:, 1],
            "w": random.integers(1, 6, count),
            "kind": np.array(KINDS)[np.digitize(first, [0.3, 1.2])],
            "rare": np.where(first > 1.2, "yes", "no"),
            "usual": np.where(second > 0, "yes", "no"),
            "tags": ["|".join(np.compress(has, TAGS)) for has in zip(first > 1.2, second > -0.8, strict=True)],
            "mass": (500 + 80 * second).round(1),
        }
    )


def write_spec(project, splits, *steps, **rest):
    for split, frame in splits.items():
        frame.to_csv(f"{split}.csv", index=False)
    project.spec({"type": "csv", "path": {split: f"{split}.csv" for split in splits}}, *steps, **rest)


def standardised(frame, train):
    return {name: ((frame[name] - train[name].mean()) / train[name].std(ddof=0)).to_numpy("float32") for name in "ab"}


def has_tags(cells):
    return cells.str.get_dummies().reindex(columns=TAGS, fill_value=0).to_numpy()


def best_f1(truth, chances):
    precision, recall, _ = metrics.precision_recall_curve(truth, chances)
    return np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))


def test_weights_smoothing_and_penalties_count_in_training_and_in_no_score(project):
    splits = {"train": table(90, 0), "validation": table(2000, 1, shift=0.5), "test": table(50, 2, shift=-0.5)}
    targets = {
        "kind": {"class_weight": "balanced", "label_smoothing": 0.3},
        "tags": {"class_weight": "balanced", "label_smoothing": 0.2, "separator": "|", "loss_weight": 0.5},
        "mass": {"loss_weight": 3},
    }
    options = LINEAR | STILL | {"target": targets, "weight": "w", "model": {"type": "linear", "l2": 0.05}}
    # The last batch is smaller than the others.
    write_spec(project, splits, {"batch": 40}, train=options)
    found = project.json("run", "--output", "run")
    train, model = splits["train"], keras.models.load_model("run/model.keras")

    def losses(frame, outputs, *, training=False):
        kinds, tags = np.eye(3)[frame["kind"].map(KINDS.index)], has_tags(frame["tags"])
        kind_weights = tag_weights = 1
        if training:
            kind_weights = compute_sample_weight("balanced", frame["kind"])
            tag_weights = np.where(tags, (1 - tags).sum(0) / tags.sum(0), 1)
            kinds, tags = 0.7 * kinds + 0.3 / 3, 0.8 * tags + 0.2 / 2
        of_kind = -(kinds * np.log(outputs["kind"])).sum(1) * kind_weights
        of_tags = -((tags * np.log(outputs["tags"]) + (1 - tags) * np.log1p(-outputs["tags"])) * tag_weights).mean(1)
        of_mass = ((frame["mass"] - np.ravel(outputs["mass"])) / train["mass"].std(ddof=0)) ** 2
        return of_kind + 0.5 * of_tags + 3 * of_mass

    def outputs_for(frame):
        return {name: values.numpy() for name, values in model(standardised(frame, train)).items()}

    penalty = 0.05 * sum((kernel**2).sum() for kernel in model.get_weights() if kernel.ndim == 2)
    weighted = np.average(losses(train, outputs_for(train), training=True), weights=train["w"])
    assert found["history"][0]["loss"] == pytest.approx(weighted + penalty, rel=1e-5)

    blind = {
        "kind": train["kind"].value_counts(normalize=True)[KINDS].to_numpy(),
        "tags": has_tags(train["tags"]).mean(0),
        "mass": train["mass"].mean(),
    }
    for split in ("validation", "test"):
        frame = splits[split]
        assert found[split]["loss"] == pytest.approx(losses(frame, outputs_for(frame)).mean(), rel=1e-5)
        assert found["baseline"][split]["loss"] == pytest.approx(losses(frame, blind).mean(), rel=1e-5)

    errors = np.abs(splits["validation"]["mass"] - outputs_for(splits["validation"])["mass"][:, 0])
    normal = stats.norm.interval(0.95, errors.mean(), errors.sem())
    assert np.ptp(found["interval"]["validation"]["mass/mae"]) == pytest.approx(np.ptp(normal), rel=0.1)


def test_a_run_ends_with_the_weights_of_a_plain_keras_fit(project):
    train = table(60, 0)
    rule = {"momentum": 0.8, "clipnorm": 0.4, "weight_decay": 0.01}
    optimizer = {"name": "sgd", "learning_rate": 0.5, "schedule": "cosine", "warmup_steps": 2, **rule}
    options = LINEAR | {"target": "kind", "class_weight": "balanced", "model": {"type": "linear", "l2": 0.1}}
    # With one batch to an epoch, the order of the records does not matter.
    write_spec(project, {"train": train}, {"batch": 60}, train=options | STILL)
    project.pipe("run", "--output", "start")
    write_spec(project, {"train": train}, {"batch": 60}, train=options | {"epochs": 8, "optimizer": optimizer})
    history = project.json("run", "--output", "run")["history"]

    layer = keras.layers.Dense(3, "softmax", kernel_regularizer=keras.regularizers.L2(0.1))
    plain = keras.Sequential([keras.Input((2,)), layer])
    plain.set_weights(weights("start"))
    schedule = keras.optimizers.schedules.CosineDecay(0.0, 6, warmup_target=0.5, warmup_steps=2)
    plain.compile(keras.optimizers.SGD(schedule, **rule), "sparse_categorical_crossentropy")
    features, kinds = np.stack(list(standardised(train, train).values()), 1), train["kind"].map(KINDS.index).to_numpy()
    balanced = compute_sample_weight("balanced", kinds)
    fitted = plain.fit(features, kinds, sample_weight=balanced, batch_size=60, epochs=8, verbose=0)

    assert [entry["loss"] for entry in history] == pytest.approx(fitted.history["loss"], rel=1e-4)
    for found, wanted in zip(weights("run"), plain.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_dropout_acts_in_training_and_not_in_validation(project):
    splits = {"train": table(4000, 0), "validation": table(50, 1)}
    model = {"type": "layers", "layers": [{"Dropout": 0.5}]}
    write_spec(project, splits, {"batch": 1000}, train=LINEAR | STILL | {"target": "mass", "model": model})
    [epoch] = project.json("run", "--output", "run")["history"]
    train, kernel = splits["train"], weights("run")[0][:, 0]

    def without_dropout(frame):
        said = np.stack(list(standardised(frame, train).values()), 1) @ kernel
        return metrics.mean_squared_error((frame["mass"] - train["mass"].mean()) / train["mass"].std(ddof=0), said)

    assert epoch["val_loss"] == pytest.approx(without_dropout(splits["validation"]), rel=1e-4)
    # Each feature is dropped or doubled, which adds its variance of 1, times its squared weight, to the squared error.
    assert epoch["loss"] - without_dropout(train) == pytest.approx((kernel**2).sum(), rel=0.25)


@pytest.mark.parametrize("loss", ["categorical_crossentropy", "dice"])
def test_the_loss_of_a_mask_leaves_out_unlabelled_pixels(project, loss):
    images = np.array([noise(6, 6, seed=number) for number in range(4)])
    masks = np.digitize(images[..., 0], [150, 220]).astype(np.uint8)
    for number, (image, mask) in enumerate(zip(images, masks, strict=True)):
        mask[:number] = 255
        project.image(f"images/{number}.png", image)
        project.image(f"masks/{number}.png", mask)
    model = {"type": "layers", "layers": [{"Conv2D": {"filters": 4, "kernel_size": 1}}]}
    options = {"target": "mask", "ignore_class": 255, "class_weight": "balanced", "loss": loss, "model": model}
    project.spec(MASKED, "decode", MASK, {"resize": 6}, train=STILL | options)
    found = project.json("run", "--output", "run")["history"][0]["loss"]

    chances, is_labelled = keras.models.load_model("run/model.keras")({"image": images}).numpy(), masks != 255
    balanced = is_labelled.sum() / (3 * np.bincount(masks[is_labelled]))
    wanted = []
    for mask, output, labelled in zip(masks, chances, is_labelled, strict=True):
        truth, said = np.eye(3)[mask[labelled]], output[labelled]
        if loss == "dice":
            overlaps = (2 * (truth * said).sum(0) + 1) / ((truth + said).sum(0) + 1)
            wanted.append(np.average(1 - overlaps, weights=balanced))
        else:
            wanted.append(-(truth * np.log(said) * balanced).sum(1).mean())
    assert found == pytest.approx(np.mean(wanted), rel=1e-4)


@pytest.mark.parametrize("chosen_on", ["validation", "train"])
def test_thresholds_are_chosen_without_a_look_at_test(project, chosen_on):
    # Each split has its own share of each label, and so its own best thresholds.
    splits = {"train": table(200, 0), "validation": table(200, 1, shift=0.6), "test": table(200, 2, shift=1.5)}
    if chosen_on == "train":
        del splits["validation"]
    targets = {
        "rare": {"threshold": "auto"},
        "tags": {"threshold": "auto", "separator": "|"},
        "usual": {"threshold": 0.2, "metrics": ["recall"]},
    }
    write_spec(project, splits, train=LINEAR | {"target": targets, "epochs": 3, "optimizer": {"learning_rate": 0.1}})
    scores, run = project.json("run", "--output", "run")["test"], pipeline_cli.load_run("run")

    def shortfalls(frame):
        """For the rare class and each tag, how far the F1 of the predictions is below that of the best threshold."""
        said = run.predict(frame, probabilities=True)
        truths = [frame["rare"] == "yes", *has_tags(frame["tags"]).T]
        given = [said["rare"] == "yes", *has_tags(said["tags"]).T]
        chances = said[["rare_p_yes", "tags_p_cat", "tags_p_dog"]].to_numpy().T
        return np.array(list(map(best_f1, truths, chances))) - list(map(metrics.f1_score, truths, given))

    assert shortfalls(splits[chosen_on]) == pytest.approx([0, 0, 0], abs=1e-9)
    assert (shortfalls(splits["test"]) > 0.005).all()

    said = run.predict(splits["test"], probabilities=True)
    is_given = said["usual_p_yes"] >= 0.2
    assert ((said["usual"] == "yes") == is_given).all() and (said["usual_p_yes"][is_given] < 0.5).any()
    assert scores["usual/recall"] == pytest.approx(metrics.recall_score(splits["test"]["usual"] == "yes", is_given))


def test_early_stopping_keeps_the_best_f1_also_across_a_resume(project):
    validation = table(200, 1)
    options = {"target": "kind", "metrics": ["f1"], "epochs": 30, "early_stopping": {"monitor": "f1", "patience": 3}}
    optimizer = {"name": "sgd", "learning_rate": 1.0}
    write_spec(
        project, {"train": table(100, 0), "validation": validation}, train=LINEAR | options | {"optimizer": optimizer}
    )
    whole = project.json("run", "--output", "run")
    scores = [entry["val_f1"] for entry in whole["history"]]
    best = int(np.argmax(scores)) + 1
    assert 1 < best == whole["best_epoch"] == len(scores) - 3
    said = pipeline_cli.load_run("run").predict(validation)["prediction"]
    assert metrics.f1_score(validation["kind"], said, average="macro") == pytest.approx(max(scores))

    project.pipe("run", "--output", "cut", "--set", f"train.epochs={best}")
    assert project.json("run", "--output", "cut", "--resume")["best_epoch"] == best
    np.testing.assert_equal(weights("cut"), weights("run"))


def test_a_gain_below_min_delta_is_no_improvement(project):
    options = {"target": "mass", "epochs": 30, "early_stopping": {"patience": 1, "min_delta": 0.02}}
    optimizer = {"name": "sgd", "learning_rate": 0.1}
    splits = {"train": table(30, 0), "validation": table(100, 1)}
    write_spec(project, splits, train=LINEAR | options | {"optimizer": optimizer})
    found = project.json("run", "--output", "run")
    *gains, last_gain = -np.diff([entry["val_loss"] for entry in found["history"]])
    assert 0 < last_gain < 0.02 < min(gains) and found["best_epoch"] == len(found["history"]) - 1


def test_fine_tuning_goes_at_its_own_rate(project):
    project.fixture("jobs/pretrained")
    tuning = "train.model.fine_tune={after: 1, learning_rate: 0}"
    history = project.json("run", "spec.yaml", "--output", "tuned", "--set", tuning)["history"]
    first, *later = (entry["val_loss"] for entry in history)
    assert later == pytest.approx([first, first], rel=1e-4) and first != pytest.approx(np.log(2), rel=1e-3)


def test_a_search_takes_the_trial_with_the_best_f1_at_its_own_threshold(project):
    validation = table(200, 1)
    options = LINEAR | {"target": "rare", "threshold": "auto", "metrics": ["f1"], "epochs": 3}
    tune = {"trials": 2, "metric": "f1", "space": {"train.features": [["b"], ["a"]]}}
    optimizer = {"learning_rate": 0.1}
    splits = {"train": table(200, 0), "validation": validation}
    write_spec(project, splits, train=options | {"optimizer": optimizer}, tune=tune)
    found = project.json("tune", "--output", "out")
    assert found["best"]["values"] == {"train.features": ["a"]}
    chances = pipeline_cli.load_run("out/best").predict(validation, probabilities=True)["p_yes"]
    assert found["trials"][1]["validation"]["f1"] == pytest.approx(best_f1(validation["rare"] == "yes", chances))


def test_a_fold_knows_no_category_that_only_its_held_out_records_have(project):
    train = table(20, 0).assign(code=[f"c{number}" for number in range(20)])
    write_spec(project, {"train": train}, train=LINEAR | {"target": "mass", "features": ["code"], "epochs": 1})
    project.pipe("run", "--folds", 2, "--output", "run")
    # Each record has a code of its own, so a fold's model cannot tell the records that it is scored on apart.
    said = pd.DataFrame(read_csv("run/out_of_fold.csv"))
    assert said.groupby("fold")["prediction"].nunique().tolist() == [1, 1]
