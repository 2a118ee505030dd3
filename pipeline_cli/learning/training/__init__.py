"""Trains a run with any learner, from a checked spec to a finished folder."""
