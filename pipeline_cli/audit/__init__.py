"""Reads all of a spec's data without TensorFlow, and reports what is wrong with it."""

from pipeline_cli.audit.report import audit

__all__ = ["audit"]
