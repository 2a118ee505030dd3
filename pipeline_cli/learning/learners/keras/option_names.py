"""Gives the spec's reader the names of Keras's classes, such as its losses and optimisers."""

from functools import partial

from pipeline_cli.compiler.spec.names import OptionNames
from pipeline_cli.learning.learners.keras.names import CLASSES, class_name

OPTION_NAMES = [OptionNames(module, partial(class_name, module)) for module in CLASSES]
