"""Supervision: which fields are a model's features and targets, and how they are prepared."""
