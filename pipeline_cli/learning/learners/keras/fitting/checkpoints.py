"""Saves and loads a checkpoint: one file, replaced atomically, with all that training needs to go on from a step."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pipeline_cli.core.diagnostics import refusal
from pipeline_cli.io.atomic_writes import replacing


@dataclass
class RunState:
    """How far training has come. Checkpoints hold this, so its keys must stay."""

    history: list[dict[str, Any]] = field(default_factory=list)
    # Steps in the whole run, and in the epoch under way.
    steps: int = 0
    epoch_steps: int = 0
    # The place in the data: the pass, the batches read from it, and the key of the last record in those.
    data_pass: int = 0
    data_offset: int = 0
    data_key: int | None = None
    # Time in the epoch under way.
    seconds: float = 0.0
    waited: float = 0.0
    # For early stopping.
    best_epoch: int | None = None
    best_value: float | None = None
    stopped: bool = False


def save_checkpoint(path: Path, progress: RunState, variables: Sequence[Any], best: Sequence[np.ndarray]) -> None:
    arrays: dict[str, Any] = {f"variable_{n}": variable.numpy() for n, variable in enumerate(variables)}
    arrays |= {f"best_{n}": weights for n, weights in enumerate(best)}
    with replacing(path) as temporary, open(temporary, "wb") as file:
        np.savez(file, progress=json.dumps(asdict(progress)), **arrays)


def load_checkpoint(
    path: Path, variables: Sequence[Any], metric_variables: Sequence[Any]
) -> tuple[RunState, list[np.ndarray]]:
    """Sets the variables, and returns the progress and the best weights so far.

    The `metric_variables` follow them in the file, and start from zero if they were kept in another form.
    """
    try:
        with np.load(path) as saved:
            values = [saved[f"variable_{n}"] for n in range(sum(name.startswith("variable_") for name in saved))]
            if len(values) < len(variables):
                raise ValueError("it is for another model")
            saved_shapes = [value.shape for value in values[len(variables) :]]
            if saved_shapes == [tuple(variable.shape) for variable in metric_variables]:
                variables = [*variables, *metric_variables]
            for variable, value in zip(variables, values, strict=False):
                variable.assign(value)
            best = [saved[name] for name in saved if name.startswith("best_")]
            return RunState(**json.loads(str(saved["progress"]))), best
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        hint = "Delete this file to train again from the start."
        raise refusal("bad-run", f"the checkpoint cannot be loaded: {error}", path, hint=hint) from None
