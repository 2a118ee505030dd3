"""LightGBM as a learner. It is imported only once one is made."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline_cli.compiler.spec.document import Document
from pipeline_cli.learning.learner import Learner, TrainedModel, Training
from pipeline_cli.learning.tasks.base import Task
from pipeline_cli.learning.training_data import TrainingData

if TYPE_CHECKING:
    from pipeline_cli.adapters.tensorflow.cluster.team import Team


class TreesLearner(Learner):
    """Boosts trees on this machine's cores."""

    name = "trees"
    model_file = "model.txt"
    library = "LightGBM"
    extra = "trees"

    def __init__(self, document: Document, team: Team | None = None) -> None:
        super().__init__(document, team)
        self.require("this model")
        # OpenMP reads this as it is loaded. Its idle threads would spin, which is ruinous where cores are shared.
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")

    def prepare(self, data: TrainingData) -> Training:
        from pipeline_cli.learning.learners.trees.fitting import Boosting

        return Boosting(self.document, data)

    def load(self, path: Path, tasks: Sequence[Task]) -> TrainedModel:
        from pipeline_cli.learning.learners.trees.trained_model import TreesModel

        return TreesModel.load(path, tasks)

    @classmethod
    def is_installed(cls) -> bool:
        return importlib.util.find_spec("lightgbm") is not None


LEARNERS = (TreesLearner,)
