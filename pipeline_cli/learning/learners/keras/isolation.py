"""Keeps the settings and seeds of a user's program apart from those of a model that trains inside it."""

from __future__ import annotations

import contextlib
import random
import threading
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common import global_state
from tensorflow.python.eager import context

from pipeline_cli.core.diagnostics import refusal


@contextlib.contextmanager
def isolated_keras(*, in_cluster: bool) -> Iterator[None]:
    """Within it Keras is as in a new process. Afterwards the program's generators go on where they were."""
    if (backend := keras.config.backend()) != "tensorflow":
        message = f"pipe's models train on TensorFlow, but this program's Keras runs on {backend}"
        raise refusal(
            "invalid-value", message, hint="Set KERAS_BACKEND=tensorflow before the import, or use `pipe run`."
        )
    config, eager = keras.config, context.context()
    if not in_cluster:
        # Once TensorFlow has started, `device: cpu` no longer hides the GPUs for good. A cluster must start it itself.
        tf.config.list_logical_devices()
    with contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(vars(eager).update, {name: vars(eager).get(name) for name in ("_seed", "_rng")})
        # It holds the precision policy, the seed generator and the counters of layers' names.
        undo.callback(setattr, global_state, "GLOBAL_STATE_TRACKER", global_state.GLOBAL_STATE_TRACKER)
        global_state.GLOBAL_STATE_TRACKER = threading.local()
        for read, write, default in (
            (config.image_data_format, config.set_image_data_format, "channels_last"),
            (config.floatx, config.set_floatx, "float32"),
            (config.epsilon, config.set_epsilon, 1e-7),
        ):
            undo.callback(write, read())
            write(default)
        yield
