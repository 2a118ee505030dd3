"""Gives the spec's reader the names of Keras's losses, metrics and optimisers."""

from functools import partial

from pipeline_cli.compiler.spec.names import OptionNames
from pipeline_cli.learning.learners.keras.names import class_name

OPTION_NAMES = [
    OptionNames(family, partial(class_name, family)) for family in ("losses", "metrics", "optimizers", "applications")
]
