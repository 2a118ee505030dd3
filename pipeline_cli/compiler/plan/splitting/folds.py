"""Moved."""

from pipeline_cli.compiler.plan.folds import Fold, divide_into_folds, pooled_rows

__all__ = ["Fold", "divide_into_folds", "pooled_rows"]
