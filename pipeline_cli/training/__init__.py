"""Models, fitting, run folders, prediction and reports."""

# TensorFlow must first be imported there, where its start-up noise is hidden.
import pipeline_cli.runtime  # noqa: F401
