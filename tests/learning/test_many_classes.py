"""`auc` and `pr_auc` count each class's probabilities in bins, which must stay right and small for many classes."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from harness import CSV
from sklearn import metrics

import pipeline_cli
from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.learning.learner import ScoredBatch
from pipeline_cli.learning.scoring import ranges
from pipeline_cli.learning.tasks.base import Target
from pipeline_cli.learning.tasks.classification import Classification


def test_areas_over_many_classes_are_those_of_scikit_learn(project, monkeypatch):
    monkeypatch.setattr(ranges, "_RESAMPLES", 20)
    # Validation is one batch, with more probabilities than are binned at once.
    random, kinds = np.random.default_rng(0), np.arange(4400) % 40
    features = random.normal(size=(40, 3))[kinds] + random.normal(0, 0.5, (4400, 3))
    frame = pd.DataFrame(features, columns=list("abc")).assign(y=[f"c{kind:02}" for kind in kinds])
    frame[:400].to_csv("train.csv", index=False)
    frame[400:].to_csv("validation.csv", index=False)
    options = {"target": "y", "model": "linear", "epochs": 1, "metrics": ["auc", "pr_auc"]}
    source = CSV | {"path": {"train": "train.csv", "validation": "validation.csv"}}
    project.spec(source, train=options | {"optimizer": {"learning_rate": 0.3}})
    found = project.json("run", "--output", "run")["validation"]
    chances = pipeline_cli.load_run("run").predict(frame[400:], probabilities=True).filter(regex="^p_")
    truth = np.eye(40)[kinds[400:]]
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(truth, chances), abs=3e-4)
    # Probabilities in one bin count as ties, which lowers the average precision a little.
    assert found["pr_auc"] == pytest.approx(metrics.average_precision_score(truth, chances), rel=0.03)


def test_the_range_of_auc_on_1000_classes_is_as_released_in_little_memory(monkeypatch):
    monkeypatch.setattr(ranges, "_RESAMPLES", 40)
    # So that each group's totals are added up from several parts.
    monkeypatch.setattr("pipeline_cli.learning.scoring.totals._MOST_BYTES_WAITING", 1)
    task = Classification("y", TargetOptions(metrics=["auc"]), Target(list(map(str, range(1000)))))
    kinds = np.arange(600) * 7 % 200
    outputs = np.exp(np.random.default_rng(0).normal(size=(600, 1000)) + np.eye(1000)[kinds]).astype(np.float32)
    outputs /= outputs.sum(1, keepdims=True)
    auc = metrics.roc_auc_score(np.eye(200)[kinds], outputs[:, :200])
    tracemalloc.start()
    try:
        judge = ranges.Evaluator([task])
        for rows in np.split(np.arange(600), 2):
            judge.add(ScoredBatch(rows, {}, {"y": kinds[rows]}, {"y": outputs[rows]}, {}))
        interval = judge.finish({"auc": auc}).interval["auc"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # As commit 21bfa54 gave it.
    assert interval == pytest.approx((0.7500974266, 0.7837674344), abs=1e-9)
    # Every bin of every group would be 131 MB, and of every resample 164 MB more.
    assert peak < 80e6
