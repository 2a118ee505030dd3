"""Trains a spec's model, for `pipe run` and for `Pipeline.train`."""
