"""TensorFlow is imported only where it is needed. In the slim distribution, what needs it names what to install.

These need it:

- The commands `service`, and `run`, `tune` and `export` for a Keras model. Without it, `bench` times the passes without
  tf.data, and leaves a Keras model out.
- `predict`, `evaluate`, `serve` and `load_run` for a Keras model, until the run has `model.onnx`. In Python, `predict`
  also needs pandas.
- In Python, `dataset`, and `train` for a Keras model.
- In a spec, functions without `numpy: true`, `runtime.service`, and `runtime.device: gpu` in `run` and `bench`.

All else works without it, including every source (TFRecord too), every built-in step, and `loader` with
`supervised=True`. No extra of the slim distribution brings TensorFlow unless its name says so: `pretrained` and `gpu`
are there `tensorflow-pretrained` and `tensorflow-gpu`, and `all` has neither.

Both distributions work with tokenizers from 0.22, so pip can choose the release that transformers asks for. Otherwise
you get 1.x, which is much faster. A run or a `tokenizer.json` that was saved with one release works with the others,
and gives the same ids. The exception is a few hundred rare characters, such as U+32FF, which are newer than an old
release's Unicode tables.
"""

from __future__ import annotations

import contextlib
import importlib.util
import logging
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from pipeline_cli.core.diagnostics import notices, refusal
from pipeline_cli.core.wording import install_hint

Tensor = Any
Dataset = Any
HOST = "/device:CPU:0"


@contextlib.contextmanager
def silenced_stderr() -> Iterator[None]:
    """Some lines are written by C++ before its logging is set up, so only the descriptor can stop them."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def let_gpu_memory_grow() -> None:
    """Or else TensorFlow's first op takes all of a GPU that something else may be training on."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")


def has_tensorflow() -> bool:
    """Whether it is installed, with Keras. Neither is imported."""
    # A mere folder of that name, as an uninstall may leave, has no origin.
    specs = map(importlib.util.find_spec, ("tensorflow", "keras"))
    return all(spec and spec.origin for spec in specs)


def require_tensorflow(user: str) -> None:
    """Raises PipeError unless it is installed. `user` is what needs it, such as "a Keras model"."""
    if not has_tensorflow():
        message = f"{user} needs TensorFlow, which is not installed"
        raise refusal("missing-library", message, hint=install_hint("tensorflow"))


def import_tensorflow(user: str = "this") -> None:
    """Raises PipeError, which names `user`, if it is not installed."""
    if sys.modules.get("tensorflow"):
        return
    require_tensorflow(user)
    let_gpu_memory_grow()
    if not notices.isEnabledFor(logging.DEBUG):
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        with silenced_stderr():
            import tensorflow

        tensorflow.get_logger().setLevel(logging.ERROR)


def has_pretrained() -> bool:
    """Whether the extra of that name is installed."""
    return all(map(importlib.util.find_spec, ("keras_hub", "huggingface_hub", "safetensors")))


def plain_message(error: Any) -> str:
    """The cause of an OpError, without the names of the graph's nodes."""
    message = re.sub(r"\{\{.*?\}\}|\[\[.*?\]\]|\[Op:.*", "", error.message)
    message = re.sub(r"Error in user-defined function passed to .*? with iterator: \S+", "", message)
    # After a traceback of the graph, the cause comes last.
    paragraphs = [part.strip() for part in message.split("\n\n") if part.strip()]
    cause = paragraphs[-1 if "Graph execution error" in message else 0].splitlines()[0].strip()
    return re.sub(r"^assertion failed: \[(.*)\]$", r"\1", cause)
