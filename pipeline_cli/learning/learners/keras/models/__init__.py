"""Keras models from a spec's options."""
