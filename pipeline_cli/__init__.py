"""Turn a YAML spec into a checked, fast and reproducible tf.data pipeline."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pipeline_cli.core.diagnostics import PipeError

if TYPE_CHECKING:
    from pipeline_cli.api import Pipeline, load, load_run

__all__ = ["PipeError", "Pipeline", "load", "load_run"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command can set up the process before the heavy imports.
    if name in __all__:
        from pipeline_cli import api as pipeline

        return getattr(pipeline, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
