"""A learner of a plugin's own goes through every command that Keras does, and scores agree between the two."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from harness import PENGUINS

from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.learning.learners.keras.objective import TENSOR_OPS
from pipeline_cli.learning.scoring.totals import Totals
from pipeline_cli.learning.tasks.base import Target
from pipeline_cli.learning.tasks.classification import Classification
from pipeline_cli.learning.tasks.regression import Regression

PLUGIN = '''
from typing import Literal

import numpy as np

from pipeline_cli.compiler.spec.models import Model
from pipeline_cli.learning.learner import Learner, TrainedModel, Training
from pipeline_cli.learning.scoring.totals import Totals


class Descent(Model):
    """A line, fitted by gradient descent."""

    learner = "numpy"
    type: Literal["descent"]
    rate: float = 0.1


def matrix(features):
    return np.column_stack([np.ones(len(features["flipper_length_mm"])), features["flipper_length_mm"]])


class Line(TrainedModel):
    def __init__(self, weights, tasks):
        self.weights, self.tasks = weights, tasks

    def predict(self, features):
        return {self.tasks[0].field: (matrix(features) @ self.weights)[:, None].astype(np.float32)}

    def save(self, path):
        np.savetxt(path, self.weights)


class LineTraining(Training):
    model_name, parameters = "descent", 2

    def __init__(self, data, train):
        self.data, self.train, self.weights, self.history = data, train, np.zeros(2), []

    def restore(self, checkpoint):
        with np.load(checkpoint, allow_pickle=True) as saved:
            self.weights, self.history = saved["weights"], list(saved["history"])

    def fit(self, checkpoint, watcher, saved):
        for epoch in range(len(self.history), self.train.epochs):
            totals, model = Totals(self.data.tasks), Line(self.weights, self.data.tasks)
            for features, targets in self.data.batches("train", epoch):
                totals.add(targets, model.predict(features))
                errors = matrix(features) @ self.weights - targets["body_mass_g"]
                self.weights -= self.train.model.rate * errors @ matrix(features) / len(errors)
            self.history.append({"epoch": epoch + 1, **totals.results(), "seconds": 1, "input_wait_seconds": 0})
            np.savez(checkpoint, weights=self.weights, history=self.history)
            saved()
            watcher.finished_epoch(self.history[-1])
        return Line(self.weights, self.data.tasks)


class NumPyLearner(Learner):
    name, model_file = "numpy", "model.txt"

    def prepare(self, data):
        return LineTraining(data, self.document.train)

    def load(self, path, tasks):
        return Line(np.loadtxt(path), tasks)


MODELS, LEARNERS = [Descent], [NumPyLearner]
'''
SESSION = """
import json, sys
from typer.testing import CliRunner
from pipeline_cli.cli import app

results = []
for command in sys.argv[1:]:
    result = CliRunner().invoke(app, [*command.split(), "--format", "json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert not {"tensorflow", "keras"} & sys.modules.keys(), command
    results.append(json.loads(result.stdout))
print(json.dumps(results))
"""


def test_a_numpy_learner_trains_resumes_scores_and_tunes_without_tensorflow(project):
    project.write("line_learner.py", PLUGIN)
    project.write("line_learner-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: line-learner\nVersion: 1\n")
    project.write("line_learner-1.dist-info/entry_points.txt", "[pipeline_cli.plugins]\nline = line_learner\n")
    project.write("new.csv", "flipper_length_mm\n180\n230\n")
    project.spec(
        PENGUINS,
        {"filter": "not isnan(body_mass_g)"},
        split={"train": 0.6, "validation": 0.2, "test": 0.2},
        train={"target": "body_mass_g", "features": "flipper_length_mm", "model": "descent", "metrics": "r2"},
        tune={"trials": 2, "space": {"train.model.rate": [1e-6, 0.1]}},
    )
    commands = [
        "run --output whole --folds 2",
        "run --output parts --set train.epochs=4",
        "run --output parts --resume",
        "evaluate parts",
        "predict parts new.csv --output said.csv",
        "tune --output search",
    ]
    done = subprocess.run([sys.executable, "-c", SESSION, *commands], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    whole, _, resumed, evaluated, predicted, search = json.loads(done.stdout)
    assert resumed["history"] == whole["history"] and resumed["test"] == whole["test"] == evaluated["test"]
    low, high = whole["interval"]["test"]["r2"]
    assert whole["baseline"]["test"]["r2"] <= 0 < low < whole["test"]["r2"] < high
    assert len(whole["folds"]) == 2 and whole["validation"]["r2"] > 0.7
    assert predicted["predicted"] == 2 and search["best"]["values"] == {"train.model.rate": 0.1}
    assert "descent" in (project.root / "whole/report.html").read_text()


@pytest.mark.parametrize("loss", ["mse", "mae", "mape", "msle", "huber", "log_cosh", "dice", "binary_crossentropy"])
def test_a_loss_in_numpy_is_that_of_the_training_step(loss):
    random = np.random.default_rng(0)
    if loss in ("dice", "binary_crossentropy"):
        task = Classification("y", TargetOptions(loss=loss), Target(["a", "b"]))
        targets, outputs = random.integers(0, 2, 50), random.dirichlet([0.1, 0.1], 50).astype(np.float32)
    else:
        task = Regression("y", TargetOptions(loss=loss), Target(mean=[1.0, 2.0], deviation=[0.5, 3.0]))
        targets, outputs = random.normal(1, 2, (2, 50, 2)).astype(np.float32)
    totals = Totals([task])
    totals.add({"y": targets}, {"y": outputs})
    in_graph = task.losses(tf.constant(targets), tf.constant(outputs), TENSOR_OPS)
    assert totals.results()["loss"] == pytest.approx(float(np.mean(in_graph)), rel=1e-5)
