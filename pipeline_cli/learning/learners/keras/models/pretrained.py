"""The base class of networks that somebody else has trained, which KerasHub loads."""

from __future__ import annotations

import contextlib
import functools
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
import xxhash

from pipeline_cli.core.diagnostics import SpecError
from pipeline_cli.core.fields import Field
from pipeline_cli.core.frameworks import Tensor
from pipeline_cli.core.wording import install_hint
from pipeline_cli.io.hub import model_file
from pipeline_cli.steps.computed.user_code import describe_failure


class Encoder(NamedTuple):
    """A frozen backbone as a function from a batch of one feature to its vectors, of `width` numbers each."""

    width: int
    encode: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Backbone(ABC):
    """A pretrained network, on whose features a model is built."""

    network: keras.Model

    @functools.cached_property
    def digest(self) -> str:
        """A hash of its weights as they were loaded."""
        state = xxhash.xxh3_128(repr([*self._scaling(), self.network.compute_dtype]).encode())
        for weights in self.network.get_weights():
            state.update(weights.tobytes())
        return state.hexdigest()

    def _scaling(self) -> list[list[float]]:
        return []

    @abstractmethod
    def features(self, given: Tensor, field: Field, /) -> Tensor:
        """One vector for each record."""

    def frozen(self, model: keras.Model, field: Field) -> Encoder:
        """`model` goes from one input to its `features`."""
        # One trace serves every size of batch, and every length, height and width.
        free = (0, 2, 3) if field.has_channels_first else (0, 1, 2)
        sizes = [None if axis in free else size for axis, size in enumerate(model.input.shape)]
        signature = [tf.TensorSpec(sizes, model.input.dtype)]
        run = tf.function(lambda given: tf.cast(model(given, training=False), tf.float32), signature, autograph=False)
        return Encoder(model.output.shape[1], lambda values: np.asarray(run(values)))


@contextlib.contextmanager
def loading(name: str, example: str) -> Iterator[Any]:
    """Gives the module `keras_hub`, and turns a failure to load into a SpecError whose hint is `example`."""
    try:
        # Some of its converters print a line for each weight, where a command's own result belongs.
        with contextlib.redirect_stdout(io.StringIO()):
            import keras_hub

            if os.path.isabs(name) or name.startswith("hf://"):
                model_file(name, "config.json")
            yield keras_hub
    except SpecError:
        raise
    except ImportError as error:
        raise SpecError("missing-library", f"it needs another library: {error}", install_hint("pretrained")) from None
    except Exception as error:
        # Each hub and format has errors of its own.
        cause = describe_failure(error, whole=True)
        raise SpecError("bad-model", f"'{name}' cannot be loaded: {cause}", example) from None
