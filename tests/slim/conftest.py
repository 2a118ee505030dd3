"""Fixtures for the tests that `make slim` runs: beside transformers and PyTorch, with no TensorFlow or pandas."""

from harness import project  # noqa: F401
