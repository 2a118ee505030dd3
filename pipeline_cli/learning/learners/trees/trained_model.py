"""The trees of a run, as one LightGBM model with a sum for each class, tag or number of its targets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.core.threads import thread_count
from pipeline_cli.learning.learner import Contributions, TrainedModel
from pipeline_cli.learning.learners.trees.columns import Columns, Feature
from pipeline_cli.learning.learners.trees.model_text import details_of, model_text
from pipeline_cli.learning.learners.trees.objectives import LINKS
from pipeline_cli.learning.tasks.base import Task

# Trees times records, for one call of LightGBM: about 20 ms. More are shared among threads.
_VISITS_PER_CALL = 500_000
_VISITS_PER_EXPLANATION = 50  # that take as long as one tree's contributions to one record
# By link, the objective with which LightGBM by itself gives the outputs of a model that has one target.
_OBJECTIVES = {
    "exp": "poisson",
    "two classes": "binary sigmoid:1",
    "softmax": "multiclass num_class:{}",
    "sigmoid": "multiclassova num_class:{} sigmoid:1",
}


@dataclass(frozen=True)
class Head:
    """Which of the model's sums are one target's, and the link that makes outputs of them. Model files hold this."""

    link: str
    start: int
    stop: int


class TreesModel(TrainedModel):
    """`text` is the content of its file."""

    records_at_once = 8192

    def __init__(self, text: str, tasks: Sequence[Task]) -> None:
        """Raises ValueError if the text is damaged."""
        details = details_of(text)
        self.text, self.tasks = text, tasks
        self.columns = Columns([Feature.restored(feature) for feature in details["features"]])
        self.heads = {task.field: Head(**details["targets"][task.field]) for task in tasks}
        self.shapes = {feature.name: feature.shape for feature in self.columns.features}
        self._booster = lightgbm.Booster(model_str=text)
        self._trees, self.sums = self._booster.num_trees(), self._booster.num_model_per_iteration()

    @classmethod
    def of(
        cls, trees: Sequence[Sequence[str]], columns: Columns, heads: Mapping[str, Head], tasks: Sequence[Task]
    ) -> TreesModel:
        """`trees` has a list for each sum."""
        links = [head.link for head in heads.values()]
        objective = _OBJECTIVES.get(links[0]) if len(links) == 1 else None
        if objective == "poisson" and len(trees) > 1:
            objective = None
        details = {
            "features": [feature.stored() for feature in columns.features],
            "targets": {name: asdict(head) for name, head in heads.items()},
        }
        return cls(model_text(trees, columns.width, objective and objective.format(len(trees)), details), tasks)

    @classmethod
    def load(cls, path: Path, tasks: Sequence[Task]) -> TreesModel:
        try:
            return cls(path.read_text(encoding="utf-8"), tasks)
        except (OSError, ValueError, KeyError) as error:
            raise refusal("bad-run", f"this model cannot be read: {error}", path) from None

    def save(self, path: Path) -> None:
        path.write_bytes(self.text.encode())

    def predict(self, features: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        sums = self._run(features, 1, raw_score=True)
        outputs = {name: LINKS[head.link](sums[:, head.start : head.stop]) for name, head in self.heads.items()}
        return {it.field: it.from_units(outputs[it.field], features).astype(np.float32) for it in self.tasks}

    def contributions(self, features: Mapping[str, np.ndarray]) -> dict[str, Contributions]:
        found = self._run(features, _VISITS_PER_EXPLANATION, pred_contrib=True)
        found = found.reshape(len(found), self.sums, self.columns.width + 1)
        by_feature = np.stack([found[..., place].sum(-1) for place in self.columns.places.values()])
        explained = {}
        for task in self.tasks:
            head = self.heads[task.field]
            base, parts = found[:, head.start : head.stop, -1], by_feature[..., head.start : head.stop]
            if head.link == "two classes":
                base, parts = base * [-1, 1], parts * [-1, 1]
            elif head.link in ("exp", "expm1"):
                # The parts of a logarithm become shares of the distance from the base, and keep their signs.
                moved = parts.sum(0)
                stretch = np.divide(np.expm1(moved), moved, out=np.ones_like(moved), where=moved != 0)
                base, parts = LINKS[head.link](base), parts * stretch * np.exp(base)
            if task.unit_fields:
                level, scale = (features[name] for name in task.unit_fields)
                base, parts = level + base * scale[:, None], parts * scale[:, None]
            if task.target.never_negative:
                # So that they still add up to a forecast that is held at zero.
                base = np.maximum(base, -parts.sum(0))
            explained[task.field] = Contributions(base, dict(zip(self.columns.places, parts, strict=True)))
        return explained

    def _run(self, features: Mapping[str, np.ndarray], visits: int, **options: Any) -> np.ndarray:
        """A row for each record. `visits` is the cost of one tree for one record."""
        if message := self.shape_mismatch(features):
            raise refusal("shape-mismatch", message)
        matrix, size = self.columns.matrix(features), _VISITS_PER_CALL // (self._trees * visits) + 1

        def run(start: int) -> np.ndarray:
            # LightGBM's count of threads is one for the whole process, so calls side by side must agree on it.
            part = matrix[start : start + size]
            return np.reshape(self._booster.predict(part, num_threads=1, **options), (len(part), -1))

        if len(matrix) <= size:
            return run(0)
        with ThreadPoolExecutor(thread_count()) as pool:
            return np.concatenate(list(pool.map(run, range(0, len(matrix), size))))
