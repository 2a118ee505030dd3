"""Registers the built-in models."""

from pipeline_cli.compiler.spec.models import MODELS as MODELS
