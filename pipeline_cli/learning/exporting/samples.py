"""Records as a run's model takes them, to check, calibrate and score an exported file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pipeline_cli.core.fields import Field
from pipeline_cli.engine.engine import Engine
from pipeline_cli.learning.padding import paddings_to_trim, trimmed
from pipeline_cli.learning.predicting.predictor import Predictor
from pipeline_cli.learning.supervision.examples import Examples
from pipeline_cli.steps.blocks import Record, elements

# A batch, by the names of fields, or of a file's own inputs or outputs.
Arrays = dict[str, np.ndarray]
_MADE_UP_SIZE = 32  # of a dimension that varies


def held_out_split(engine: Engine) -> str:
    """The split to check a file on: validation, or else test, or else train."""
    return next(name for name in ("validation", "test", "train") if name in engine.planner.rows)


def batches(predictor: Predictor, engine: Engine, split: str) -> Iterator[tuple[Arrays, Record]]:
    """The features and the targets. Train comes shuffled."""
    plan = engine.resolved_plan(lambda name: predictor.supervision.plan(engine.planner, name, training=True), split)
    examples = Examples.from_plan(engine, predictor.supervision, plan)
    paddings = paddings_to_trim(predictor.spec.document, examples.features)
    for batch in elements(engine.program(plan).blocks()):
        features, targets = examples.for_model(batch, np)
        yield trimmed(features, paddings), targets


def first_records(predictor: Predictor, engine: Engine, split: str, most: int) -> list[Arrays]:
    """Each is a batch of one."""
    records: list[Arrays] = []
    for features, _ in batches(predictor, engine, split):
        records += one_by_one(features)[: most - len(records)]
        if len(records) == most:
            break
    return records


def one_by_one(batch: Arrays) -> list[Arrays]:
    count = len(next(iter(batch.values())))
    return [{name: values[row : row + 1] for name, values in batch.items()} for row in range(count)]


def together(batches: list[Arrays]) -> Arrays:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def made_up_records(fields: Mapping[str, Field], count: int) -> list[Arrays]:
    """Random records of the right types, for a run whose data has gone."""
    random = np.random.default_rng(0)

    def values(field: Field) -> Any:
        shape = (count, *(size or _MADE_UP_SIZE for size in field.shape or ()))
        if field.is_text:
            return np.full(shape, b"text", object)
        if field.is_float:
            return random.random(shape).astype(field.dtype)
        # Other whole numbers may index a table, which is sure to have only 0 and 1.
        return random.integers(0, 256 if field.is_raster and field.dtype == "uint8" else 2, shape).astype(field.dtype)

    return one_by_one({name: values(field) for name, field in fields.items()})
