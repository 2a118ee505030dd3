"""The base class of the file formats whose runtimes need no TensorFlow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import keras
import tensorflow as tf

from pipeline_cli.learning.exporting.samples import Arrays

Runtime = Callable[[Arrays], Arrays]
Signature = Mapping[str, tf.TensorSpec]


def traced(model: keras.Model, signature: Signature) -> tf.Graph:
    function = tf.function(lambda inputs: model(inputs, training=False))
    return function.get_concrete_function(signature).graph


class ModelFormat(ABC):
    """Writes, quantises and runs the files of one format. Its methods raise whatever its libraries do."""

    # Also the file's suffix, and the extra that installs the libraries.
    name: ClassVar[str]
    runtime_name: ClassVar[str]
    libraries: ClassVar[tuple[str, ...]]

    @abstractmethod
    def write(self, model: keras.Model, signature: Signature, path: Path) -> None: ...

    @abstractmethod
    def quantize(
        self, model: keras.Model, signature: Signature, written: Path, path: Path, records: Sequence[Arrays] | None
    ) -> None:
        """To 8 bits, with the inputs and outputs as they were. With no records to calibrate on, only the weights."""

    @abstractmethod
    def load(self, path: Path) -> Runtime: ...

    @abstractmethod
    def lacking_operations(self, message: str) -> list[str]:
        """The TensorFlow operations that an error of its libraries says that it lacks."""
