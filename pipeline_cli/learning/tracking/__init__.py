"""Logs runs and searches to MLflow, for `train.mlflow`."""
