"""Runs a plan's first steps on workers of the tf.data service."""
