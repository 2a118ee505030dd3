"""Gives the engine's blocks to TensorFlow, which importing this package imports."""

from pipeline_cli.frameworks import import_tensorflow

import_tensorflow()
