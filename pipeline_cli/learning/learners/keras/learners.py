"""Keras as a learner. TensorFlow is imported only once one is made."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.compiler.spec.models import Model
from pipeline_cli.core.frameworks import import_tensorflow
from pipeline_cli.learning.learner import Learner, TrainedModel
from pipeline_cli.learning.tasks.base import Task

if TYPE_CHECKING:
    from pipeline_cli.adapters.tensorflow.cluster.team import Team


class KerasLearner(Learner):
    """Trains neural networks on the devices of its `placement`."""

    name = "keras"
    model_file = "model.keras"
    uses_tensorflow = True

    def __init__(self, document: Document, team: Team | None = None) -> None:
        super().__init__(document, team)
        import_tensorflow()
        from pipeline_cli.adapters.tensorflow.devices import place

        self.placement = place(document.runtime, team=team)

    @classmethod
    def claims(cls, model: Model | None) -> bool:
        return True

    def load(self, path: Path, tasks: Sequence[Task]) -> TrainedModel:
        from pipeline_cli.learning.learners.keras.trained_model import KerasModel, load_network

        options = self.document.train.model if self.document.train else None
        return KerasModel(load_network(path, options), tasks, self.placement)


LEARNERS = (KerasLearner,)
