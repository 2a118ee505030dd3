"""Turn a YAML spec into a checked, fast and reproducible tf.data pipeline."""

from pipeline_cli.diagnostics import PipeError
from pipeline_cli.pipeline import Pipeline, load

__all__ = ["PipeError", "Pipeline", "load"]
