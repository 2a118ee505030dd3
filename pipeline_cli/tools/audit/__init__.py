"""Reads all of a spec's data without TensorFlow, and reports what is wrong with it."""
