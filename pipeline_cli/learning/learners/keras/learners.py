"""Keras as a learner. TensorFlow is imported only once one is made."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.core.frameworks import has_tensorflow, import_tensorflow
from pipeline_cli.learning.learner import Learner, Loss, TrainedModel, Training
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.learning.tasks.scores import LearnerMetric, Score
from pipeline_cli.learning.training_data import TrainingData

if TYPE_CHECKING:
    from pipeline_cli.adapters.tensorflow.cluster.team import Team


class KerasLearner(Learner):
    """Trains neural networks on the devices of its `placement`."""

    name = "keras"
    model_file = "model.keras"
    uses_tensorflow = True
    library = "TensorFlow"
    extra = "tensorflow"

    def __init__(self, document: Document, team: Team | None = None) -> None:
        super().__init__(document, team)
        import_tensorflow("a Keras model")
        from pipeline_cli.adapters.tensorflow.devices import place

        self.placement = place(document.runtime, team=team)
        self.device_count = len(self.placement.devices)

    def prepare(self, data: TrainingData) -> Training:
        from pipeline_cli.learning.learners.keras.fitting.epochs import Fitting
        from pipeline_cli.learning.learners.keras.fitting.trainer import Trainer

        return Fitting(Trainer(data, self.placement))

    def load(self, path: Path, tasks: Sequence[Task]) -> TrainedModel:
        from pipeline_cli.learning.learners.keras.trained_model import KerasModel, load_network

        options = self.document.train.model if self.document.train else None
        return KerasModel(load_network(path, options), tasks, self.placement)

    @classmethod
    def is_installed(cls) -> bool:
        return has_tensorflow()

    @classmethod
    def loss(cls, name: str) -> Loss:
        import_tensorflow(f"the loss '{name}'")
        from pipeline_cli.learning.learners.keras.objective import numpy_loss

        return numpy_loss(name)

    @classmethod
    def score(cls, metric: LearnerMetric) -> Score:
        import_tensorflow("a metric of Keras")
        from pipeline_cli.learning.learners.keras.objective import KerasScore

        return KerasScore(metric)

    @classmethod
    def isolated(cls, *, in_cluster: bool) -> AbstractContextManager[None]:
        import_tensorflow("training this model")
        from pipeline_cli.learning.learners.keras.isolation import isolated_keras

        return isolated_keras(in_cluster=in_cluster)

    @classmethod
    def free_memory(cls) -> None:
        if keras := sys.modules.get("keras"):
            keras.backend.clear_session()


LEARNERS = (KerasLearner,)
