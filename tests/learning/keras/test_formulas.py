"""Each loss and metric that a spec can name has a formula in NumPy, which gives what Keras gives."""

import keras
import numpy as np
import pytest

from pipeline_cli.compiler.spec.targets import TargetOptions
from pipeline_cli.learning.learners.keras.names import CLASSES
from pipeline_cli.learning.learners.keras.objective import TENSOR_OPS
from pipeline_cli.learning.scoring.formulas import LOSSES, formula_for
from pipeline_cli.learning.scoring.numpy_ops import NUMPY_OPS
from pipeline_cli.learning.tasks.base import Target, registered_tasks
from pipeline_cli.learning.tasks.scores import LearnerMetric

RANDOM = np.random.default_rng(0)
# These need arguments, which a spec cannot give, or compare no target with an answer of any task.
UNUSABLE = """
    CTC Circle CategoricalGeneralizedCrossEntropy Accuracy IoU OneHotIoU Mean Sum
    PrecisionAtRecall RecallAtPrecision SensitivityAtSpecificity SpecificityAtSensitivity
""".split()


def classes(count):
    chances = RANDOM.dirichlet(np.ones(count), 60).astype(np.float32)
    return "classification", Target(list("abcdefgh"[:count])), RANDOM.integers(0, count, 60), chances


CASES = {
    "two classes": classes(2),
    "eight classes": classes(8),
    "tags": ("multilabel", Target(list("abc")), *np.float32([RANDOM.random((60, 3)) > 0.6, RANDOM.random((60, 3))])),
    "amounts": ("regression", Target(mean=[2.0] * 3, deviation=[3.0] * 3), *np.float32(RANDOM.gamma(2, 2, (2, 60, 3)))),
}


def tasks_with_each(family, case):
    name, target = CASES[case][:2]
    for option in sorted({*CLASSES[family].split()} - {*UNUSABLE}):
        options = TargetOptions(**({"loss": option} if family == "losses" else {"metrics": [option]}))
        task = registered_tasks.by_name[name]("y", options, target)
        if not any(task.unsuitable_options(target.classes)):
            yield option, task


@pytest.mark.parametrize("case", CASES)
def test_losses(case):
    targets, outputs = CASES[case][2:]
    for name, task in tasks_with_each("losses", case):
        assert name in LOSSES
        expected = task.losses(*map(keras.ops.convert_to_tensor, (targets, outputs)), TENSOR_OPS)
        np.testing.assert_allclose(task.losses(targets, outputs, NUMPY_OPS), expected, 1e-4, 1e-6, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_metrics(case):
    targets, outputs = CASES[case][2:]
    for name, task in tasks_with_each("metrics", case):
        if isinstance(metric := task.score(name), LearnerMetric):
            score, own = formula_for(metric), getattr(keras.metrics, metric.name)(**metric.arguments)
            assert score, name
            totals = [np.zeros(shape) for shape in score.shapes]
            for rows in (slice(25), slice(25, None)):
                score.add(totals, targets[rows], outputs[rows], NUMPY_OPS)
            expected = own(*metric.shaping(*map(keras.ops.convert_to_tensor, (targets, outputs)), TENSOR_OPS))
            assert score.result(totals) == pytest.approx(float(expected), rel=1e-4), name
