"""Builds the Keras optimiser that a spec names."""

from __future__ import annotations

import keras

from pipeline_cli.compiler.spec.models import Model
from pipeline_cli.compiler.spec.training import Optimizer
from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.learning.learners.keras.names import class_name

_LEARNING_RATES = {"linear": 0.01, "unet": 0.003}


def build_optimizer(options: Optimizer, model: Model, total_steps: int, precision: str) -> keras.Optimizer:
    build = getattr(keras.optimizers, class_name("optimizers", options.name))
    arguments = options.model_dump(include={"learning_rate", "weight_decay", "momentum", "clipnorm"}, exclude_none=True)
    if model.type in _LEARNING_RATES and "learning_rate" not in options.args:
        arguments.setdefault("learning_rate", _LEARNING_RATES[model.type])
    try:
        optimizer = build(**arguments, **options.args)
        if options.schedule == "cosine":
            peak, warmup = float(optimizer.learning_rate), options.warmup_steps
            arguments["learning_rate"] = keras.optimizers.schedules.CosineDecay(
                0.0 if warmup else peak,
                max(total_steps - warmup, 1),
                warmup_target=peak if warmup else None,
                warmup_steps=warmup,
            )
            optimizer = build(**arguments, **options.args)
    except (TypeError, ValueError) as error:
        raise SpecError("invalid-value", f"{options.name} refuses its options: {error}", at=("optimizer",)) from None
    return keras.optimizers.LossScaleOptimizer(optimizer) if precision == "mixed_float16" else optimizer
